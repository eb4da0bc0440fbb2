"""Sequence packing: concatenates examples into rows of a fixed length, to minimize padding."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from forumsum.models.transformer import PackedBatch


class Packer:
    """Fills rows one at a time from a pool of examples.

    Attributes:
        lengths: Each example's length on each side, such as input and target.
        waiting: Whether each example is still in the pool.
    """

    def __init__(self, lengths: Int[np.ndarray, "examples sides"]) -> None:
        self.lengths = np.asarray(lengths, np.int64)
        self.waiting = np.ones(len(self.lengths), bool)

    def find_oversized(self, capacity: Sequence[int]) -> Bool[np.ndarray, " examples"]:
        """Returns which examples in the pool exceed `capacity` on some side."""
        return self.waiting & (self.lengths > capacity).any(axis=1)

    def fill_row(self, capacity: Sequence[int], first: Bool[np.ndarray, " examples"] | None = None) -> list[int]:
        """Removes examples from the pool until none fits, and returns their indices.

        Each pick is the example that leaves the smallest free fraction on the emptiest side. That takes large
        examples early, and fills all sides together.

        Args:
            capacity: The row's length on each side.
            first: Examples that take priority over all others.
        """
        total = np.array(capacity, float)[:, None]
        free = total.copy()
        candidates = np.flatnonzero(self.waiting)
        lengths = np.ascontiguousarray(self.lengths[candidates].T, float)
        # The offset keeps the score of every example that fits above 0.
        priority = 2.0 if first is None else 2.0 + first[candidates]
        fits = (lengths <= free).all(axis=0)
        row = []
        while fits.any():
            free_fraction = ((free - lengths) / total).max(axis=0)
            best = np.argmax((priority - free_fraction) * fits)
            row.append(int(candidates[best]))
            free[:, 0] -= lengths[:, best]
            fits[best] = False
            fits &= (lengths <= free).all(axis=0)
        self.waiting[row] = False
        return row


def pack_sequences(rows: Sequence[Sequence[Sequence[int]]], count: int, length: int) -> PackedBatch:
    """Concatenates each row's sequences of ids, and pads the result to the shape `(count, length)`."""
    ids, segments, positions = np.zeros((3, count, length), np.int32)
    for row, sequences in enumerate(rows):
        start = 0
        for segment, sequence in enumerate(sequences, 1):
            end = start + len(sequence)
            ids[row, start:end] = sequence
            segments[row, start:end] = segment
            positions[row, start:end] = np.arange(len(sequence))
            start = end
    return PackedBatch(ids, segments, positions)  # type: ignore[arg-type]


def round_up(value: int, multiple: int) -> int:
    """Returns the smallest multiple of `multiple` that is at least `value`."""
    return -(-int(value) // multiple) * multiple
