"""The `forumsum` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import logging
import os
import re
import sys
from collections.abc import Sequence

from forumsum.cli.gin_flags import normalize_gin_flags
from forumsum.errors import UserError

COMMANDS = {
    "demo": "fine-tune and evaluate a small model on the sample that ships in the package",
    "doctor": "show devices, versions and directories, and check that a GPU is in use",
    "tasks": "list the registered tasks",
    "prepare": "build a task's TFDS data set",
    "show": "print examples, or exactly what a model is fed",
    "stats": "describe data: sizes, lengths, sites and duplicates",
    "vocab": "train a SentencePiece vocabulary for a new Pegasus",
    "cache": "write a token store ahead of a run",
    "train": "pretrain or fine-tune a model; the same command again resumes",
    "eval": "decode a split and score it",
    "summarize": "summarize a file or standard input",
    "score": "ROUGE of any system's output",
    "export": "write a directory that transformers loads",
    "study": "run a grid of fine-tuning runs and evaluations",
    "report": "tables, curves and a page for a study or a run",
    "collect": "import, crawl and filter forum threads",
    "annotate": "have people write summaries, and release them as a data set",
    "compare": "have people rate two systems' summaries side by side",
}
_DESCRIPTION = """Train, evaluate and run conversation summarizers.

examples:
  forumsum demo
  forumsum train --model facebook/bart-base --data threads.csv --out runs/mine
  forumsum summarize --model runs/mine chat.txt"""
# The commands that run a model, each with the config classes whose fields it may have as flags.
_FLAG_CLASSES = {"train": ("Job", "Training"), "eval": ("Decoding",), "summarize": ("Decoding",), "study": ()}
_HELP_FORMATTER = argparse.RawDescriptionHelpFormatter


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *args: object, **kwargs: object) -> None:
        from importlib.metadata import version  # This import takes as long as all of --help.

        print(f"forumsum {version('forumsum')}")
        parser.exit()


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar replaces standard error while it is shown.
        print(self.format(record), file=sys.stderr, flush=True)


def add_command_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    """Imports the module of `command`, and gives `parser` its description and arguments."""
    module = importlib.import_module(f"forumsum.cli.{command}")
    parser.description = module.__doc__
    parser.set_defaults(run=module.run)
    module.add_arguments(parser)


def _reject_huggingface_flags(arguments: Sequence[str], command: str, help_text: str) -> None:
    from forumsum.configuration.huggingface_names import explain_huggingface_name

    flags = set(re.findall(r"--[\w-]+", help_text))

    def format_setting(setting: str) -> str:
        class_name, _, field = setting.partition(".")
        flag = "--" + field.replace("_", "-")
        if class_name in _FLAG_CLASSES[command] and flag in flags:
            return f"{flag} ({setting})"
        return f"--gin.{setting}=VALUE" if "--gin_file" in flags else setting

    for argument in arguments:
        explanation = explain_huggingface_name(argument.partition("=")[0], format_setting)
        if argument.startswith("--") and explanation:
            raise UserError(explanation)


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parses a command line, without the program's name.

    Raises:
        UserError: A gin flag has no value, or a flag is a Hugging Face setting.
        SystemExit: argparse printed help or a usage error.
    """
    parser = argparse.ArgumentParser(prog="forumsum", description=_DESCRIPTION, formatter_class=_HELP_FORMATTER)
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command, summary in COMMANDS.items():
        subparser = subparsers.add_parser(command, help=summary, allow_abbrev=False, formatter_class=_HELP_FORMATTER)
        if argv[:1] == [command]:  # Importing only the chosen command keeps start-up short.
            add_command_arguments(subparser, command)
    args, unknown_arguments = parser.parse_known_args(normalize_gin_flags(argv))
    if unknown_arguments:
        if argv[0] in _FLAG_CLASSES:
            _reject_huggingface_flags(unknown_arguments, argv[0], subparsers.choices[argv[0]].format_help())
        parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    return args


def _run_command(args: argparse.Namespace) -> None:
    # Imported here, so that `--help` does not wait for them.
    from forumsum.storage.cleanup import exit_on_termination
    from forumsum.storage.permissions import inherit_input_permissions

    with exit_on_termination(), inherit_input_permissions():
        args.run(args)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. Results go to standard output, notices to standard error."""
    log = logging.getLogger("forumsum")
    log.handlers = [_StderrHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        args = parse_arguments(list(sys.argv[1:] if argv is None else argv))
        _run_command(args)
        sys.stdout.flush()  # A closed pipe must show here, not while the interpreter exits.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        log.error("forumsum: %s", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
