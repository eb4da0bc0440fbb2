"""The dictionary that `evaluate` returns and `eval --json` prints, and its text form."""

from typing import Any

from forumsum.checkpoints.training_data_hashes import format_overlap
from forumsum.metrics.rouge import format_rouge
from forumsum.metrics.rouge_pairs import MEASURES

RESERVED_KEYS = frozenset(
    [
        *MEASURES,
        *("count", "intervals", "signature", "multi_reference", "baselines"),
        *("summary_words", "reference_words", "hit_max_length", "inputs_cut", "inputs_in_parts"),
        *("speaker_precision", "speaker_recall", "names_not_in_thread"),
        *("seen_in_training", "seen_in_training_at_least", "chose_checkpoint", "unseen"),
        *("model", "data", "split", "step", "decoding", "weights_fingerprint"),
        *("loss", "tokens", "mean_rouge", "task"),  # Training adds these to its validation metrics.
    ]
)
"""The keys of built-in results. Any other key is a metric function's, or a task's in a mixture."""


def _format_percentage(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}%"


class EvaluationReport(dict[str, Any]):
    """An ordinary dictionary, which a notebook shows as a readable summary."""

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self["data"], self["split"]]))

    def format_details(self) -> list[str]:
        """Returns a line for each result other than ROUGE."""
        count = self["count"]
        lines = [
            f"Length: {self['summary_words']:.1f} words, against {self['reference_words']:.1f} in the references.",
            f"Truncated at max_length: {self['hit_max_length']} of {count} summaries.",
        ]
        if self["inputs_cut"] or self["inputs_in_parts"]:
            lines.append(
                f"Past the input length: {self['inputs_in_parts']} read in parts, {self['inputs_cut']} truncated."
            )
        precision = _format_percentage(self["speaker_precision"])
        recall = _format_percentage(self["speaker_recall"])
        lines += [
            f"Speakers named, against the references: precision {precision}, recall {recall}.",
            f"With a name that is not in the thread: {self['names_not_in_thread']} of {count} summaries.",
            f"Train/test overlap: {format_overlap(self)} of {count} conversations.",
        ]
        for key, value in self.items():
            if key not in RESERVED_KEYS:
                lines.append(f"{key}: {value:.6g}" if isinstance(value, float) else f"{key}: {value}")
        return lines

    def __repr__(self) -> str:
        try:
            lines = [f"{self['model']} on {self.title}: {format_rouge(self)}"]
            lines += [f"Baseline {name}: {format_rouge(scores)}" for name, scores in self["baselines"].items()]
            return "\n".join(lines + self.format_details())
        except KeyError:  # The caller removed a key.
            return super().__repr__()
