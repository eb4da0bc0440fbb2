"""Bounds what a compressed file or an archive may expand to, and decompresses on a second core."""

import contextlib
import io
import os
import sys
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from forumsum.errors import UserError

FREE_BYTES = 512 << 20
MAX_RATIO = 250
"""A file may expand to `FREE_BYTES`, or to this many times its size if that is more. Real dumps reach about 15."""

_BLOCK = 1 << 20


class Expands(UserError):
    """Ends the reading of the outermost file."""


class Allowance:
    """The bytes that a file of `size` bytes may yield, with all that is nested in it."""

    def __init__(self, origin: str, size: int) -> None:
        self._origin, self._limit, self._spent = origin, max(FREE_BYTES, MAX_RATIO * size), 0

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise Expands(
                f"{self._origin} expands to more than {self._limit:,} bytes, the limit for a file of its size. "
                "If that is right, unpack it yourself."
            )


@contextlib.contextmanager
def metered(stream: IO[bytes], allowance: Allowance, *, look_ahead: bool) -> Iterator[IO[bytes]]:
    """The same bytes, each of which is charged once.

    Args:
        look_ahead: At the first block of mere padding, charge all that follows. Parsing it would take far longer.
    """
    with ThreadPoolExecutor(1) as pool:
        yield io.BufferedReader(_Metered(stream, allowance, pool, look_ahead), 1 << 16)


class _Metered(io.RawIOBase):
    def __init__(self, stream: IO[bytes], allowance: Allowance, pool: ThreadPoolExecutor, look_ahead: bool) -> None:
        self._stream, self._allowance, self._pool = stream, allowance, pool
        self._block, self._position, self._charged = memoryview(b""), 0, 0
        self._ahead: Future[bytes] | None = None
        self._look_ahead = look_ahead

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        if self._look_ahead and not self._block and self._ahead and _is_padding(content.obj):
            self._look_ahead, position = False, self._position
            self.seek(0, os.SEEK_END)
            self.seek(position)
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self.seek(sys.maxsize)
        if offset < self._position:
            if self._ahead:
                self._ahead.exception()  # Waits for it.
            self._stream.seek(0)
            self._block, self._position, self._ahead = memoryview(b""), 0, None
        while self._position < offset and self._take(offset - self._position):
            pass
        return self._position

    def _take(self, size: int) -> memoryview:
        if not self._block:
            self._block = memoryview(self._ahead.result() if self._ahead else self._stream.read(_BLOCK))
            # Decompressors let go of the interpreter's lock. A small file starts no thread.
            self._ahead = self._pool.submit(self._stream.read, _BLOCK) if len(self._block) == _BLOCK else None
            further = max(self._position + len(self._block) - self._charged, 0)
            self._charged += further
            self._allowance.spend(further)
        content, self._block = self._block[:size], self._block[size:]
        self._position += len(content)
        return content


def _is_padding(block: Any) -> bool:
    sample = block[-_BLOCK // 32 :]
    return len(zlib.compress(sample)) * MAX_RATIO < len(sample)
