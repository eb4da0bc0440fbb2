"""Opens users' files, whether local, remote, compressed or piped in."""

import bz2
import codecs
import contextlib
import functools
import gzip
import io
import json
import lzma
import os
import pathlib
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, TextIO, cast

from forumsum.errors import UserError, did_you_mean
from forumsum.storage.permissions import register_input

PathLike = str | os.PathLike[str]

STDIN = "-"
_BLOCK = 1 << 16
_ENCODINGS_WITH_BOM = ("utf-8-sig", "utf-16", "utf-32")
ESCAPE_BYTES = "forumsum.escape"
"""A codec error handler like surrogateescape, which itself fails on UTF-16."""
ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def _escape_byte(error: Any) -> tuple[str, int]:
    return "".join(chr(0xDC80 | byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(ESCAPE_BYTES, _escape_byte)


def _open_zstd(stream: IO[bytes], mode: Any = "rb") -> Any:
    from compression import zstd  # Python 3.12, which GPU hosts run the source tree on, lacks this module.

    # Reddit's dumps use a window of 2 GiB, which a decoder accepts only when it is told to.
    return zstd.open(stream, mode, options={zstd.DecompressionParameter.window_log_max: 31} if mode == "rb" else None)


COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _open_zstd}


def as_path(path: PathLike) -> pathlib.Path:
    """A local path, or for gs://bucket/file an object with the same methods."""
    if "://" not in os.fspath(path):
        return pathlib.Path(os.path.expanduser(path))
    from forumsum.storage.paths import resolve_path

    return cast(pathlib.Path, resolve_path(path))


def display_name(path: PathLike) -> str:
    """What messages call the file."""
    return "standard input" if path == STDIN else os.fspath(path)


def stem_and_suffix(path: PathLike) -> tuple[str, str]:
    """The file's name without its endings, and the lower-case ending that gives its format: a.CSV.gz is (a, .csv)."""
    stem, suffix = os.path.splitext(os.path.basename(path))
    if suffix.lower() in COMPRESSIONS:
        stem, suffix = os.path.splitext(stem)
    return stem, suffix.lower()


@contextlib.contextmanager
def open_binary(path: PathLike) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed and seekable. "-" is standard input; a pipe goes through a temporary file."""
    with open_raw(path) as raw, decompressed(raw, os.fspath(path)) as stream:
        yield stream


@contextlib.contextmanager
def open_raw(path: PathLike) -> Iterator[IO[bytes]]:
    """As `open_binary`, but the bytes as they are stored."""
    with contextlib.ExitStack() as stack:
        stream = sys.stdin.buffer if path == STDIN else stack.enter_context(_open(path))
        if path == STDIN:
            with contextlib.suppress(OSError, ValueError, AttributeError):  # A replaced stdin has no file descriptor.
                register_input(sys.stdin.fileno())
        if path == STDIN or not stream.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            stream = copy
        yield stream


@contextlib.contextmanager
def decompressed(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """The stream, decompressed as the ending of its name says."""
    decompress = COMPRESSIONS.get(os.path.splitext(name)[1].lower().replace(".tgz", ".gz"))
    if decompress is None:
        yield stream
        return
    errors: tuple[type[Exception], ...] = (EOFError, OSError, zlib.error, lzma.LZMAError)
    if decompress is _open_zstd:
        from compression.zstd import ZstdError

        errors += (ZstdError,)
    try:
        with decompress(stream) as plain:
            yield plain
    except errors as error:
        if getattr(error, "errno", None):
            raise
        raise UserError(f"{name} cannot be decompressed ({error}). Copy or download it again.") from None


@contextlib.contextmanager
def open_text(path: PathLike, encoding: str | None = None) -> Iterator[TextIO]:
    """Streams a file, or standard input for "-", as seekable text whose lines end in "\\n".

    Args:
        encoding: The value of --encoding, which may be empty. None where the command has no such flag for this file.

    Raises:
        UserError: While reading, at the first byte that is invalid in the encoding. The message gives its line.
    """
    with open_binary(path) as stream, decode_stream(stream, display_name(path), encoding) as text:
        yield text


@contextlib.contextmanager
def decode_stream(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[TextIO]:
    """As `open_text`, for an open stream."""
    codec = select_codec(stream, encoding)
    with io.TextIOWrapper(cast(Any, stream), codec) as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            advice = "Save the file as UTF-8"
            if encoding is not None:
                advice += ", or pass its encoding, such as --encoding windows-1252"
            raise UserError(
                f"{name}, line {_find_undecodable_line(text)}: byte 0x{error.object[error.start]:02x} is not valid "
                f"{codec.removesuffix('-sig').upper()}. {advice}."
            ) from None


def select_codec(stream: IO[bytes], encoding: str | None) -> str:
    """The Unicode encoding that the first four bytes indicate, or `encoding` for other text. Rewinds the stream.

    A legacy encoding is never guessed: no detector tells short Windows-1250, Windows-1252 and damaged UTF-8 apart.
    """
    codec = json.detect_encoding(stream.read(4))
    stream.seek(0)
    if not encoding or codec in _ENCODINGS_WITH_BOM:
        return codec
    check_encoding(encoding)
    # One flag covers all files of a command, and those in UTF-8 must not become mojibake.
    return "utf-8" if _is_multibyte_utf8(stream) else encoding


def check_encoding(encoding: str) -> None:
    """Raises UserError unless `encoding` names a text codec."""
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"--encoding {encoding!r} is unknown. Use a name such as windows-1252 or shift_jis.") from None


def _is_multibyte_utf8(stream: IO[bytes]) -> bool:
    blocks = iter(functools.partial(stream.read, _BLOCK), b"")
    try:
        return False in {text.isascii() for text in codecs.iterdecode(blocks, "utf-8")}
    except UnicodeDecodeError:
        return False
    finally:
        stream.seek(0)


def _find_undecodable_line(text: io.TextIOWrapper) -> int:
    text.seek(0)
    text.reconfigure(errors=ESCAPE_BYTES)
    line = 1
    while block := text.read(_BLOCK):
        valid, *rest = ESCAPED_BYTE.split(block, maxsplit=1)
        line += valid.count("\n")
        if rest:
            break
    return line


def _open(path: PathLike) -> IO[bytes]:
    file = as_path(path)
    if file.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if not file.exists():
        siblings = [sibling.name for sibling in file.parent.iterdir()] if file.parent.is_dir() else []
        raise UserError(f"{path} does not exist.{did_you_mean(file.name, siblings)}")
    register_input(file)
    return file.open("rb")
