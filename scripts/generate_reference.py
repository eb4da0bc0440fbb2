"""Rewrites the manual's generated tables from the code. Run it after changing a setting, a flag or a command."""

import argparse
import collections
import contextlib
import dataclasses
import inspect
import io
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from forumsum.cli.main import COMMANDS, add_command_arguments
from forumsum.configuration.huggingface_names import GENERATE_ARGUMENTS, TRAINING_ARGUMENTS, Equivalent
from forumsum.configuration.macros import MACROS
from forumsum.configuration.validation import get_field_types, get_union_members
from forumsum.models.config import Architecture
from forumsum.studies.grid import Study
from forumsum.training.gin_config import CONFIG_CLASSES, SECTIONS

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
PAGES = ("settings.md", "commands.md", "from-huggingface.md")

_REGION = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end generated -->)", re.DOTALL)
_MIN_COMMANDS_OF_SHARED_FLAG = 3


def _escape(text: str) -> str:
    """Escapes what Markdown would interpret in a table cell, outside code spans."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    escaped = (part if part.startswith("`") else re.sub(r"[*<$]", r"\\\g<0>", part) for part in parts)
    return "".join(escaped).replace("|", r"\|")


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_escape, row))} |" for row in (headings, *rows)]
    lines.insert(1, "|---" * len(headings) + "|")
    return "\n".join(lines)


def parse_attributes(config_class: type) -> dict[str, str]:
    """Returns the description of each name in the `Attributes:` section of a class's docstring."""
    section = (inspect.getdoc(config_class) or "").partition("Attributes:\n")[2].partition("\n\n")[0]
    return dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE))


def _format_default(config_class: type, field: dataclasses.Field[typing.Any]) -> str:
    if config_class is Architecture:  # Its defaults come from the family.
        return f"`{getattr(Architecture(), field.name)!r}`"
    if field.default_factory is not dataclasses.MISSING:
        return f"`{field.default_factory()!r}`"
    return "required" if field.default is dataclasses.MISSING else f"`{field.default!r}`"


def _add_choices(description: str, annotation: typing.Any) -> str:
    """Appends a field's choices, unless its description has them all."""
    literals = [member for member in get_union_members(annotation) if typing.get_origin(member) is typing.Literal]
    choices = [choice for literal in literals for choice in typing.get_args(literal)]
    if all(choice in description for choice in choices):
        return description
    return f"{description} Choices: {', '.join(f'`{choice}`' for choice in choices)}."


def _format_config_class(config_class: type) -> str:
    macro_by_setting = {setting: macro for macro, setting in MACROS.items()}
    descriptions = parse_attributes(config_class)
    rows = []
    for field in dataclasses.fields(config_class):
        setting = f"{config_class.__name__}.{field.name}"
        if setting in ("Job.gin_statements", *(f"Job.{name}" for name in SECTIONS)):
            continue
        if field.name not in descriptions:
            raise SystemExit(f"{setting} is missing from the Attributes section of its class's docstring.")
        macro = f" (`{macro_by_setting[setting]}`)" if setting in macro_by_setting else ""
        description = _add_choices(descriptions[field.name], get_field_types(config_class)[field.name])
        rows.append([f"`{field.name}`{macro}", _format_default(config_class, field), description])
    summary = _escape((inspect.getdoc(config_class) or "").partition("Attributes:")[0])
    return f"### {config_class.__name__}\n\n{summary}\n\n{_format_table(['field (macro)', 'default', 'meaning'], rows)}"


def format_settings() -> str:
    return "\n\n".join(map(_format_config_class, [*CONFIG_CLASSES.values(), Study]))


@dataclasses.dataclass(frozen=True)
class _Command:
    """A command with no subcommands. `usage` has its required arguments, and `flags` the help of the others."""

    name: str
    summary: str
    usage: str
    flags: list[tuple[str, str]]


def _format_argument(action: argparse.Action) -> str:
    metavar = action.metavar or ("|".join(map(str, action.choices)) if action.choices else action.dest.upper())
    templates = {None: "{}", 0: "", "?": "[{}]", "*": "[{}...]", "+": "{}..."}
    value = templates.get(action.nargs, "{}...").format(metavar)
    return " ".join(filter(None, [*action.option_strings[:1], value]))


def _iterate_leaf_commands(name: str, summary: str, parser: argparse.ArgumentParser) -> Iterator[_Command]:
    actions = [action for action in parser._actions if action.dest != "help" and action.help != argparse.SUPPRESS]
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                subparser = action.choices[choice.dest]
                # Some parsers add their arguments only when they parse.
                with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
                    subparser.parse_known_args(["--help"])
                yield from _iterate_leaf_commands(f"{name} {choice.dest}", choice.help or "", subparser)
            return
    required = [action for action in actions if action.required or not action.option_strings]
    flags = [(_format_argument(action), (action.help or "") % vars(action)) for action in actions]
    yield _Command(name, summary, " ".join(["forumsum", name, *map(_format_argument, required)]), flags)


def _list_commands() -> list[_Command]:
    commands: list[_Command] = []
    for name, summary in COMMANDS.items():
        parser = argparse.ArgumentParser()
        add_command_arguments(parser, name)
        commands += _iterate_leaf_commands(name, summary, parser)
    return commands


def format_commands() -> str:
    rows = [[f"`{command.usage}`", command.summary] for command in _list_commands()]
    return _format_table(["command", "does"], rows)


def _group_shared_flags() -> dict[tuple[str, ...], list[tuple[str, str]]]:
    """Returns the flags that several commands share, with their help, by the commands that have them."""
    commands_by_flag = collections.defaultdict(list)
    for command in _list_commands():
        for flag in command.flags:
            commands_by_flag[flag].append(command.name)
    groups = collections.defaultdict(list)
    for flag, names in commands_by_flag.items():
        if flag[0].startswith("-") and len(names) >= _MIN_COMMANDS_OF_SHARED_FLAG:
            groups[tuple(names)].append(flag)
    return groups


def format_shared_flags() -> str:
    rows = []
    for names, flags in _group_shared_flags().items():
        for index, (flag, help_text) in enumerate(flags):
            rows.append(["" if index else ", ".join(f"`{name}`" for name in names), f"`{flag}`", help_text])
    return _format_table(["commands", "argument", "meaning"], rows)


def _format_equivalents(equivalents: Mapping[str, Equivalent]) -> str:
    names_by_equivalent = collections.defaultdict(list)
    for name, equivalent in equivalents.items():
        names_by_equivalent[equivalent].append(f"`{name}`")
    rows = [
        [", ".join(names), f"`{equivalent.setting}`" if equivalent.setting else "none", equivalent.note]
        for equivalent, names in names_by_equivalent.items()
    ]
    return _format_table(["Hugging Face", "forumsum", "note"], rows)


_FORMATTERS: dict[str, Callable[[], str]] = {
    "settings": format_settings,
    "commands": format_commands,
    "shared-flags": format_shared_flags,
    "training-arguments": lambda: _format_equivalents(TRAINING_ARGUMENTS),
    "generate-arguments": lambda: _format_equivalents(GENERATE_ARGUMENTS),
}


def update_regions(page_text: str) -> str:
    """Returns a page with the current content in each of its generated regions."""
    return _REGION.sub(lambda region: f"{region[1]}\n{_FORMATTERS[region[2]]()}\n\n{region[3]}", page_text)


def main() -> None:
    for name in PAGES:
        path = DOCS_DIRECTORY / name
        path.write_text(update_regions(path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
