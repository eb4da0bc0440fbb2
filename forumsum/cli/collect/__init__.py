"""Builds a data set of forum threads.

examples:
  forumsum collect import forum.tar.xz --out threads.jsonl
  forumsum collect filter threads.jsonl --out kept.jsonl
"""

import argparse
import importlib
from typing import Any

_STEPS = {
    "import": ("importing", "turn forum dumps, mail archives, chat exports and saved pages into conversations"),
    "crawl": ("crawl", "fetch the threads of a list of sites"),
    "filter": ("filter", "remove unfit threads and duplicates, mask contact details, and sample each site"),
    "corpus": ("corpus", "build the pretraining corpus, less everything in the labelled sets"),
}


class _Step(argparse.ArgumentParser):
    """Imports its module only when it is chosen, which keeps start-up short."""

    def parse_known_args(self, *arguments: Any, **options: Any) -> Any:
        module = importlib.import_module(f"{__name__}.{self.get_default('step_module')}")
        self.description = module.__doc__
        self.set_defaults(run_step=module.run)
        module.add_arguments(self)
        return super().parse_known_args(*arguments, **options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(title="steps", metavar="STEP", required=True, parser_class=_Step)
    for name, (module, job) in _STEPS.items():
        step = steps.add_parser(name, help=job, allow_abbrev=False, formatter_class=parser.formatter_class)
        step.set_defaults(step_module=module)


def run(args: argparse.Namespace) -> None:
    args.run_step(args)
