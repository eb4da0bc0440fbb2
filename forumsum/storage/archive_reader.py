"""Streams the files of a 7z, zip or tar archive without trusting it."""

import contextlib
import functools
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from forumsum.errors import UserError
from forumsum.storage.cleanup import create_temporary_directory

Member = tuple[str, Callable[[], Any]]
"""A file's name, and a function that opens it. It is valid until the next member is requested."""
MemberCheck = Callable[[str, int], None]
"""Is given each entry's name and size before any of it is unpacked, and may raise. No entry yields more bytes."""

ARCHIVE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, RuntimeError)
"""What reading a damaged or encrypted archive raises."""


def iterate_members(
    stream: IO[bytes], archive: str, check: MemberCheck, is_selected: Callable[[str], bool] = lambda name: True
) -> Iterator[Member]:
    """Yields the regular files of an archive. Links and devices are skipped.

    Args:
        stream: The archive's content, after any outer compression is removed.
        archive: Its file name, which gives the format.
        check: Is called for every entry.
        is_selected: Selects the members by name.
    """
    suffix = re.sub(r"\.(gz|bz2|xz|zst)$", "", archive.lower()).rpartition(".")[2]
    read_members = {"7z": _iterate_7z_members, "zip": _iterate_zip_members}.get(suffix, _iterate_tar_members)
    return read_members(stream, archive, check, is_selected)


def check_member_path(archive: str, name: str) -> None:
    path = PureWindowsPath(name)  # It knows both separators, and drives.
    if path.anchor or ".." in path.parts:
        raise UserError(f"{archive} holds {name}, whose path is outside the output directory.")


def make_archive_error(archive: str, error: Exception) -> UserError:
    cause = str(error).partition("\n")[0].rstrip(":") or type(error).__name__
    return UserError(f"Cannot unpack {archive} ({cause}). Download it again, or unpack it and pass the directory.")


def _iterate_zip_members(
    stream: IO[bytes], archive: str, check: MemberCheck, is_selected: Callable[[str], bool]
) -> Iterator[Member]:
    with zipfile.ZipFile(stream) as file:
        for member in file.infolist():
            # Slack and macOS write UTF-8 without the flag that says so.
            with contextlib.suppress(UnicodeError):
                member.filename = member.filename.encode("cp437").decode()
            check(member.filename, member.file_size)
        for member in file.infolist():
            if not member.is_dir() and not stat.S_ISLNK(member.external_attr >> 16) and is_selected(member.filename):
                yield member.filename, functools.partial(file.open, member)


def _iterate_tar_members(
    stream: IO[bytes], archive: str, check: MemberCheck, is_selected: Callable[[str], bool]
) -> Iterator[Member]:
    with tarfile.open(fileobj=stream) as file:
        while member := file.next():
            file.members.clear()  # type: ignore[attr-defined]  # Otherwise memory grows with the number of files.
            check(member.name, member.size)
            if member.isfile() and is_selected(member.name):
                yield member.name, functools.partial(file.extractfile, member)
        # tarfile treats a truncated or damaged header as the end, which is all zeros.
        file.fileobj.seek(file.offset)  # type: ignore[union-attr]
        if set(file.fileobj.read(tarfile.BLOCKSIZE)) != {0}:  # type: ignore[union-attr]
            raise tarfile.ReadError("it is truncated")


def _iterate_7z_members(
    stream: IO[bytes], archive: str, check: MemberCheck, is_selected: Callable[[str], bool]
) -> Iterator[Member]:
    """py7zr cannot stream, so the files go through a temporary directory."""
    import py7zr

    with create_temporary_directory() as directory:
        try:
            with py7zr.SevenZipFile(stream) as file:
                entries = file.list()
                for entry in entries:
                    check_member_path(archive, entry.filename)
                    check(entry.filename, entry.uncompressed)
                    if entry.is_symlink:  # py7zr chooses members by name, so a link cannot safely be left out.
                        raise UserError(f"{archive} holds a link, {entry.filename}. Unpack it and pass the directory.")
                names = [entry.filename for entry in entries if entry.is_file and is_selected(entry.filename)]
                file.extract(directory, names)
        except UserError:
            raise
        except Exception as error:  # py7zr lets the errors of its many decoders through as they are.
            raise make_archive_error(archive, error) from error
        for name in names:
            yield name, functools.partial(Path(directory, name).open, "rb")
