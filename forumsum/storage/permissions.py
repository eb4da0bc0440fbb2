"""Keeps a command's outputs as private as its inputs.

TensorStore, ArrayRecord and TFDS create their own files, so the restriction is applied through the process's umask.
"""

import contextlib
import dataclasses
import os
import stat
from collections.abc import Iterator

type PathLike = str | os.PathLike[str]

_PRIVATE_MASK = stat.S_IRWXG | stat.S_IRWXO


@dataclasses.dataclass
class _Scope:
    """The permission bits that outputs must not have, and the outputs that are being written."""

    mask: int = 0
    open_outputs: list[PathLike] = dataclasses.field(default_factory=list)


_scope: _Scope | None = None


@contextlib.contextmanager
def inherit_input_permissions() -> Iterator[None]:
    """Enables `register_input` within the block, and restores the umask after it. Blocks may be nested."""
    global _scope
    if _scope is not None:
        yield
        return
    original_umask = os.umask(_PRIVATE_MASK)
    os.umask(original_umask)
    _scope = _Scope()
    try:
        yield
    finally:
        _scope = None
        os.umask(original_umask)


def register_input(path: PathLike | int) -> None:
    """Denies group and others access to all outputs if they cannot read `path`. Call it before reading `path`.

    Args:
        path: A file, a file descriptor, or a directory, whose non-hidden contents count too. Any other value, such as
            a task name or a URL, is ignored, and so is a call outside `inherit_input_permissions`.
    """
    if _scope is None or _scope.mask == _PRIVATE_MASK:
        return
    mask = _scope.mask
    entries = [path] if isinstance(path, int) else _walk_paths(os.path.expanduser(path), include_hidden=False)
    for entry in entries:
        mask |= _get_denied_bits(entry)
    if mask != _scope.mask:
        _scope.mask = mask
        os.umask(os.umask(_PRIVATE_MASK) | mask)
        for output in _scope.open_outputs:
            restrict_output(output)


@contextlib.contextmanager
def track_output(path: PathLike) -> Iterator[None]:
    """Restricts the file or directory tree at `path` if a private input is registered after its creation."""
    open_outputs = _scope.open_outputs if _scope else []
    open_outputs.append(path)
    try:
        yield
    finally:
        open_outputs.remove(path)


def restrict_output(path: PathLike) -> None:
    """Clears the permission bits that the registered inputs deny, on an existing file or directory tree."""
    if _scope is None or not _scope.mask:
        return
    for entry in _walk_paths(os.fspath(path), include_hidden=True):
        clear_permissions(entry, _scope.mask)


def copy_restrictions(source: PathLike, destination: PathLike) -> None:
    """Denies group and others on `destination` what they are denied on `source`, if that is an existing local path."""
    if os.path.exists(source):
        clear_permissions(destination, ~os.stat(source).st_mode & 0o077)


def clear_permissions(path: PathLike, mask: int) -> None:
    """Clears the bits of `mask`. Ignores missing paths, symbolic links and file systems without permissions."""
    with contextlib.suppress(OSError):
        mode = os.lstat(path).st_mode
        if mode & mask and not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(mode) & ~mask)


def _walk_paths(root: str, include_hidden: bool) -> Iterator[str]:
    yield root
    for directory, subdirectories, file_names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if include_hidden or not name.startswith(".")]
        for name in subdirectories + file_names:
            if include_hidden or not name.startswith("."):
                yield os.path.join(directory, name)


def _get_denied_bits(path: str | int) -> int:
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # The reader reports an unreadable input.
        return 0
    # The mode of a pipe or a terminal says nothing about its data.
    if status.st_mode & stat.S_IROTH or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return 0
    # New files belong to the process's group, which may have other members than the input's group.
    is_shared_with_group = status.st_mode & stat.S_IRGRP and status.st_gid == os.getegid()
    return stat.S_IRWXO if is_shared_with_group else _PRIVATE_MASK
