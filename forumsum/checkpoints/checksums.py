"""CRC32C checksums of a checkpoint's files. Orbax and TensorStore store none for array data."""

import base64
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import google_crc32c
import msgspec
from etils import epath

from forumsum.storage.atomic import write_atomic
from forumsum.storage.paths import get_filesystem, is_remote

CHECKSUM_FILE = "checksums.json"
ITEMS = ("weights", "optimizer")
_BLOCK_SIZE = 1 << 21
_THREAD_COUNT = 8


def write_checksums(checkpoint: epath.Path) -> None:
    """Call it after all hosts have written their arrays, and before the checkpoint is committed."""
    checksums = {name: value for item in ITEMS for name, value in _compute_checksums(checkpoint, item).items()}
    write_atomic(checkpoint / CHECKSUM_FILE, msgspec.json.encode(checksums, order="sorted"))


def find_corruption(checkpoint: epath.Path, items: Sequence[str] = ITEMS) -> str | None:
    """Describes the first missing or modified file of `items`.

    Returns:
        None if there is none.

    Raises:
        OSError: If a file cannot be read for another reason, which says nothing about its content.
    """
    if not (checkpoint / CHECKSUM_FILE).exists():
        return f"{CHECKSUM_FILE} is missing"
    try:
        expected = msgspec.json.decode((checkpoint / CHECKSUM_FILE).read_bytes(), type=dict[str, int])
    except (msgspec.MsgspecError, UnicodeDecodeError):
        return f"{CHECKSUM_FILE} is not valid"
    actual = {name: value for item in items for name, value in _compute_checksums(checkpoint, item).items()}
    for name, checksum in expected.items():
        if name.partition("/")[0] in items and actual.get(name) != checksum:
            return f"{name} does not match its checksum" if name in actual else f"{name} is missing"
    return None


def _compute_checksums(checkpoint: epath.Path, item: str) -> dict[str, int]:
    """Returns the checksum of each file of `item`, by its path relative to `checkpoint`."""
    known = dict(_list_files(checkpoint, item))

    def get_checksum(name: str) -> int:
        checksum = known[name]
        return _read_checksum(checkpoint / name) if checksum is None else checksum

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return dict(zip(known, pool.map(get_checksum, known), strict=True))


def _list_files(checkpoint: epath.Path, item: str) -> Iterator[tuple[str, int | None]]:
    """Cloud Storage lists each object's CRC32C, which saves a download, unless a customer's key encrypts it."""
    if is_remote(checkpoint):
        prefix = f"{checkpoint}/".removeprefix("gs://")
        for name, metadata in get_filesystem(checkpoint).find(f"{checkpoint}/{item}", detail=True).items():
            if not name.endswith("/"):
                encoded = metadata.get("crc32c")
                yield name.removeprefix(prefix), int.from_bytes(base64.b64decode(encoded)) if encoded else None
    elif (checkpoint / item).exists():
        for directory, _, file_names in os.walk(checkpoint / item, onerror=_raise_error, followlinks=True):
            for name in file_names:
                yield os.path.relpath(os.path.join(directory, name), checkpoint), None


def _raise_error(error: OSError) -> None:
    raise error


def _read_checksum(path: epath.Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_SIZE):
            checksum = google_crc32c.extend(checksum, block)
    return checksum
