"""Train/test overlap: which scored conversations duplicate a model's training data."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from forumsum.conversations.types import Conversation
from forumsum.pipeline.near_duplicates import TrainingRecord, mark_duplicates


@dataclasses.dataclass(frozen=True)
class Overlap:
    """The result of `find_overlap`.

    Attributes:
        mask: Whether an exact or near duplicate of each conversation was found in the training data.
        is_complete: Whether all of the training data was searched.
    """

    mask: Bool[np.ndarray, " conversations"]
    is_complete: bool

    def as_metrics(self) -> dict[str, int | None]:
        """`seen_in_training` is None where the overlap is unknown."""
        count = int(self.mask.sum())
        return {"seen_in_training": count if self.is_complete else None, "seen_in_training_at_least": count}


def find_overlap(record: TrainingRecord, conversations: list[Conversation]) -> Overlap:
    return Overlap(mark_duplicates(conversations, record), record.is_complete)
