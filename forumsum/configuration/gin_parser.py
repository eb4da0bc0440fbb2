"""Parses gin files and lines into statements, with errors that name the file and the line.

It uses gin's grammar but not gin's global state, which keeps neither the order of bindings nor their locations.
"""

import dataclasses
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gin import config_parser

from forumsum.configuration.t5x_detection import T5X_PACKAGES, create_t5x_error, find_t5x_line
from forumsum.errors import UserError, did_you_mean

_PARSE_ERRORS = (SyntaxError, ValueError, tokenize.TokenError, RecursionError)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@scope/selector`, or `@scope/selector()` if `is_call`."""

    scope: str
    selector: str
    is_call: bool


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`."""

    name: str


@dataclasses.dataclass(frozen=True)
class Location:
    """Where a statement comes from: a file with a line number, or else a flag or a Python argument."""

    origin: str
    text: str = ""
    line_number: int | None = None

    def __str__(self) -> str:
        return self.origin if self.line_number is None else f"{self.origin}, line {self.line_number}"

    def check_not_t5x(self) -> None:
        """Call this on a failure. A T5X file may fail at any line, and correcting that line would not help."""
        t5x_line_number = find_t5x_line(self.text)
        if t5x_line_number is None:
            return
        if self.line_number is None:
            raise create_t5x_error(self.origin)
        raise create_t5x_error(f"{self.origin}, line {t5x_line_number},")

    def create_error(self, message: str) -> UserError:
        self.check_not_t5x()
        return UserError(f"{self}: {message}")


@dataclasses.dataclass(frozen=True)
class Import:
    """`import module`. `alias` is the name that `as` or `from` gives it."""

    module: str
    alias: str | None
    location: Location


@dataclasses.dataclass(frozen=True)
class Binding:
    """`scope/selector.parameter = value`, or the macro `selector = value` if there is no parameter."""

    scope: str
    selector: str
    parameter: str
    value: Any
    location: Location

    @classmethod
    def from_name(cls, name: str, value: Any) -> "Binding":
        """Returns the binding of a Python value to a macro or to `selector.parameter`."""
        scope, _, unscoped_name = name.rpartition("/")
        selector, _, parameter = unscoped_name.rpartition(".")
        location = Location(name, name)
        if not selector:
            return cls(scope, unscoped_name, "", value, location)
        return cls(scope, selector, parameter, value, location)

    @property
    def name(self) -> str:
        unscoped_name = f"{self.selector}.{self.parameter}" if self.parameter else self.selector
        return f"{self.scope}/{unscoped_name}" if self.scope else unscoped_name


Statement = Import | Binding


class _ParserDelegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        scope, _, selector = scoped_configurable_name.rpartition("/")
        return Reference(scope, selector, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


def is_valid_gin(text: str) -> bool:
    """Returns whether `text` has valid gin syntax."""
    try:
        list(config_parser.ConfigParser(text, _ParserDelegate()))
    except _PARSE_ERRORS:
        return False
    return True


def find_nested[T](value: Any, node_type: type[T]) -> Iterator[T]:
    """Yields each `Reference` or each `Macro` within a binding's value."""
    if isinstance(value, node_type):
        yield value
    elif type(value) in (list, tuple, dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from find_nested(item, node_type)


class GinParser:
    """Collects the statements of gin files and lines in order, with those of included files in their position."""

    def __init__(self, search_paths: Sequence[str | Path] = ()) -> None:
        user_directories = [Path(path).expanduser() for path in search_paths]
        self._directories = [Path(), *user_directories, _PACKAGE_DIRECTORY, _PACKAGE_DIRECTORY.parent]
        self._open_files: list[Path] = []
        self.statements: list[Statement] = []

    def parse_file(self, name: str | Path) -> None:
        """Parses a file found beside the including file, in the working directory, a search path or the package.

        Raises:
            UserError: The file does not exist, includes itself or is not valid gin.
        """
        path = self._find_file(str(name))
        if path.resolve() in self._open_files:
            raise UserError(f"The gin file {name} includes itself.")
        self._open_files.append(path.resolve())
        self._parse(Location(str(path), _read_text(path), line_number=1))
        self._open_files.pop()

    def parse_line(self, text: str, origin: str) -> None:
        """Parses gin from a flag or a Python argument, which errors call `origin`."""
        self._parse(Location(origin, text))

    def _find_file(self, name: str) -> Path:
        directories = [*(path.parent for path in self._open_files[-1:]), *self._directories]
        for directory in directories:
            path = directory / Path(name).expanduser()
            if path.is_file():
                return path
        if name.partition("/")[0] in T5X_PACKAGES:
            raise create_t5x_error(name)
        candidates = list(Path(name).parent.glob("*.gin"))
        for directory in (_PACKAGE_DIRECTORY / "gin", _PACKAGE_DIRECTORY / "t5x_configs"):
            candidates += [path.relative_to(_PACKAGE_DIRECTORY) for path in directory.rglob("*.gin")]
        raise UserError(f"There is no gin file {name}.{did_you_mean(name, map(str, candidates))}")

    def _parse(self, source: Location) -> None:
        try:
            for statement in _parse_statements(source):
                self._add_statement(statement, source)
        except UserError:
            source.check_not_t5x()
            raise

    def _add_statement(self, statement: Any, source: Location) -> None:
        location = source
        if source.line_number is not None:
            location = dataclasses.replace(source, line_number=statement.location.line_num)
        match statement:
            case config_parser.IncludeStatement():
                self.parse_file(statement.filename)
            case config_parser.ImportStatement():
                if statement.module.partition(".")[0] in T5X_PACKAGES:
                    raise create_t5x_error(str(location))
                alias = statement.bound_name() if statement.is_from or statement.alias else None
                self.statements.append(Import(statement.module, alias, location))
            case config_parser.BindingStatement():
                self.statements.append(
                    Binding(statement.scope, statement.selector, statement.arg_name, statement.value, location)
                )


def _read_text(path: Path) -> str:
    content = path.read_bytes()
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))  # PowerShell's `>` writes it.
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"The gin file {path} is not UTF-8. Save it in that encoding.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parse_statements(source: Location) -> Iterable[Any]:
    try:
        return list(config_parser.ConfigParser(source.text, _ParserDelegate()))
    except _PARSE_ERRORS as error:
        has_line_number = source.line_number is not None and isinstance(error, SyntaxError)
        location = Location(source.origin, line_number=getattr(error, "lineno", None))
        reason = error.args[0] if error.args else error  # gin wraps some errors in a proxy that has no args.
        raise UserError(
            f"{location if has_line_number else source.origin} is not valid gin: {str(reason).splitlines()[0]}"
        ) from None
