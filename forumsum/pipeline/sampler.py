"""The training order: an infinite sequence of examples that depends only on the seed."""

import bisect
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import grain
import numpy as np

from forumsum.data.hashing import compute_shuffle_keys
from forumsum.pipeline import token_store
from forumsum.pipeline.pretraining_corpus import Corpus
from forumsum.pipeline.splits import Selection
from forumsum.pipeline.transforms.gap_sentences import GapSentenceTransform
from forumsum.pipeline.transforms.name_augmentation import SpeakerNameAugmentation
from forumsum.tokenization.preprocessor import Example

TaskExamples = Selection | Corpus
ExampleTransform = GapSentenceTransform | SpeakerNameAugmentation | None
"""Makes a task's stored row into the example of one epoch. None uses the row as it is."""

# Grain's shuffle walks a cycle of 2**16 values until it finds a valid index, which is slow for a small dataset.
_MAX_ARGSORT_ROWS = 4096


class SampleIndex(NamedTuple):
    """Identifies one training example: a task's number, a position in that task, and the task's own epoch."""

    task: int
    position: int
    epoch: int


class MixtureSampler:
    """Shuffles each task anew for each of its epochs, and interleaves the tasks at their rates.

    Attributes:
        tasks: The training rows of each task. Every rate is above 0.
        epoch_size: The number of examples that covers every row of every task.
    """

    def __init__(self, tasks: Sequence[TaskExamples], seed: int, transforms: Sequence[ExampleTransform] = ()) -> None:
        """`transforms` is empty, or has one entry for each task."""
        self.tasks = list(tasks)
        self._seed = seed
        self._transforms = list(transforms) or [None] * len(tasks)
        seeds = _derive_seeds(range(len(tasks)), seed)
        streams = [_create_task_stream(number, task, seeds[number]) for number, task in enumerate(tasks)]
        if len(tasks) == 1:
            self._indices = streams[0]
            self.epoch_size = len(tasks[0])
            return
        rates = [task.records.part.rate for task in tasks]
        self._indices = grain.MapDataset.mix(streams, rates)
        # Grain rounds the rates down, to hundredths of the smallest.
        weights = [int(rate * (100 / min(rates))) for rate in rates]
        sizes = [len(task) * sum(weights) / weight for task, weight in zip(tasks, weights, strict=True)]
        self.epoch_size = math.ceil(max(sizes) + (len(tasks) - 1))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A worker process rebuilds the Grain datasets, whose closures cannot be pickled."""
        return MixtureSampler, (self.tasks, self._seed, self._transforms)

    def get_step_indices(self, step: int, batch_size: int) -> list[SampleIndex]:
        """Returns the examples of `step`, counted from 0, without reading them."""
        return [self._indices[index] for index in range(step * batch_size, (step + 1) * batch_size)]

    @functools.cached_property
    def max_lengths(self) -> tuple[int, int]:
        """Upper bounds on the input length and the target length of every example."""
        lengths = [transform.lengths for transform in self._transforms if isinstance(transform, GapSentenceTransform)]
        if not lengths:
            lengths = [(int(task.index["inputs"].max()), int(task.index["targets"].max())) for task in self.tasks]
        input_lengths, target_lengths = zip(*lengths, strict=True)
        return max(input_lengths), max(target_lengths)

    def read(self, indices: Sequence[SampleIndex]) -> list[Example]:
        """Reads and transforms examples. Each depends only on the seed and on its own index."""
        rows = [self.tasks[index.task].get_row(index.position) for index in indices]
        # One read for each task, so that the requests to a bucket are concurrent.
        task_examples = [
            task.records.read([row for index, row in zip(indices, rows, strict=True) if index.task == number])
            for number, task in enumerate(self.tasks)
        ]
        examples = []
        for index, row in zip(indices, rows, strict=True):
            example = next(task_examples[index.task])
            transform = self._transforms[index.task]
            examples.append(transform(example, self._seed, index.epoch, row) if transform else example)
        return examples


def select_subset(task: TaskExamples, count: int, seed: int) -> Selection:
    """Selects up to `count` rows at random. For one seed, a smaller subset is contained in a larger one."""
    if isinstance(task, Selection):
        return task.sample(count, seed)
    positions = _shuffle_task(task, seed)[: min(count, len(task))]
    return Selection(task.records, np.sort([task.get_row(position) for position in positions]))


def _derive_seeds(numbers: Sequence[int], seed: int) -> list[int]:
    """Grain adds the epoch to the seed, so without hashing, seed 1 would repeat seed 0 from its second epoch on."""
    return (compute_shuffle_keys(np.array(numbers, np.uint64), seed) % 2**32).tolist()


def _create_task_stream(number: int, task: TaskExamples, seed: int) -> grain.MapDataset[SampleIndex]:
    size = len(task)
    positions = _shuffle_task(task, seed)
    return positions.map_with_index(lambda index, position: SampleIndex(number, position, index // size))


def _shuffle_task(task: TaskExamples, seed: int) -> grain.MapDataset[int]:
    part = task.records.part
    if part.passages and len(part.shards) > token_store.MAX_OPEN_SHARDS:
        return _shuffle_by_shards([task.count_rows_before(row) for row in task.records.shard_offsets], seed)
    return _shuffle_positions(len(task), seed)


def _shuffle_positions(size: int, seed: int) -> grain.MapDataset[int]:
    """Returns an infinite dataset with one permutation of `range(size)` for each epoch."""
    positions = grain.MapDataset.range(size)
    if size > _MAX_ARGSORT_ROWS:
        return positions.shuffle(seed).repeat()

    @functools.lru_cache(2)
    def compute_permutation(epoch: int) -> list[int]:
        keys = compute_shuffle_keys(np.arange(epoch * size, (epoch + 1) * size), seed)
        return np.argsort(keys).tolist()

    return positions.repeat().map_with_index(lambda index, position: compute_permutation(index // size)[position])


def _shuffle_by_shards(shard_offsets: list[int], seed: int) -> grain.MapDataset[int]:
    """Each epoch shuffles the shards into groups that can be open at once, and then the rows within each group."""
    shard_count = len(shard_offsets) - 1
    size = shard_offsets[-1]
    group_count = math.ceil(shard_count / token_store.MAX_OPEN_SHARDS)
    shard_order = _shuffle_positions(shard_count, seed)

    @functools.lru_cache(2)
    def plan_epoch(epoch: int) -> tuple[list[int], list[int], list[int]]:
        """Returns the shuffled shards, and the offsets in the epoch at which each shard and each group starts."""
        shards = list(shard_order[epoch * shard_count : (epoch + 1) * shard_count])
        sizes = [shard_offsets[shard + 1] - shard_offsets[shard] for shard in shards]
        shard_starts = list(itertools.accumulate(sizes, initial=0))
        group_starts = [shard_starts[shard_count * group // group_count] for group in range(group_count + 1)]
        return shards, shard_starts, group_starts

    @functools.lru_cache(2)
    def shuffle_group(first_index: int, row_count: int) -> grain.MapDataset[int]:
        (group_seed,) = _derive_seeds([first_index], seed)
        return _shuffle_positions(row_count, group_seed)

    def get_position(index: int, offset: int) -> int:
        shards, shard_starts, group_starts = plan_epoch(index // size)
        group = bisect.bisect_right(group_starts, offset) - 1
        group_start = group_starts[group]
        permutation = shuffle_group(index - offset + group_start, group_starts[group + 1] - group_start)
        shuffled_offset = group_start + permutation[offset - group_start]
        rank = bisect.bisect_right(shard_starts, shuffled_offset) - 1
        return shard_offsets[shards[rank]] + shuffled_offset - shard_starts[rank]

    return grain.MapDataset.range(size).repeat().map_with_index(get_position)
