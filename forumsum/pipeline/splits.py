"""Selects a store's rows for a run: the labelled rows, a held-out validation split, or a few-shot sample."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int

from forumsum.data.hashing import compute_shuffle_keys
from forumsum.pipeline.near_duplicates import merge_duplicate_hashes
from forumsum.pipeline.token_store import StoreReader
from forumsum.tokenization.preprocessor import Example

HELD_OUT_FRACTION = 0.1
MAX_HELD_OUT_ROWS = 500
_READ_BATCH_ROWS = 4096

_RowMask = Bool[np.ndarray, " examples"]


@dataclasses.dataclass(frozen=True)
class Selection:
    """A subset of the rows of one part of a store.

    Attributes:
        records: The part's reader.
        rows: Row numbers in ascending order. An index into this array is a "position".
    """

    records: StoreReader
    rows: Int[np.ndarray, " examples"]

    @classmethod
    def from_labelled_rows(cls, records: StoreReader) -> "Selection":
        """Selects the rows that have a summary."""
        return cls(records, np.flatnonzero(records.index["targets"]))

    @functools.cached_property
    def index(self) -> np.ndarray:
        """The store's index of the selected rows."""
        return self.records.read_index(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Example:
        return self.records[self.get_row(position)]

    def __iter__(self) -> Iterator[Example]:
        for start in range(0, len(self.rows), _READ_BATCH_ROWS):  # A read from a bucket holds all its rows in memory.
            yield from self.records.read(self.rows[start : start + _READ_BATCH_ROWS].tolist())

    def get_row(self, position: int) -> int:
        """Returns the store's row number at `position`."""
        return int(self.rows[position])

    def count_rows_before(self, row: int) -> int:
        """Returns the number of selected rows before the store's `row`."""
        return int(np.searchsorted(self.rows, row))

    def sample(self, count: int, seed: int) -> "Selection":
        """Selects `count` rows at random. For one seed, a smaller sample is a subset of a larger one."""
        positions = np.argsort(compute_shuffle_keys(self.rows, seed))[:count]
        return Selection(self.records, np.sort(self.rows[positions]))

    def hold_out(self, group_near_duplicates: bool = True) -> tuple["Selection", "Selection"]:
        """Splits the rows into training and validation rows, independently of the run's seed."""
        index = self.index.copy()
        if group_near_duplicates:
            index["text"] = merge_duplicate_hashes(index["text"], (example.conversation for example in self))
        is_held_out = compute_held_out_mask(index)
        return Selection(self.records, self.rows[~is_held_out]), Selection(self.records, self.rows[is_held_out])


def _get_thread_keys(index: np.ndarray) -> np.ndarray:
    """A row without a thread is a thread of its own, together with its duplicates."""
    return np.where(index["thread"] != 0, index["thread"], index["text"])


def expand_to_groups(index: np.ndarray, mask: _RowMask) -> _RowMask:
    """Adds to `mask` every row that is connected to it through shared threads or duplicate texts."""
    texts = index["text"]
    threads = _get_thread_keys(index)
    while True:
        is_duplicate = np.isin(texts, texts[mask])
        expanded = np.isin(threads, threads[is_duplicate])
        if expanded.sum() <= mask.sum():
            return mask
        mask = expanded


def compute_held_out_mask(index: np.ndarray) -> _RowMask:
    """Selects validation rows, keeping threads and duplicates together. Selects none of fewer than ten threads."""
    threads = _get_thread_keys(index)
    distinct_threads, sizes = np.unique(threads, return_counts=True)
    order = np.argsort(compute_shuffle_keys(distinct_threads, 0))
    candidates = order[: int(len(distinct_threads) * HELD_OUT_FRACTION)]
    rows_before = np.cumsum(sizes[candidates]) - sizes[candidates]
    selected = candidates[rows_before < MAX_HELD_OUT_ROWS]
    mask = expand_to_groups(index, np.isin(threads, distinct_threads[selected]))
    if mask.mean() > 0.5:  # Duplicates connect most of the threads.
        return np.zeros_like(mask)
    return mask
