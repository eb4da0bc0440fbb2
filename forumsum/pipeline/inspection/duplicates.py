"""Finds duplicate conversations within a split and across splits."""

import array
import dataclasses
from collections import defaultdict

import numpy as np

from forumsum.conversations.statistics import IDS_SHOWN
from forumsum.conversations.types import Conversation
from forumsum.data.hashing import hash_text


@dataclasses.dataclass(frozen=True)
class Overlap:
    """The duplicates between two splits, or within one. The fields are keys of `forumsum stats --json`.

    Attributes:
        split: The split that has the duplicates.
        also_in: The split that has their originals. If it is the same split, they come earlier in it.
        count: The number of duplicates.
        ids: The first few duplicates, each with the id of its original.
    """

    split: str
    also_in: str
    count: int
    ids: list[tuple[str, str]]


class _SplitRows:
    """The hashes and ids of a split. Python objects would take several times the memory of these flat arrays."""

    def __init__(self) -> None:
        self.hashes = array.array("Q")
        self._id_offsets = array.array("Q", [0])
        self._id_bytes = bytearray()

    def add(self, id: str, text_hash: int) -> None:
        self.hashes.append(text_hash)
        self._id_bytes += id.encode()
        self._id_offsets.append(len(self._id_bytes))

    def get_id(self, row: int) -> str:
        return self._id_bytes[self._id_offsets[row] : self._id_offsets[row + 1]].decode()


class DuplicateFinder:
    """Finds exact duplicates. It keeps 16 bytes and the id of each conversation."""

    def __init__(self) -> None:
        self._splits: defaultdict[str, _SplitRows] = defaultdict(_SplitRows)

    def add(self, split: str, id: str, conversation: Conversation) -> None:
        """Records one conversation of `split`."""
        self._splits[split].add(id, hash_text(conversation))

    def overlaps(self) -> list[Overlap]:
        """Compares each split with itself and with those added after it. Pairs without duplicates are omitted."""
        overlaps = []
        splits = list(self._splits.items())
        for number, (earlier_split, originals) in enumerate(splits):
            distinct_hashes, first_rows = np.unique(originals.hashes, return_index=True)
            for later_split, rows in splits[number:]:
                hashes = np.asarray(rows.hashes)
                indices = np.searchsorted(distinct_hashes, hashes).clip(max=len(distinct_hashes) - 1)
                original_rows = first_rows[indices]
                if later_split == earlier_split:
                    duplicates = np.flatnonzero(original_rows != np.arange(len(hashes)))
                else:
                    duplicates = np.flatnonzero(distinct_hashes[indices] == hashes)
                if len(duplicates):
                    ids = [(rows.get_id(row), originals.get_id(original_rows[row])) for row in duplicates[:IDS_SHOWN]]
                    overlaps.append(Overlap(later_split, earlier_split, len(duplicates), ids))
        return overlaps
