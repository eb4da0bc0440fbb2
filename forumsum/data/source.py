"""`Source`: the common interface of tasks, files and in-memory data."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from forumsum.conversations.types import Conversation, View
from forumsum.data.objective import ObjectiveKind
from forumsum.errors import UserError

Partition = Callable[[], Iterator[Conversation]]
"""Streams a contiguous part of a split. It can be pickled and sent to a worker."""


def check_split(name: str, split: str, splits: Sequence[str]) -> None:
    """Raises UserError unless `split` is one of `splits`. Data without splits accepts any name."""
    if splits and split not in splits:
        raise UserError(f"{name} has no split {split!r}. It has {', '.join(splits)}.")


class PostprocessedExample(NamedTuple):
    """An example's texts after `postprocess_fn`. `references` is empty if that function returned no text."""

    prediction: str
    references: tuple[str, ...]


class PretokenizedTask(Protocol):
    """A SeqIO task that was written for T5X, and so has its own vocabulary, preprocessors and metrics."""

    def check_vocabulary(self, pieces: Sequence[str], model: str) -> None:
        """Raises a UserError that names both vocabularies unless the task's ids map to the model's `pieces`."""

    def iterate_tokenized(
        self, split: str, input_length: int, target_length: int
    ) -> Iterator[tuple[Conversation, np.ndarray, np.ndarray]]:
        """Yields each example's text as one turn without a speaker, with the task's input and target ids."""

    def postprocess(
        self, split: str, predictions: dict[str, str], input_length: int, target_length: int
    ) -> dict[str, PostprocessedExample]:
        """Applies `postprocess_fn` to the examples whose ids are in `predictions`. Empty if the task has none."""

    def compute_metrics(
        self,
        split: str,
        predictions: dict[str, str],
        input_length: int,
        target_length: int,
        compute_scores: Callable[[], Sequence[float]] | None = None,
    ) -> dict[str, float]:
        """Runs the task's `postprocess_fn` and `metric_fns` on the examples whose ids are in `predictions`.

        `compute_scores` returns their targets' log-likelihoods, in the order of `predictions`. Without it, the
        functions of `(targets, scores)` are skipped.
        """


@dataclasses.dataclass(frozen=True)
class Source:
    """The examples of one task, file, directory or in-memory table. A mixture is a list of sources.

    Attributes:
        name: The task's name, the path, or a short description of in-memory data.
        splits: Empty for data without splits, such as one file.
        read: Streams a split's conversations, always in the same order. Data without splits ignores the argument.
        rate: The weight in a mixture.
        view: How a model reads the conversations.
        narrator: The name of the narrator, for a view that needs one.
        pretokenized: Set for a task that supplies its own token ids.
        objective: Set for a pretraining task.
        partition: Divides a split, in order. Set for data that another process or machine can read too.
        licence: The licence that the task declares.
        metric_fns: The functions of `register_task(metric_fns=)`.
        compute_hash: Hashes all that `read` depends on for a split, without parsing it. Returns None if that is
            unknown, as for a pipe.
    """

    name: str
    splits: tuple[str, ...]
    read: Callable[[str], Iterator[Conversation]]
    rate: float = 1.0
    view: View = "turns"
    narrator: str = "rules"
    pretokenized: PretokenizedTask | None = None
    objective: ObjectiveKind | None = None
    partition: Callable[[str], Sequence[Partition]] | None = None
    licence: str = ""
    metric_fns: tuple[Callable[..., Mapping[str, Any]], ...] = ()
    compute_hash: Callable[[str], str | None] = lambda split: None

    def get_partitions(self, split: str) -> Sequence[Partition]:
        """Returns the partitions of `split`: a single one if the source cannot be divided."""
        if self.partition is None:
            return [functools.partial(self.read, split)]
        return self.partition(split)
