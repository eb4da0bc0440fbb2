"""Loads the examples of a split that a model is scored on."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from forumsum.checkpoints.loading import LoadedModel
from forumsum.data.hashing import compute_shuffle_keys
from forumsum.data.source import PretokenizedTask, Source
from forumsum.decoding.config import Decoding
from forumsum.errors import UserError
from forumsum.inference.long_inputs import LongInputSplitter
from forumsum.metrics.functions import MetricFn
from forumsum.pipeline.dataset import Dataset
from forumsum.tokenization.model_bundle import Model
from forumsum.tokenization.preprocessor import Example, Text

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class EvaluationTask:
    """One task's examples to score.

    Attributes:
        pretokenized: Set for a T5X task, which postprocesses and runs its metric functions by itself.
        metric_fns: Those of `register_task`.
    """

    task: str
    split: str
    examples: Sequence[Example]
    text: Text
    pretokenized: PretokenizedTask | None = None
    metric_fns: Sequence[MetricFn] = ()

    def report_long_inputs(self, name: str, model: Model, decoding: Decoding) -> None:
        splitter = LongInputSplitter(model, self.text, decoding)
        splitter.report_long_inputs(name, [example.inputs_cut for example in self.examples])


def _load_task(
    loaded: LoadedModel, dataset: Dataset, source: Source, split: str, text: Text, max_count: int | None
) -> EvaluationTask:
    examples = list(dataset.iterate_examples(source, split, loaded.model, text, loaded.text))
    labelled_rows = np.flatnonzero([bool(example.conversation.summaries) for example in examples])
    if not len(labelled_rows):
        raise UserError(f"{source.name} has no reference summaries to score against. Use `forumsum summarize`.")
    unlabelled_count = len(examples) - len(labelled_rows)
    if unlabelled_count:
        log.warning("%s: %d conversations have no summary and are not scored.", source.name, unlabelled_count)
    shuffled_rows = labelled_rows[np.argsort(compute_shuffle_keys(labelled_rows, 0))]
    selected = [examples[row] for row in np.sort(shuffled_rows[:max_count])]
    resolved_text = dataset.resolve_text(source, loaded.model, text, loaded.text)
    return EvaluationTask(source.name, split, selected, resolved_text, source.pretokenized, source.metric_fns)


def load_evaluation_tasks(
    loaded: LoadedModel, dataset: Dataset, split: str, text: Text, decoding: Decoding, examples: int | None = None
) -> list[EvaluationTask]:
    """Returns each task's examples that have a summary. A subset of size `examples` is the one that a run validates on.

    Raises:
        UserError: If a task has no reference summaries.
    """
    tasks = [_load_task(loaded, dataset, source, split, text, examples) for source in dataset.get_sources(split)]
    for task in tasks:
        task.report_long_inputs(task.task, loaded.model, decoding)
    return tasks
