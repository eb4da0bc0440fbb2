"""Lists the tasks and mixtures, with their splits, their licence and whether they are prepared.

examples:
  forumsum tasks
  forumsum tasks --module my_tasks.py --json
"""

import argparse
import dataclasses
import json

from forumsum.cli.data_flags import add_task_flags, apply_task_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object per task")
    add_task_flags(parser)


def _format_rate(rate: float | str) -> str:
    return rate if isinstance(rate, str) else f"{rate:g}"


def run(args: argparse.Namespace) -> None:
    apply_task_flags(args)

    from rich.table import Column, Table

    from forumsum.cli.tables import create_results_console
    from forumsum.data.seqio import environment, inventory

    tasks = inventory.list_tasks()
    if args.json:
        for task in tasks:
            print(json.dumps(dataclasses.asdict(task), ensure_ascii=False))
        return
    table = Table(Column("task", no_wrap=True), "prepared", "splits", "licence, or a mixture's rates", box=None)
    for task in tasks:
        splits = ", ".join(split if size is None else f"{split} {size:,}" for split, size in task.splits.items())
        rates = ", ".join(f"{name} {_format_rate(rate)}" for name, rate in task.rates.items())
        name = f"{task.name}{' *' if task.variants else ''}"
        table.add_row(name, "yes" if task.prepared else "no", splits, rates or task.licence)
    console = create_results_console()
    console.print(table)
    console.print(
        f"\n* also as NAME_narrated and NAME_annotated. TFDS data directory: {environment.get_tfds_data_dir()}"
    )
