"""What a crawl has visited and has yet to visit. It lives in SQLite, so that a kill loses one request per host."""

import contextlib
import enum
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from forumsum.errors import UserError

STATE_FOLDER = ".crawl"

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS links (address TEXT PRIMARY KEY, host TEXT, kind INT, hops INT, outcome TEXT);
CREATE INDEX IF NOT EXISTS waiting ON links (host, outcome, kind);
CREATE TABLE IF NOT EXISTS files (host TEXT, thread TEXT, name TEXT, PRIMARY KEY (host, thread, name));
CREATE TABLE IF NOT EXISTS pauses (host TEXT PRIMARY KEY, until REAL);
"""
FAILED, TOO_LARGE, DISALLOWED = "failed", "too large", "disallowed by robots.txt"
"""The outcomes that the next run tries again, since the host, a limit or robots.txt may have changed."""


class Kind(enum.IntEnum):
    """What a link is thought to lead to, the most urgent first."""

    REST_OF_THREAD = 0
    THREAD = 1
    OTHER = 2


class Link(NamedTuple):
    address: str
    host: str
    kind: Kind
    hops: int = 0
    """The redirects that led here."""


class Frontier:
    """`retried` has the addresses that an earlier run gave up on, and that are now waiting again."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        with database:
            query = "UPDATE links SET outcome = NULL WHERE outcome IN (?, ?, ?) RETURNING address"
            self.retried = {address for (address,) in database.execute(query, (FAILED, TOO_LARGE, DISALLOWED))}

    def add(self, links: Iterable[Link]) -> None:
        """A known link is not visited again, but may become more urgent."""
        with self._database:
            self._database.executemany(
                "INSERT INTO links VALUES (?, ?, ?, ?, NULL)"
                " ON CONFLICT DO UPDATE SET kind = excluded.kind WHERE excluded.kind < kind",
                links,
            )

    def next(self, host: str) -> Link | None:
        query = "SELECT address, kind, hops FROM links WHERE host = ? AND outcome IS NULL ORDER BY kind, rowid LIMIT 1"
        row = self._database.execute(query, (host,)).fetchone()
        return Link(row[0], host, Kind(row[1]), row[2]) if row else None

    def finish(self, link: Link, outcome: str, found: Iterable[Link], saved: tuple[str, str] | None) -> None:
        """Records a visit, the links that it found and the (thread, file name) that it saved, all or nothing."""
        self._database.execute("UPDATE links SET outcome = ? WHERE address = ?", (outcome, link.address))
        if saved:
            self._database.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?)", (link.host, *saved))
        self.add(found)

    def files_of(self, host: str, thread: str) -> set[str]:
        query = "SELECT name FROM files WHERE host = ? AND thread = ?"
        return {name for (name,) in self._database.execute(query, (host, thread))}

    def threads(self, host: str) -> int:
        return self._database.execute("SELECT count(DISTINCT thread) FROM files WHERE host = ?", (host,)).fetchone()[0]

    def outcomes(self, host: str) -> dict[str, int]:
        query = "SELECT outcome, count(*) FROM links WHERE host = ? AND outcome IS NOT NULL GROUP BY outcome"
        return dict(self._database.execute(query, (host,)))

    def paused_until(self, host: str) -> float:
        return self._database.execute("SELECT total(until) FROM pauses WHERE host = ?", (host,)).fetchone()[0]

    def pause(self, host: str, until: float) -> None:
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO pauses VALUES (?, ?)", (host, until))


@contextlib.contextmanager
def open_frontier(folder: Path) -> Iterator[Frontier]:
    """Holds the folder for one process. The system frees the lock however that process ends."""
    state = folder / STATE_FOLDER
    if folder.exists() and not state.is_dir() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} holds files that are not a crawl's. Give a new or empty folder.")
    state.mkdir(parents=True, exist_ok=True)
    file = state / "frontier.sqlite"
    try:
        with filelock.FileLock(state / "lock", timeout=0), contextlib.closing(sqlite3.connect(file)) as database:
            database.executescript(_SCHEMA)
            yield Frontier(database)
    except filelock.Timeout:
        raise UserError(f"Another process is crawling into {folder}. Wait for it, or stop it.") from None
    except sqlite3.DatabaseError as error:
        raise UserError(f"{file} cannot be used ({error}). If it is damaged, delete it to start again.") from None
