"""Reads one split of a SeqIO task, and raises a UserError if its dataset repeats indefinitely.

`Dataset.cardinality` reports `repeat()`, but not a `while True` generator, nor `repeat()` before `filter` or `unbatch`.
Those are detected while reading, both at the source (before random preprocessors) and in the task's output.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from forumsum.data.seqio.frameworks import seqio, tf
from forumsum.errors import UserError

_TRACKED_COUNT = 1000
# A finite dataset may be upsampled, or be small and consist of duplicates.
_MAX_PASSES = 10
_MIN_EXAMPLE_COUNT = 10_000


class _RepetitionDetector:
    """Counts the occurrences of a dataset's first `_TRACKED_COUNT` distinct examples, in constant memory."""

    def __init__(self) -> None:
        self._occurrences: dict[int, int] = {}
        self._example_count = 0
        self._exceeded_count = 0

    def add_example(self, values: Iterable[Any]) -> None:
        """`values` are the example's tensors or arrays."""
        arrays = (np.asarray(value) for value in values)
        key = hash(tuple(tuple(array.flat) if array.dtype == object else array.tobytes() for array in arrays))
        self._example_count += 1
        if key in self._occurrences or len(self._occurrences) < _TRACKED_COUNT:
            self._occurrences[key] = self._occurrences.get(key, 0) + 1
            self._exceeded_count += self._occurrences[key] == _MAX_PASSES + 1

    def is_repeating(self) -> bool:
        return self._example_count >= _MIN_EXAMPLE_COUNT and self._exceeded_count == len(self._occurrences)


def _monitor_source(source: Any, detector: _RepetitionDetector) -> Any:
    """Returns a source with the examples of `source`, which also passes each one to `detector`."""

    def add_example(*values: Any) -> bool:
        detector.add_example(values)
        return True

    @tf.autograph.experimental.do_not_convert
    def monitor_example(*components: Any) -> Any:
        tensors = tf.nest.flatten(components, expand_composites=True)
        with tf.control_dependencies([tf.numpy_function(add_example, tensors, tf.bool)]):
            return components[0] if len(components) == 1 else components

    def build_dataset(split: str, shuffle_files: bool, seed: int | None = None) -> Any:
        return source.get_dataset(split=split, shuffle=shuffle_files, seed=seed, shard_info=None).map(monitor_example)

    return seqio.FunctionDataSource(build_dataset, source.splits)


def read_finite_dataset(
    task: Any, split: str, lengths: Mapping[str, int] | None, seed: int
) -> tuple[Any, Iterator[Any]]:
    """Returns the unshuffled `tf.data.Dataset` of `split`, and an iterator over its examples.

    Raises:
        UserError: The dataset is infinite. If its cardinality is unknown, the iterator raises this.
    """
    source_detector = _RepetitionDetector()
    output_detector = _RepetitionDetector()
    # `Task.replace` would drop a subclass's methods. TFDS splits and files are finite.
    if type(task) is seqio.Task and not isinstance(task.source, seqio.TfdsDataSource | seqio.FileDataSource):
        task = task.replace(source=_monitor_source(task.source, source_detector))
    dataset = task.get_dataset(lengths, split, shuffle=False, seed=seed, num_epochs=1, try_in_mem_cache=False)
    remedy = "Remove repeat() or the `while True` loop from its source and preprocessors, and set EPOCHS instead."
    cardinality = int(dataset.cardinality())
    if cardinality == tf.data.INFINITE_CARDINALITY:
        raise UserError(f"The {split} split of the task {task.name} repeats indefinitely. {remedy}")
    examples = iter(dataset)

    def check_examples() -> Iterator[Any]:
        for example in examples:
            output_detector.add_example(example[name] for name in ("inputs", "targets"))
            if source_detector.is_repeating() or output_detector.is_repeating():
                raise UserError(
                    f"The {split} split of the task {task.name} repeats its examples more than {_MAX_PASSES} times, "
                    f"and may be infinite. {remedy}"
                )
            yield example

    return dataset, check_examples() if cardinality == tf.data.UNKNOWN_CARDINALITY else examples
