"""Counts what was wrong with the rows of one reading, and says it in one message of bounded length."""

import collections
import logging
from collections.abc import Sequence

from forumsum.sources.rows import Place, describe, locate

NO_SUMMARY = "has no summary"
TEXTLESS = "turns with no text"
_PLACES_SHOWN = 5
_REASONS_SHOWN = 8

log = logging.getLogger(__name__)


def some_of(shown: Sequence[str], count: int, separator: str = ", ") -> str:
    """The first few of `count` things, as in "a, b and 7 more"."""
    return separator.join(filter(None, shown)) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


class Problems:
    """Rows by what is wrong with them. A reason completes the sentence "the row ...".

    Attributes:
        removed: How much of each kind of boilerplate was removed, by a plural noun such as "signature lines".
    """

    def __init__(self, origin: str) -> None:
        self.removed: collections.Counter[str] = collections.Counter()
        self._origin = origin
        self._rejected = 0
        self._counts: collections.Counter[str] = collections.Counter()
        self._places: dict[str, list[str]] = {}

    def add(self, reason: str, file: str, place: Place) -> None:
        if reason not in self._places and len(self._places) >= _REASONS_SHOWN and reason != NO_SUMMARY:
            reason = "has another fault"
        self._counts[reason] += 1
        if self._counts[reason] <= _PLACES_SHOWN:
            where = describe(place) if file == self._origin else locate(file, place)
            self._places.setdefault(reason, []).append(where)

    def reject(self, reason: str, file: str, place: Place) -> None:
        """As `add`, for a row that is of no use at all."""
        self._rejected += 1
        self.add(reason, file, place)

    def forget(self, reason: str) -> None:
        self._counts.pop(reason, None)
        self._places.pop(reason, None)

    def __str__(self) -> str:
        return " ".join(self._sentence(reason) for reason in self._places)

    def warn(self) -> None:
        if self._places:
            rows = "1 row" if self._rejected == 1 else f"{self._rejected:,} rows"
            log.warning("%s: %s%s", self._origin, f"{rows} cannot be used. " if self._rejected else "", self)
        if removed := +self.removed:
            counts = ", ".join(f"{kind}: {count:,}" for kind, count in removed.items())
            log.warning("%s: removed %s.", self._origin, counts)

    def _sentence(self, reason: str) -> str:
        count = self._counts[reason]
        places = some_of(self._places[reason], count, "; ")
        rows = "1 row" if count == 1 else f"Each of {count:,} rows"
        return f"{rows} {reason} ({places})." if places else f"{rows} {reason}."
