"""The visit to one host: its most urgent link, again and again, until none is left or a limit is met."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from etils import epath

from forumsum.collect.crawl.answers import Answer, read_answer
from forumsum.collect.crawl.fetching import MAX_REDIRECTS, Fetcher, FetchError, HostClosedError, TooLargeError
from forumsum.collect.crawl.frontier import DISALLOWED, FAILED, TOO_LARGE, Frontier, Kind, Link
from forumsum.collect.crawl.options import CrawlOptions
from forumsum.collect.crawl.sites import folder_of, host_of
from forumsum.progress import Advance
from forumsum.storage.atomic import write_atomic

MAX_BARREN_PAGES = 200
MAX_FAILURES = 5


class HostReport(NamedTuple):
    """The counts cover all runs into the folder.

    Attributes:
        outcomes: How many addresses came to each end, such as "saved" or "too large".
        stopped: Why links are left, or empty if none is.
    """

    host: str
    threads: int
    outcomes: dict[str, int]
    stopped: str


@dataclasses.dataclass
class Visitor:
    folder: Path
    hosts: Collection[str]
    frontier: Frontier
    fetcher: Fetcher
    options: CrawlOptions
    advance: Advance

    async def visit(self, host: str) -> HostReport:
        try:
            stopped = await self._follow_links(host)
        except HostClosedError as error:
            stopped = str(error)
        return HostReport(host, self.frontier.threads(host), self.frontier.outcomes(host), stopped)

    async def _follow_links(self, host: str) -> str:
        outcomes, threads = self.frontier.outcomes(host), self.frontier.threads(host)
        visited, barren, failures = sum(outcomes.values()) - outcomes.get(DISALLOWED, 0), 0, 0
        while link := self.frontier.next(host):
            if visited >= self.options.max_pages:
                return "it reached --max-pages"
            if threads >= self.options.max_threads and link.kind != Kind.REST_OF_THREAD:
                return "it reached --max-threads"
            if barren >= MAX_BARREN_PAGES:
                return f"{barren} pages in a row had no new posts"
            if failures >= MAX_FAILURES:
                return f"{failures} addresses in a row failed"
            if not await self.fetcher.allows(link.address):
                self.frontier.finish(link, DISALLOWED, (), None)
                continue
            answer = await self._ask(link)
            known = self.frontier.files_of(host, answer.file.thread) if answer.file else set()
            if answer.file and answer.file.name in known:
                answer = Answer("seen before")
            self._record(link, answer)
            visited, threads = visited + 1, threads + bool(answer.file and not known)
            # Earlier runs' broken addresses now come in a row. If they counted, they would stop every later run.
            counts = link.address not in self.frontier.retried
            barren = 0 if answer.file else barren + counts
            failures = failures + counts if answer.outcome == FAILED else 0
            self.advance(1)
        return ""

    async def _ask(self, link: Link) -> Answer:
        try:
            answer = read_answer(link.address, await self.fetcher.fetch(link.address, self.options.max_page_bytes))
        except TooLargeError:
            return Answer(TOO_LARGE)
        except FetchError:
            return Answer(FAILED)
        if answer.redirect and host_of(answer.redirect) not in self.hosts:
            return Answer(f"redirected to unlisted {host_of(answer.redirect) or 'address'}")
        return Answer("redirected too often") if answer.redirect and link.hops >= MAX_REDIRECTS else answer

    def _record(self, link: Link, answer: Answer) -> None:
        """The file comes first: after a kill between the two, it is fetched and written again under the same name."""
        if file := answer.file:
            (folder := epath.Path(self.folder, folder_of(link.host))).mkdir(exist_ok=True)
            write_atomic(folder / file.name, file.content)
        found = [Link(address, host_of(address), kind) for address, kind in answer.links]
        if answer.redirect:
            found.append(Link(answer.redirect, host_of(answer.redirect), link.kind, link.hops + 1))
        listed = [link for link in found if link.host in self.hosts]
        self.frontier.finish(link, answer.outcome, listed, (file.thread, file.name) if file else None)
