"""T5X's gin flags. Importing this module imports neither gin nor JAX."""

import argparse
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from forumsum.errors import UserError

if TYPE_CHECKING:
    from forumsum.sources.options import ReadOptions
    from forumsum.training.gin_config import Settings

_GIN_FLAG = re.compile(r"--gin\.([^=]*)(?:=(.*))?", re.DOTALL)
_EXPRESSION_IN_TEXT_SETTING = re.compile(r"""None|%[\w.]+|@[\w./]+\(\)|'.*'|".*\"""")


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `read_settings` reads."""
    group = parser.add_argument_group("gin", "--gin.NAME=VALUE sets a macro or a field, and a path needs no quotes.")
    group.add_argument(
        "--gin_file", action="append", default=[], metavar="FILE", help="may be repeated; later ones take precedence"
    )
    group.add_argument("--gin_bindings", action="append", default=[], metavar="BINDING", help="a line of gin")
    group.add_argument("--gin_search_paths", action="append", default=[], metavar="DIRS", help="separated by commas")
    group.add_argument("--gin", action="append", default=[], dest="gin_values", help=argparse.SUPPRESS)


def normalize_gin_flags(argv: list[str]) -> list[str]:
    """Rewrites each --gin.NAME=VALUE as --gin=NAME=VALUE, which argparse accepts."""
    normalized = []
    for argument in argv:
        match = _GIN_FLAG.fullmatch(argument)
        if match and match[2] is None:
            raise UserError(f"{argument} has no value. Write {argument}=VALUE, with no space.")
        normalized.append(f"--gin={match[1]}={match[2]}" if match else argument)
    return normalized


def _get_setting_types(name: str) -> list[Any]:
    from forumsum.configuration.macros import MACROS
    from forumsum.configuration.validation import get_field_types, get_union_members
    from forumsum.training.gin_config import CONFIG_CLASSES, EvalPaths

    class_name, _, field = MACROS.get(name, name).removeprefix("forumsum.").rpartition(".")
    config_class = (CONFIG_CLASSES | {EvalPaths.__name__: EvalPaths}).get(class_name)
    return get_union_members(get_field_types(config_class).get(field)) if config_class else []


def _format_binding(name: str, value: str) -> str:
    """Quotes a value that is not a gin expression, and text that only looks like one, such as the directory 2024."""
    from forumsum.configuration.gin_parser import is_valid_gin

    types = _get_setting_types(name)
    is_reference = value.startswith("@") and any(map(dataclasses.is_dataclass, types))
    if str not in types or is_reference or _EXPRESSION_IN_TEXT_SETTING.fullmatch(value):
        expression = {"true": "True", "false": "False"}.get(value, value)
        if is_valid_gin(f"{name} = {expression}"):
            return f"{name} = {expression}"
    return f"{name} = {value!r}"


def read_settings(
    args: argparse.Namespace,
    flags: Mapping[str, Any],
    reading: "ReadOptions | None" = None,
    extra_classes: Sequence[type] = (),
) -> "Settings":
    """Returns the settings of the gin files, then the gin flags, then the command's own flags.

    Args:
        args: Parsed arguments, with the gin flags and --module.
        flags: The command's own flags by gin name. None means that a flag was not given.
        reading: The flags for reading files.
        extra_classes: Config classes that this command has besides a job's.
    """
    from forumsum.configuration.gin_parser import Binding, GinParser, Import, Location
    from forumsum.training.gin_config import Settings

    parser = GinParser([directory for directories in args.gin_search_paths for directory in directories.split(",")])
    parser.statements += [Import(name, None, Location("--module")) for name in args.module]
    for name in args.gin_file:
        parser.parse_file(name)
    for line in args.gin_bindings:
        parser.parse_line(line, f"--gin_bindings={line}")
    for flag in args.gin_values:
        name, _, value = flag.partition("=")
        parser.parse_line(_format_binding(name, value), f"--gin.{flag}")
    if reading is not None:
        flags = {f"ReadOptions.{name}": value for name, value in vars(reading).items() if value} | dict(flags)
    parser.statements += [Binding.from_name(name, value) for name, value in flags.items() if value is not None]
    return Settings(parser.statements, extra_classes)
