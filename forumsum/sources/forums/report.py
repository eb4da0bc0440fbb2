"""What one reading of forum files could not use, said in a bounded number of lines."""

import logging
from collections.abc import Iterable, Iterator

from forumsum.errors import UserError
from forumsum.progress import Advance
from forumsum.sources.archives import is_archive_name
from forumsum.sources.forums.posts import Found
from forumsum.sources.problems import Problems, some_of

_FORMATS = "Discourse JSON, Stack Exchange or Reddit dump, mbox, chat export, captions or thread page"
_COMPLETING = "On Discourse, collect crawl --topics takes an import's output and fetches the rest."

log = logging.getLogger(__name__)


class _Some:
    """The first few of any number of things."""

    def __init__(self, shown: int) -> None:
        self.count, self._shown = 0, shown
        self.first: list[str] = []

    def add(self, item: str) -> None:
        self.count += 1
        if self.count <= self._shown:
            self.first.append(item)

    def __str__(self) -> str:
        return some_of(self.first, self.count)


class Report:
    """Collects broken files and rows, files of no known source, and threads that are incomplete or left out."""

    def __init__(self, origin: str, advance: Advance) -> None:
        self._origin, self._advance = origin, advance
        self.rows = Problems(origin)
        self.incomplete, self.too_long, self.private = _Some(5), _Some(20), 0
        self._broken, self._unknown = _Some(100), _Some(5)

    def counted(self, found: Iterable[Found]) -> Iterator[Found]:
        for item in found:
            self._advance(1)
            yield item

    def fail(self, error: UserError) -> None:
        self._broken.add(str(error))

    def pass_over(self, file: str) -> None:
        self._unknown.add(file)

    def warn(self) -> None:
        for message in self._broken.first:
            log.warning("%s", message)
        if more := self._broken.count - len(self._broken.first):
            log.warning("%s more files are broken.", f"{more:,}")
        self.rows.warn()
        for sentence in self._sentences():
            log.warning("%s", sentence)

    def nothing_found(self) -> UserError:
        causes = [*self._broken.first[:3], str(self.rows), *self._sentences()]
        if self._unknown.count and is_archive_name(self._origin):
            causes.append("If it holds tables or transcripts, unpack it first.")
        if self._broken.count == 1 and not any(causes[1:]):
            return UserError(causes[0])
        return UserError(" ".join(filter(None, [f"Found no conversation in {self._origin}.", *causes])))

    def _sentences(self) -> Iterator[str]:
        if self._unknown.count:
            yield f"Passed over as no {_FORMATS}: {self._unknown}."
        if self.incomplete.count:
            yield f"Incomplete threads, kept as they are: {self.incomplete}. {_COMPLETING}"
        if self.too_long.count:
            yield f"Threads past the limits of a conversation, left out: {self.too_long}."
        if self.private:
            yield f"Private or hidden threads, left out: {self.private:,}. --keep-private keeps them."
