"""Decodes labelled examples, and scores the summaries against their raw references."""

import dataclasses
import functools
import logging
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from etils import epath

from forumsum.conversations.types import Conversation
from forumsum.decoding.generator import Generator, ProgressCallback
from forumsum.evaluation.report import RESERVED_KEYS
from forumsum.evaluation.result_file import StoredEvaluation
from forumsum.evaluation.tasks import EvaluationTask
from forumsum.inference.long_inputs import GeneratedSummary, LongInputSplitter, generate_summaries
from forumsum.metrics.functions import MetricFn, compute_metrics
from forumsum.metrics.rouge import MultiReference, Scores, score_conversations
from forumsum.metrics.rouge_pairs import MEASURES
from forumsum.metrics.speakers import SpeakerMetrics
from forumsum.storage.json_files import write_jsonl
from forumsum.tokenization.model_bundle import Model
from forumsum.tokenization.preprocessor import Example

log = logging.getLogger(__name__)

_ComputeScores = Callable[[], Sequence[float]]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Summaries in the order of their examples, with their metrics.

    Attributes:
        scores: ROUGE.
        details: The other built-in results by key.
        custom_metrics: The results of the caller's and the tasks' metric functions.
        seen: The indices of the examples that are known to be in the training data too.
    """

    ids: list[str] = dataclasses.field(repr=False)
    examples: list[Example] = dataclasses.field(repr=False)
    summaries: list[str] = dataclasses.field(repr=False)
    scores: Scores
    details: dict[str, Any]
    custom_metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    seen: Sequence[int] = dataclasses.field(default=(), repr=False)

    @property
    def conversations(self) -> list[Conversation]:
        return [example.conversation for example in self.examples]

    @property
    def prediction_rows(self) -> list[dict[str, str]]:
        return [{"id": id, "summary": text} for id, text in zip(self.ids, self.summaries, strict=True)]

    def as_dict(self) -> dict[str, Any]:
        return self.scores.as_dict() | self.details | self.custom_metrics

    def to_stored(self, **metadata: Any) -> StoredEvaluation:
        return StoredEvaluation(self.conversations, self.summaries, self.as_dict() | metadata, list(self.seen))

    def write_predictions(self, path: epath.Path) -> None:
        write_jsonl(path, self.prediction_rows)


def _get_predictions_by_id(task: EvaluationTask, predictions: Sequence[str]) -> dict[str, str]:
    return {example.conversation.id: text for example, text in zip(task.examples, predictions, strict=True)}


def _postprocess(task: EvaluationTask, predictions: list[str]) -> tuple[list[Example], list[str]]:
    """Returns the examples and predictions as ROUGE sees them: after the `postprocess_fn` of a T5X task."""
    outputs = {}
    if task.pretokenized:
        predictions_by_id = _get_predictions_by_id(task, predictions)
        outputs = task.pretokenized.postprocess(task.split, predictions_by_id, *task.text.lengths)
    if not outputs:
        return list(task.examples), predictions
    examples = []
    for example in task.examples:
        references = outputs[example.conversation.id].references or example.conversation.summaries
        conversation = msgspec.structs.replace(example.conversation, summaries=references)
        examples.append(msgspec.structs.replace(example, conversation=conversation))
    return examples, [outputs[example.conversation.id].prediction for example in examples]


def _compute_target_scores(generator: Generator, task: EvaluationTask) -> list[float]:
    """As in SeqIO, these are of the targets as the task tokenizes and truncates them."""
    inputs = [example.inputs for example in task.examples]
    targets = [example.targets or [generator.config.eos_id] for example in task.examples]
    return generator.compute_log_likelihood_across_hosts(inputs, targets)


def _run_metric_fns(
    metric_fns: Sequence[MetricFn], examples: Sequence[Example], summaries: list[str], compute_scores: _ComputeScores
) -> dict[str, float]:
    conversations = [example.conversation for example in examples]
    return compute_metrics(
        metric_fns,
        targets=[conversation.summaries[0] for conversation in conversations],
        predictions=summaries,
        conversations=conversations,
        compute_scores=compute_scores,
    )


def _run_task_metric_fns(task: EvaluationTask, predictions: list[str], scores: _ComputeScores) -> dict[str, float]:
    if task.pretokenized:
        predictions_by_id = _get_predictions_by_id(task, predictions)
        return task.pretokenized.compute_metrics(task.split, predictions_by_id, *task.text.lengths, scores)
    return _run_metric_fns(task.metric_fns, task.examples, predictions, scores)


@functools.cache
def _rename_reserved_key(key: str) -> str:
    """Keeps a caller's metric from replacing a built-in result. It warns once for each key."""
    if key not in RESERVED_KEYS:
        return key
    log.warning("metric_fns: %s is a built-in key, so this metric is reported as metric_fns/%s.", key, key)
    return f"metric_fns/{key}"


def _compute_details(
    examples: Sequence[Example], summaries: Sequence[str], generated: Sequence[GeneratedSummary]
) -> dict[str, Any]:
    conversations = [example.conversation for example in examples]
    references = [conversation.summaries[0] for conversation in conversations]
    chunked_count = sum(result.is_chunked for result in generated)
    return {
        "summary_words": statistics.fmean(len(summary.split()) for summary in summaries),
        "reference_words": statistics.fmean(len(reference.split()) for reference in references),
        "hit_max_length": sum(result.hit_max_length for result in generated),
        "inputs_cut": sum(example.inputs_cut > 0 for example in examples) - chunked_count,
        "inputs_in_parts": chunked_count,
        **SpeakerMetrics(conversations).compute_metrics(summaries),
    }


def _generate(
    model: Model, generator: Generator, tasks: Sequence[EvaluationTask], progress: ProgressCallback
) -> list[GeneratedSummary]:
    examples: list[Example] = []
    inputs = []
    for task in tasks:
        splitter = LongInputSplitter(model, task.text, generator.options)
        examples += task.examples
        inputs += [splitter.split_example(example) for example in task.examples]
    return generate_summaries(model, examples, inputs, generator.generate_across_hosts, progress)


def decode_and_score(
    model: Model,
    generator: Generator,
    tasks: Sequence[EvaluationTask],
    progress: ProgressCallback,
    multi_reference: MultiReference,
    metric_fns: Sequence[MetricFn] = (),
) -> Evaluation:
    """Decodes the tasks' examples together, and scores them. All hosts call it, and get the same result.

    Args:
        model: Supplies the tokenizer. The weights are the generator's.
        generator: Decodes, and computes the scores of metric functions that take them.
        tasks: With several, each also gets its own ROUGE, and its ids and keys start with "TASK/".
        progress: Gets the number of examples that have just been decoded.
        multi_reference: How ROUGE combines several references.
        metric_fns: Run on all examples, under their own keys. A task's own get the keys "task_metrics/KEY".

    Raises:
        UserError: If a metric function does not follow its contract.
    """
    generated = _generate(model, generator, tasks, progress)
    ids: list[str] = []
    examples: list[Example] = []
    summaries: list[str] = []
    task_rouge: dict[str, Any] = {}
    task_metrics: dict[str, float] = {}
    score_fns = [functools.cache(functools.partial(_compute_target_scores, generator, task)) for task in tasks]
    for task, compute_scores in zip(tasks, score_fns, strict=True):
        prefix = f"{task.task}/" if len(tasks) > 1 else ""
        predictions = [result.summary for result in generated[len(ids) : len(ids) + len(task.examples)]]
        task_examples, task_summaries = _postprocess(task, predictions)
        ids += [prefix + example.conversation.id for example in task.examples]
        examples += task_examples
        summaries += task_summaries
        if prefix:
            task_conversations = [example.conversation for example in task_examples]
            task_scores = score_conversations(task_summaries, task_conversations, multi_reference).as_dict()
            task_rouge |= {prefix + key: task_scores[key] for key in (*MEASURES, "count")}
        for key, value in _run_task_metric_fns(task, predictions, compute_scores).items():
            task_metrics[f"{prefix}task_metrics/{key}"] = value

    caller_metrics = _run_metric_fns(
        metric_fns, examples, summaries, lambda: [score for compute_scores in score_fns for score in compute_scores()]
    )
    return Evaluation(
        ids=ids,
        examples=examples,
        summaries=summaries,
        scores=score_conversations(summaries, [example.conversation for example in examples], multi_reference),
        details=_compute_details(examples, summaries, generated) | task_rouge,
        custom_metrics={_rename_reserved_key(key): value for key, value in caller_metrics.items()} | task_metrics,
    )
