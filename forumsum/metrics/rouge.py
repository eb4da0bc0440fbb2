"""ROUGE of a system's summaries: means, confidence intervals and the settings behind them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Float

from forumsum.conversations.types import Conversation
from forumsum.errors import UserError
from forumsum.metrics.bootstrap import RESAMPLES, bootstrap_intervals, get_thread_groups
from forumsum.metrics.rouge_pairs import MEASURES, score_pairs

# Raise this when a change to the rules for words, stems or sentences can move a score.
_RULES_VERSION = 1

MultiReference = Literal["max", "mean"]
"""How each measure combines an example's F1 scores against several references."""

MEASURE_LABELS = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "rougeLsum": "ROUGE-Lsum"}


def format_rouge(metrics: Mapping[str, Any]) -> str:
    """Formats the four means in `metrics` on one line."""
    return ", ".join(f"{label} {metrics[measure]:.2f}" for measure, label in MEASURE_LABELS.items())


@dataclasses.dataclass(frozen=True, repr=False)
class Scores:
    """Mean F1 over the examples, from 0 to 100.

    Attributes:
        count: The number of predictions.
        intervals: The 95% bootstrap interval (low, high) of each mean, by its name.
        multi_reference: How the scores against several references were combined.
        signature: The settings, to quote beside the scores.
        per_example: A row for each prediction, with the four measures in the order of the fields. Read-only.
    """

    rouge1: float
    rouge2: float
    rougeL: float
    rougeLsum: float
    count: int
    intervals: Mapping[str, tuple[float, float]]
    signature: str
    per_example: Float[np.ndarray, "count 4"] = dataclasses.field(compare=False)
    multi_reference: MultiReference = "max"

    def __repr__(self) -> str:
        means = ", ".join(f"{measure}={getattr(self, measure):.2f}" for measure in MEASURES)
        return f"Scores({means}, count={self.count})"

    def as_dict(self) -> dict[str, Any]:
        """Returns all fields but `per_example`, in JSON's types."""
        return {
            **{measure: getattr(self, measure) for measure in MEASURES},
            "count": self.count,
            "intervals": {measure: list(interval) for measure, interval in self.intervals.items()},
            "signature": self.signature,
            "multi_reference": self.multi_reference,
        }


def get_multi_reference(metrics: Mapping[str, Any]) -> MultiReference:
    """Returns the setting of a stored `Scores.as_dict()`. Version 0.3.0 stored none, and always took the maximum."""
    return metrics.get("multi_reference", "max")


def has_multiple_references(conversations: Iterable[Conversation]) -> bool:
    return any(len(conversation.summaries) > 1 for conversation in conversations)


def format_rouge_label(multi_reference: MultiReference, conversations: Iterable[Conversation]) -> str:
    """Returns "ROUGE", followed by `multi_reference` if that affects the scores of `conversations`."""
    return f"ROUGE ({multi_reference} over references)" if has_multiple_references(conversations) else "ROUGE"


def rouge(
    predictions: Sequence[str],
    references: Sequence[str | Sequence[str]],
    *,
    groups: Sequence[str] | None = None,
    multi_reference: MultiReference = "max",
    stem: bool = True,
    seed: int = 0,
) -> Scores:
    """Scores each prediction against its references with ROUGE-1, ROUGE-2, ROUGE-L and ROUGE-Lsum.

    Args:
        predictions: The summaries to score. An empty one scores 0.
        references: For each prediction a text, or several.
        groups: A name for each prediction, such as its thread. The intervals then resample whole groups.
        multi_reference: Whether each measure takes the maximum or the mean F1 over an example's references.
        stem: Whether to compare words by their Porter stems.
        seed: Decides the resamples, and so the intervals; the means do not depend on it.

    Returns:
        The means, their 95% confidence intervals, and each example's scores.

    Raises:
        UserError: If the lists are empty or differ in length, or an entry is not text.
    """
    predictions = _parse_list("predictions", predictions)
    references = _parse_list("references", references, len(predictions))
    groups = None if groups is None else _parse_list("groups", groups, len(predictions))
    if not predictions:
        raise UserError("There is nothing to score: give at least one prediction and its reference.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UserError(f"seed is {seed!r}; give an integer, 0 or more.")
    if multi_reference not in get_args(MultiReference):
        raise UserError(f"multi_reference is {multi_reference!r}; give 'max' or 'mean'.")
    for index, prediction in enumerate(predictions):
        if not isinstance(prediction, str):
            raise UserError(f"predictions[{index}] is {prediction!r:.60}; give a string, or '' for no summary.")
    reference_sets = [_parse_references(index, entry) for index, entry in enumerate(references)]

    counts = np.fromiter(map(len, reference_sets), int)
    examples = zip(predictions, reference_sets, strict=True)
    per_pair = score_pairs(((prediction, text) for prediction, texts in examples for text in texts), stem=stem)
    offsets = np.cumsum(counts) - counts
    if multi_reference == "max":
        per_example = 100 * np.maximum.reduceat(per_pair, offsets)
    else:
        per_example = 100 * np.add.reduceat(per_pair, offsets) / counts[:, None]
    per_example.flags.writeable = False
    intervals = bootstrap_intervals(per_example, groups=groups, seed=seed).clip(0, 100).tolist()
    reference_counts = counts.min() if counts.min() == counts.max() else f"{counts.min()}-{counts.max()}"
    return Scores(
        **dict(zip(MEASURES, per_example.mean(axis=0).tolist(), strict=True)),
        count=len(predictions),
        intervals={measure: (low, high) for measure, (low, high) in zip(MEASURES, intervals, strict=True)},
        signature=(
            f"forumsum-rouge:{_RULES_VERSION}|stem:{'porter' if stem else 'no'}|refs:{reference_counts}"
            f"|multi-reference:{multi_reference}"
            f"|bootstrap:{RESAMPLES}|by:{'example' if groups is None else 'group'}|seed:{seed}"
        ),
        per_example=per_example,
        multi_reference=multi_reference,
    )


def score_conversations(
    summaries: Sequence[str], conversations: Sequence[Conversation], multi_reference: MultiReference
) -> Scores:
    """Returns ROUGE against the conversations' own references, with intervals by thread where examples share one."""
    references = [conversation.summaries for conversation in conversations]
    return rouge(summaries, references, groups=get_thread_groups(conversations), multi_reference=multi_reference)


def _is_list_like(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _parse_list(name: str, values: Iterable[Any], length: int | None = None) -> list[Any]:
    if not _is_list_like(values) or isinstance(values, set | frozenset):
        raise UserError(f"{name} is a {type(values).__name__}; give a list with an entry for each example.")
    values = list(values)
    if length is not None and len(values) != length:
        raise UserError(
            f"predictions has length {length} and {name} has length {len(values)}; give one entry for each prediction."
        )
    return values


def _parse_references(index: int, entry: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(entry, str):
        return (entry,)
    texts = tuple(entry) if _is_list_like(entry) else ()
    if not texts or not all(isinstance(text, str) for text in texts):
        raise UserError(f"references[{index}] is {entry!r:.60}; give a string, or a list of at least one string.")
    return texts
