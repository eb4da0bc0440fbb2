"""Builds a task's TFDS data set, from its authors' download or from a local copy.

Later commands use what was prepared last. `forumsum tasks` shows what that is.

examples:
  forumsum prepare samsum
  forumsum prepare bc3 --from bc3.1.0.zip
"""

import argparse
import os

from forumsum.cli.data_flags import add_data_flags, apply_data_flags
from forumsum.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="a task, or tfds:NAME")
    parser.add_argument("--from", dest="source", metavar="PATH", help="a local copy: an archive, a directory or a file")
    add_data_flags(parser)


def run(args: argparse.Namespace) -> None:
    from forumsum.data.catalog import is_task
    from forumsum.data.task_discovery import ensure_registered, make_unknown_task_error
    from forumsum.storage.paths import is_remote

    options = apply_data_flags(args)
    if not is_task(args.task):
        if os.path.exists(args.task):
            raise UserError(f"{args.task} is a path, which needs no preparing. Pass it to a command as its DATA.")
        raise make_unknown_task_error(args.task)
    source = None if args.source is None else os.path.expanduser(args.source)
    if source is not None and not is_remote(source) and not os.path.exists(source):
        raise UserError(f"There is no file or directory {args.source}.")

    from forumsum.data.seqio import inventory

    ensure_registered(args.task)
    inventory.prepare_task(args.task, source, options)
    splits = inventory.describe_task(args.task).splits
    sizes = ", ".join(split if size is None else f"{size:,} {split}" for split, size in splits.items())
    print(f"{args.task} is prepared: {sizes}")
