"""Local and gs:// paths: resolution with clear errors, comparison, and access to the bucket's file system."""

import functools
import logging
import os
from pathlib import Path
from typing import Any

from etils import epath
from etils.epath import backend

from forumsum.errors import UserError
from forumsum.extras import require_extra
from forumsum.storage.permissions import PathLike


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forumsum"


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def make_absolute(path: PathLike) -> str:
    """Returns a path that means the same in any working directory. An empty path stays empty."""
    text = os.fspath(path)
    if not text or is_remote(text):
        return text
    return os.path.abspath(os.path.expanduser(text))


def get_filesystem(path: epath.Path) -> Any:
    """Returns the fsspec file system of a remote path. Its `put_file` is atomic."""
    return backend.fsspec_backend.fs(path)


def resolve_path(path: PathLike) -> epath.Path:
    """Converts a path that a user gave, and expands `~`.

    Raises:
        UserError: If `path` has a scheme other than gs://, or its bucket is missing or unreachable.
    """
    # epath treats most URLs as local paths, and its other file systems lack what Orbax and the lease need.
    if is_remote(path) and not os.fspath(path).startswith("gs://"):
        raise UserError(f"{path} is neither a local path nor a gs:// one. Give one of those or, for a model, its name.")
    resolved_path = epath.Path(path).expanduser()
    if is_remote(resolved_path):
        require_extra("gcsfs", f"The path {resolved_path}")
        _connect_to_bucket(resolved_path)
    return resolved_path


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


@functools.cache
def _connect_to_bucket(path: epath.Path) -> None:
    from aiohttp import ClientError
    from gcsfs.retry import HttpError

    # Both libraries log the failures that they also raise.
    logging.getLogger("gcsfs").addFilter(_has_no_traceback)
    logging.getLogger("fsspec.prefetcher").setLevel(logging.CRITICAL)
    filesystem = get_filesystem(path)
    # A cached listing would hide what TensorStore, ArrayRecord or another host writes, from Orbax too.
    filesystem.dircache.use_listings_cache = False
    filesystem.invalidate_cache()
    bucket, name, _ = filesystem.split_path(str(path))
    try:
        filesystem.call("GET", "b/{}/o", bucket, prefix=name, maxResults=1)
    except FileNotFoundError:
        raise UserError(f"There is no bucket gs://{bucket}. Check its name, or create it.") from None
    except (OSError, HttpError, ClientError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"Cannot reach {path} ({cause}). Check the network and your credentials.") from None


def is_empty(directory: epath.Path) -> bool:
    """Returns whether `directory` is missing or has no entries."""
    if not directory.exists():
        return True
    # A directory that was created in Google's console lists a placeholder object with its own name.
    return all(entry.name == directory.name and not entry.exists() for entry in directory.iterdir())


def is_inside(path: PathLike, directory: PathLike) -> bool:
    return _get_real_path(path).startswith(os.path.join(_get_real_path(directory), ""))


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Returns whether two paths name one file, also through a symbolic or hard link."""
    first = _get_real_path(first)
    second = _get_real_path(second)
    return first == second or (os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second))


def _get_real_path(path: PathLike) -> str:
    return os.fspath(path).rstrip("/") if is_remote(path) else os.path.realpath(os.path.expanduser(path))
