"""A pretraining corpus, which may be too large to keep anything in memory for each of its rows."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from forumsum.pipeline.splits import Selection, compute_held_out_mask, expand_to_groups
from forumsum.pipeline.token_store import StoreReader
from forumsum.tokenization.preprocessor import Example

MAX_NEAR_DUPLICATE_ROWS = 100_000
"""Finding near duplicates reads every row. In a larger corpus only exact duplicates are found, from its index."""
_SAMPLED_SHARDS = 4


@dataclasses.dataclass(frozen=True)
class Corpus:
    """All rows of one part of a store except a few. It has the methods of `Selection`, in constant memory.

    Attributes:
        records: The part's reader.
        skipped: The excluded rows, in ascending order.
    """

    records: StoreReader
    skipped: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.records) - len(self.skipped)

    def __iter__(self) -> Iterator[Example]:
        """Only for a corpus that is known to be small."""
        return iter(self._select_rows())

    @property
    def index(self) -> np.ndarray:
        """The store's index of the included rows. Only for a corpus that is known to be small."""
        return self._select_rows().index

    def get_row(self, position: int) -> int:
        """Returns the store's row number at `position`."""
        return position + bisect.bisect_right(self._skipped_positions, position)

    def count_rows_before(self, row: int) -> int:
        """Returns the number of included rows before the store's `row`."""
        return row - bisect.bisect_left(self.skipped, row)

    def hold_out(self, group_near_duplicates: bool = True) -> tuple["Corpus", Selection]:
        """Splits the rows into training and validation rows. A large corpus uses the rows that its store lists."""
        held_out = self.records.part.held_out
        if group_near_duplicates and len(self) <= MAX_NEAR_DUPLICATE_ROWS:
            _, validation = self._select_rows().hold_out()
            held_out = tuple(validation.rows.tolist())
        return Corpus(self.records, held_out), Selection(self.records, np.array(held_out, np.int64))

    @functools.cached_property
    def _skipped_positions(self) -> list[int]:
        """For each skipped row, the number of included rows before it."""
        return [row - number for number, row in enumerate(self.skipped)]

    def _select_rows(self) -> Selection:
        return Selection(self.records, np.delete(np.arange(len(self.records)), list(self.skipped)))


def select_held_out_rows(records: StoreReader) -> tuple[int, ...]:
    """Returns validation rows from a few evenly spaced shards. None shares a text or a thread with the other rows.

    This reads the index of every shard, so it runs once, when the store is written.
    """
    if not len(records):
        return ()
    shards = range(len(records.part.shards))
    sampled_shards = shards[:: math.ceil(len(shards) / _SAMPLED_SHARDS)]
    offsets = records.shard_offsets
    rows = np.concatenate([np.arange(offsets[shard], offsets[shard + 1]) for shard in sampled_shards])
    index = records.read_index(rows)
    is_held_out = compute_held_out_mask(index)
    rows = rows[is_held_out]
    index = index[is_held_out]
    has_overlap = np.zeros(len(rows), bool)
    for shard in shards:
        if shard not in sampled_shards:
            shard_index = records.read_shard_index(shard)
            has_overlap |= np.isin(index["text"], shard_index["text"])
            has_overlap |= np.isin(index["thread"], shard_index["thread"]) & (index["thread"] != 0)
    return tuple(rows[~expand_to_groups(index, has_overlap)].tolist())
