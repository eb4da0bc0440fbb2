"""What a format's reader yields, and how large it may be."""

from collections.abc import Iterator
from functools import partial
from typing import Any, TextIO

from forumsum.errors import UserError

MAX_CHARACTERS = 10_000_000
MAX_TURNS = 100_000
MAX_DEPTH = 100

Place = int | str
"""A line number, words such as "row 3" where the format has no lines, or nothing for a whole file."""

Row = tuple[Place, Any]
"""A place with what stands there: a mapping of columns, a transcript, a list of turns, a Conversation or Unusable."""


class Unusable(Exception):
    """A row that is reported and passed over. The reason completes "the row ..." and is the same for rows alike."""

    def __init__(self, reason: str, id: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.id = id


class PastLimit(Exception):
    """A row that stops the reading. Whoever knows its place turns this into a UserError with `at`."""

    def at(self, origin: str, place: Place) -> UserError:
        return UserError(f"{locate(origin, place)}: {self}")


def too_long() -> PastLimit:
    return PastLimit(f"one conversation may have {MAX_CHARACTERS:,} characters at most. Split it into several.")


def too_many_turns() -> PastLimit:
    return PastLimit(f"one conversation may have {MAX_TURNS:,} turns at most. Split it into several.")


def too_deep() -> PastLimit:
    return PastLimit(f"lists and objects may be nested {MAX_DEPTH} deep at most. Flatten the row.")


def describe(place: Place) -> str:
    return f"line {place}" if isinstance(place, int) else place


def locate(origin: str, place: Place) -> str:
    return f"{origin}, {describe(place)}" if place else origin


def lines_in(text: TextIO) -> Iterator[str]:
    """A line of more than `MAX_CHARACTERS` comes in parts, the first of which is still too long."""
    return iter(partial(text.readline, MAX_CHARACTERS + 1), "")


def bounded_lines(text: TextIO, origin: str) -> Iterator[tuple[int, str]]:
    """Numbered lines. One that is too long is refused before the rest of it is read."""
    for number, line in enumerate(lines_in(text), 1):
        if len(line) > MAX_CHARACTERS:
            raise too_long().at(origin, number)
        yield number, line
