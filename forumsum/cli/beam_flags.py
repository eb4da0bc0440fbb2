"""The flag of every command that can run on Apache Beam."""

import argparse


def add_beam_flags(parser: argparse.ArgumentParser) -> None:
    """Gives `args.beam`, the list that `forumsum.data.parallel.run_on_beam` takes."""
    parser.add_argument(
        "--beam",
        action="append",
        default=[],
        metavar="OPTION",
        help="one of Beam's own options, as in --beam=--runner=DataflowRunner; may be repeated",
    )
