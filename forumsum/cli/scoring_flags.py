"""The flag that every command which computes ROUGE shares."""

import argparse


def add_multi_reference_flag(parser: argparse.ArgumentParser, default_help: str = "max") -> None:
    """The value is None unless the flag is given, so that gin or a stored result can supply it."""
    parser.add_argument(
        "--multi-reference",
        choices=("max", "mean"),
        help=f"how ROUGE combines an example's scores against several references (default: {default_help})",
    )
