"""The token store: examples that are tokenized once and then read at random, without TensorFlow.

This module reads and writes its shards. `store_format` describes the files.
"""

import bisect
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
import numpy as np
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath

from forumsum.data.hashing import hash_text, hash_thread
from forumsum.errors import UserError
from forumsum.pipeline.store_format import (
    INDEX_DTYPE,
    MANIFEST_NAME,
    StoreManifest,
    StorePart,
    decode_index,
    encode_index,
    read_manifest,
)
from forumsum.pipeline.transforms.passages import Passage
from forumsum.storage.atomic import stage_local_file
from forumsum.storage.paths import is_remote, resolve_path
from forumsum.tokenization.preprocessor import Example

SHARD_SIZE = 250_000
MAX_OPEN_SHARDS = 32
"""The number of shards of a pretraining corpus that are open at once."""
_MAX_CONCURRENT_REQUESTS = 64
# ArrayRecord's messages for a failed request or system call, and for one that failed on a missing file.
_IO_FAILURE = re.compile(r"with a last message of|\w\(\) failed")
_NOT_FOUND = re.compile(r"No such (file|object)")


class ShardSet(NamedTuple):
    """The result of `write_shards`. Its fields are those of a `StorePart` from `count` to `tokens`."""

    row_count: int
    fingerprint: str
    shards: tuple[str, ...]
    sizes: tuple[int, ...]
    token_count: int


class StoreReader:
    """Random access to the examples of one part. A shard is opened when it is first read.

    Reading raises UserError if a file is missing, damaged or inaccessible.

    Attributes:
        directory: The store's directory.
        part: The part's entry in the manifest.
        shard_offsets: The first row of each shard, followed by the number of rows.
    """

    def __init__(self, directory: epath.Path, part: StorePart) -> None:
        self.directory = directory
        self.part = part
        self.shard_offsets = list(itertools.accumulate(part.sizes, initial=0))
        self._decode = msgspec.msgpack.Decoder(Passage if part.passages else Example).decode
        self._get_shard = functools.lru_cache(MAX_OPEN_SHARDS if part.passages else None)(self._open_shard)

    def __reduce__(self) -> tuple[type, tuple[epath.Path, StorePart]]:
        """A worker process opens the shards again."""
        return StoreReader, (self.directory, self.part)

    def __len__(self) -> int:
        return self.part.count

    def __getitem__(self, row: int) -> Example:
        return self._decode(self._prepare_read(row)())

    def read(self, rows: Sequence[int]) -> Iterator[Example]:
        """Returns the examples of `rows`. In a bucket each row is one request, so they are sent concurrently."""
        if not is_remote(self.directory):
            return map(self.__getitem__, rows)
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            futures = [pool.submit(self._prepare_read(row)) for row in rows]
        return (self._decode(future.result()) for future in futures)

    @functools.cached_property
    def index(self) -> np.ndarray:
        """The index of all rows. A pretraining corpus may be too large for it."""
        indexes = map(self.read_shard_index, range(len(self.part.shards)))
        return np.concatenate([np.empty(0, INDEX_DTYPE), *indexes])

    def read_index(self, rows: np.ndarray) -> np.ndarray:
        """Returns the index of `rows`, which are in ascending order. Reads only the shards that contain them."""
        indexes = [np.empty(0, INDEX_DTYPE)]
        rows_by_shard = np.split(rows, np.searchsorted(rows, self.shard_offsets[1:-1]))
        for shard, shard_rows in enumerate(rows_by_shard):
            if len(shard_rows):
                indexes.append(self.read_shard_index(shard)[shard_rows - self.shard_offsets[shard]])
        return np.concatenate(indexes)

    def read_shard_index(self, shard: int) -> np.ndarray:
        """Returns the index of the shard with that number."""
        path = self.directory / f"{self.part.shards[shard]}.npy"
        try:
            index = decode_index(path.read_bytes())
        except (FileNotFoundError, EOFError, ValueError):
            raise _make_damaged_error(str(path)) from None
        if len(index) != self.part.sizes[shard]:
            raise _make_damaged_error(str(path))
        return index

    def _get_shard_path(self, shard: int) -> str:
        return f"{self.directory / self.part.shards[shard]}.array_record"

    def _open_shard(self, shard: int) -> ArrayRecordDataSource:
        path = self._get_shard_path(shard)
        try:
            source = ArrayRecordDataSource([path])
        except (RuntimeError, ValueError) as error:
            raise _convert_read_error(path, error) from None
        if len(source) != self.part.sizes[shard]:
            raise _make_damaged_error(path)
        return source

    def _prepare_read(self, row: int) -> Callable[[], bytes]:
        """Opens the row's shard on this thread, and returns a function that reads the row on any thread."""
        shard = bisect.bisect_right(self.shard_offsets, row) - 1
        return functools.partial(self._read_record, self._get_shard(shard), shard, row - self.shard_offsets[shard])

    def _read_record(self, source: ArrayRecordDataSource, shard: int, position: int) -> bytes:
        try:
            return source[position]  # type: ignore[no-any-return]
        except (RuntimeError, ValueError) as error:
            raise _convert_read_error(self._get_shard_path(shard), error) from None


def _make_damaged_error(path: str) -> UserError:
    return UserError(
        f"{path} is missing or damaged. Copy the token store again, or write it again. "
        "If it is in a run's data directory, remove that directory."
    )


def _convert_read_error(path: str, error: Exception) -> UserError:
    """ArrayRecord raises the same types for a corrupt file and for a denied request, such as HTTP 403."""
    cause = " ".join(str(error).split())
    if _IO_FAILURE.search(cause) and not _NOT_FOUND.search(cause):
        return UserError(f"Cannot read {path} ({cause[:400]}). Check its permissions and your credentials.")
    return _make_damaged_error(path)


def is_store(path: str | epath.Path) -> bool:
    """Returns whether `path` is a complete token store."""
    return (resolve_path(path) / MANIFEST_NAME).exists()


def open_store(path: str | epath.Path) -> tuple[StoreManifest, list[StoreReader]]:
    """Returns a store's manifest, and a reader for each of its parts."""
    directory = resolve_path(path)
    manifest = read_manifest(directory)
    return manifest, [StoreReader(directory, part) for part in manifest.parts]


def write_shards(directory: epath.Path, prefix: str, examples: Iterable[Example]) -> ShardSet:
    """Streams `examples` into shards of `SHARD_SIZE` rows, whose names start with `prefix`."""
    names: list[str] = []
    sizes = []
    token_count = 0
    digest = hashlib.sha256()
    remaining = iter(examples)
    for first in remaining:
        names.append(f"{prefix}-{len(names):05}")
        shard_examples = itertools.chain([first], itertools.islice(remaining, SHARD_SIZE - 1))
        index = _write_shard(directory, names[-1], shard_examples, digest.update)
        sizes.append(len(index))
        token_count += int(index["inputs"].sum() + index["targets"].sum())
    return ShardSet(sum(sizes), digest.hexdigest()[:16], tuple(names), tuple(sizes), token_count)


def concatenate_shard_sets(shard_sets: Sequence[ShardSet]) -> ShardSet:
    """Joins the shards of separately written partitions, in order."""
    if len(shard_sets) == 1:
        return shard_sets[0]
    fingerprints = "".join(each.fingerprint for each in shard_sets)
    return ShardSet(
        row_count=sum(each.row_count for each in shard_sets),
        fingerprint=hashlib.sha256(fingerprints.encode()).hexdigest()[:16],
        shards=tuple(name for each in shard_sets for name in each.shards),
        sizes=tuple(size for each in shard_sets for size in each.sizes),
        token_count=sum(each.token_count for each in shard_sets),
    )


def _write_shard(
    directory: epath.Path, name: str, examples: Iterable[Example], update_digest: Callable[[bytes], None]
) -> np.ndarray:
    """Writes the records and the index of one shard, and returns the index."""
    index_rows = []
    # An upload is atomic, so a shard is intact even if Beam runs its job on two workers.
    with stage_local_file(directory / f"{name}.array_record") as path:
        writer = ArrayRecordWriter(path, "group_size:1,uncompressed")
        for example in examples:
            record = msgspec.msgpack.encode(example)
            update_digest(record)
            index_rows.append(_make_index_row(example))
            try:
                writer.write(record)
            except RuntimeError as error:
                raise _convert_write_error(path, error) from None
        try:
            writer.close()
        except RuntimeError as error:
            raise _convert_write_error(path, error) from None
    index = np.array(index_rows, INDEX_DTYPE)
    with stage_local_file(directory / f"{name}.npy") as path, open(path, "wb") as file:
        file.write(encode_index(index))
    return index


def _make_index_row(example: Example) -> tuple[int, ...]:
    return (
        hash_text(example.conversation),
        hash_thread(example.conversation),
        len(example.inputs),
        len(example.targets),
        example.inputs_cut,
        example.targets_cut,
    )


def _convert_write_error(path: str, error: Exception) -> UserError:
    return UserError(f"Cannot write the token store at {path}: {str(error).partition(';')[0]}.")
