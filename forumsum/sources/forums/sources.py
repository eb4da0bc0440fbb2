"""Which source reads a file. A new source is one module with these two functions, and its name in `SOURCES`."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import IO, Protocol

from forumsum.errors import UserError
from forumsum.sources.archives import is_archive_name
from forumsum.sources.files import PathLike, decompressed, open_binary
from forumsum.sources.forums import (
    captions,
    discourse,
    mbox,
    meeting_logs,
    meta,
    reddit,
    saved_pages,
    slack,
    stackexchange,
    telegram,
    whatsapp,
)
from forumsum.sources.forums.file import HEAD, ForumFile, head_text
from forumsum.sources.forums.posts import Found


class Source(Protocol):
    def recognises(self, name: str, head: str) -> bool:
        """Whether a file with this name and this start is the source's."""

    def read(self, file: ForumFile) -> Iterator[Found]:
        """Raises UserError where the file as a whole is at fault. What it has yielded by then is kept."""


TRANSCRIPT_SOURCES: tuple[Source, ...] = (captions, whatsapp, meeting_logs)
"""Outside an import, a file of one of these is one conversation among a directory's transcripts."""
SOURCES: tuple[Source, ...] = (discourse, slack, telegram, meta, reddit, stackexchange, mbox, saved_pages)
ALL_SOURCES = SOURCES + TRANSCRIPT_SOURCES


def source_of(name: str, head: bytes, sources: Sequence[Source] = SOURCES) -> Source | None:
    text = head_text(head)
    return next((source for source in sources if source.recognises(name, text)), None)


def is_ignored(name: str) -> bool:
    """Whether a file or folder is hidden, or is of no use in its dump."""
    if name.startswith((".", "__MACOSX")):
        return name != "."
    return bool(stackexchange.UNUSED.fullmatch(name) or slack.UNUSED.fullmatch(name))


def source_in(raw: IO[bytes], path: PathLike) -> Source | None:
    """The source of an open file, which is rewound. One that cannot be decompressed has none."""
    source = None
    with contextlib.suppress(UserError), decompressed(raw, os.fspath(path)) as stream:
        source = source_of(os.path.basename(path), stream.read(HEAD))
    raw.seek(0)
    return source


def start_of(path: PathLike, size: int = HEAD) -> bytes:
    """Nothing for a file that cannot be read, which its reader will report."""
    with contextlib.suppress(UserError, OSError), open_binary(path) as stream:
        return stream.read(size)
    return b""


def source_at(path: PathLike, sources: Sequence[Source] = SOURCES) -> Source | None:
    return source_of(os.path.basename(path), start_of(path), sources)


def is_forum_file(path: PathLike) -> bool:
    """Whether a file is a source's, or an archive that may hold such files."""
    return is_archive_name(os.fspath(path)) or source_at(path, ALL_SOURCES) is not None
