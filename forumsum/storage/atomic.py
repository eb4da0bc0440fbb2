"""Atomic writes of a file, a set of files or a directory, on a disk or in a bucket."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from etils import epath

from forumsum.errors import UserError
from forumsum.storage.cleanup import create_temporary_directory, defer_signals, remove_if_killed
from forumsum.storage.output_checks import check_new_directory
from forumsum.storage.paths import get_filesystem, is_remote
from forumsum.storage.permissions import PathLike, copy_restrictions, track_output


def make_temporary_path(path: epath.Path, suffix: str = "partial") -> epath.Path:
    """Returns a hidden sibling of `path`, so that renaming one to the other stays within a file system."""
    return path.parent / f".{path.name}.{secrets.token_hex(4)}.{suffix}"


@contextlib.contextmanager
def stage_local_file(path: epath.Path) -> Iterator[str]:
    """Yields a local file name to write to. If `path` is remote, the file is uploaded atomically after the block."""
    if not is_remote(path):
        yield str(path)
        return
    with create_temporary_directory() as directory:
        local_path = directory / "upload"
        local_path.touch()
        yield str(local_path)
        get_filesystem(path).put_file(str(local_path), str(path))


def write_atomic(path: epath.Path, content: bytes) -> None:
    """Replaces the file `path`. Even SIGKILL leaves either the old content or the new."""
    if is_remote(path):
        with stage_local_file(path) as file_name:
            Path(file_name).write_bytes(content)
        return
    temporary_path = make_temporary_path(path)
    try:
        with open(temporary_path, "wb") as file:
            copy_restrictions(path, temporary_path)
            file.write(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def replace_files(contents: Mapping[epath.Path, bytes], obsolete: Iterable[epath.Path] = ()) -> None:
    """Writes all of `contents` and removes the `obsolete` files, as `open_replacements` does."""
    with open_replacements(list(contents), obsolete) as files:
        for file, content in zip(files, contents.values(), strict=True):
            file.write(content)


@contextlib.contextmanager
def open_replacements(paths: Sequence[epath.Path], obsolete: Iterable[epath.Path] = ()) -> Iterator[list[IO[bytes]]]:
    """Yields a temporary file for each of `paths`. If the block succeeds, they replace `paths` together.

    After an error, SIGINT or SIGTERM, either all old files or all new files are in place. After SIGKILL some may be
    missing, but old and new files are never mixed, and `paths[0]` exists whenever another of them does. A new file
    is no more accessible than the one that it replaces. The parent directories must exist.
    """
    temporary_paths = [make_temporary_path(path) for path in paths]
    with contextlib.ExitStack() as cleanup:
        for local_path in (path for path in temporary_paths if not is_remote(path)):
            cleanup.enter_context(remove_if_killed(local_path))
        with contextlib.ExitStack() as open_files:
            files: list[IO[bytes]] = []
            for path, temporary_path in zip(paths, temporary_paths, strict=True):
                cleanup.callback(temporary_path.unlink, missing_ok=True)
                cleanup.enter_context(track_output(temporary_path))
                file_name = open_files.enter_context(stage_local_file(temporary_path))
                files.append(open_files.enter_context(open(file_name, "wb")))
                copy_restrictions(path, temporary_path)
            yield files
        with defer_signals():
            _swap_files(dict(zip(paths, temporary_paths, strict=True)), obsolete)


@contextlib.contextmanager
def create_directory_atomic(path: PathLike) -> Iterator[epath.Path]:
    """Yields a temporary directory, which becomes `path` if the block succeeds and is removed otherwise.

    A bucket cannot rename a directory, so there the files move one by one.

    Raises:
        UserError: If `path` is not missing or empty, or is the working directory or a mount point.
    """
    directory = check_new_directory(path)
    if os.path.ismount(directory) or os.fspath(directory) == os.getcwd():
        raise UserError(f"{path} is the current directory or a mount point. Give a new directory inside it.")
    temporary_directory = make_temporary_path(directory)
    with contextlib.ExitStack() as cleanup:
        if not is_remote(directory):
            cleanup.enter_context(remove_if_killed(temporary_directory))
        cleanup.callback(temporary_directory.rmtree, missing_ok=True)
        temporary_directory.mkdir(parents=True)
        copy_restrictions(directory, temporary_directory)
        with track_output(temporary_directory):
            yield temporary_directory
        move_directory(temporary_directory, directory)


@contextlib.contextmanager
def create_store_directory(path: PathLike) -> Iterator[epath.Path]:
    """As `create_directory_atomic`, but a bucket is written in place: a store is complete once it has its manifest."""
    if not is_remote(path):
        with create_directory_atomic(path) as temporary_directory:
            yield temporary_directory
        return
    directory = check_new_directory(path)
    try:
        yield directory
    except BaseException:
        with contextlib.suppress(OSError):  # The first error is the one to report.
            directory.rmtree(missing_ok=True)
        raise


@contextlib.contextmanager
def create_local_directory_atomic(path: Path) -> Iterator[Path]:
    """As `create_directory_atomic`, for writers that cannot write to a bucket."""
    if path.parts[:1] == ("gs:",):
        raise UserError("This output cannot be written to a bucket. Give a local directory, and copy that.")
    with create_directory_atomic(path) as temporary_directory:
        yield Path(temporary_directory)


def move_directory(source: epath.Path, destination: epath.Path) -> None:
    """Renames `source` to a missing or empty directory. In a bucket, a failure moves the objects back."""
    if not is_remote(source):
        destination.parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, destination)
        return
    prefix = f"{source}/".removeprefix("gs://")
    names = [name.removeprefix(prefix) for name in get_filesystem(source).find(str(source)) if not name.endswith("/")]
    _move_files([(source / name, destination / name) for name in names])


def _swap_files(temporary_paths: Mapping[epath.Path, epath.Path], obsolete: Iterable[epath.Path]) -> None:
    old_paths = [path for path in dict.fromkeys([*temporary_paths, *obsolete]) if path.exists()]
    backups = {path: make_temporary_path(path, "backup") for path in reversed(old_paths)}
    _move_files([*backups.items(), *((temporary_path, path) for path, temporary_path in temporary_paths.items())])
    for backup in backups.values():
        backup.unlink()


def _move_files(moves: Sequence[tuple[epath.Path, epath.Path]]) -> None:
    with contextlib.ExitStack() as rollback:
        for source, destination in moves:
            _move_file(source, destination)
            rollback.callback(_move_file, destination, source)
        rollback.pop_all()


def _move_file(source: epath.Path, destination: epath.Path) -> None:
    if is_remote(source):
        get_filesystem(source).mv_file(str(source), str(destination))
    else:
        os.replace(source, destination)
