"""A model's training history and scores, for its model card. Exports contain them, so they hold no local path."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from etils import epath

from forumsum.checkpoints.training_data_hashes import format_overlap

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrainedTask:
    """A task that a run trained on. `licence` is empty if the task states none."""

    name: str
    examples: int | None = None
    licence: str = ""


@dataclasses.dataclass(frozen=True)
class Stage:
    """One run: its initial model and its training data. `objective` is None for fine-tuning."""

    model: str
    data: tuple[TrainedTask, ...]
    objective: str | None = None


@dataclasses.dataclass(frozen=True)
class Score:
    """ROUGE-1, ROUGE-2 and ROUGE-L on one data set.

    Attributes:
        note: The caveats that apply, such as train/test overlap.
        weights_fingerprint: Of the weights that were scored. None for a run's own validation.
    """

    data: str
    count: int
    rouge: tuple[float, float, float]
    note: str = ""
    weights_fingerprint: str | None = None


def get_public_name(name: str) -> str:
    """Returns the last component of a path, and the name of a hub model or a task unchanged."""
    is_path = name.startswith(("/", "~", ".", "gs://")) or name.count("/") > 1 or os.path.exists(name)
    return os.path.basename(os.path.abspath(name)) if is_path else name


def build_score(data_name: str, metrics: Mapping[str, Any], notes: Sequence[str]) -> Score:
    """Converts the metrics of a validation or an evaluation to a `Score`."""
    if "|refs:1|" not in metrics["signature"]:
        notes = [f"{metrics.get('multi_reference', 'max')} over references", *notes]
    rouge = (metrics["rouge1"], metrics["rouge2"], metrics["rougeL"])
    return Score(data_name, metrics["count"], rouge, "; ".join(notes), metrics.get("weights_fingerprint"))


def _get_evaluation_notes(metrics: Mapping[str, Any], decoding: Mapping[str, Any]) -> list[str]:
    notes = []
    overlap = format_overlap(metrics)
    if overlap != "0":
        notes.append(f"train/test overlap: {overlap}")
    overrides = [
        f"{name}={value}" for name, value in metrics["decoding"].items() if decoding.get(name) not in (None, value)
    ]
    if overrides:
        notes.append(f"decoded with {', '.join(overrides)}")
    return notes


def read_evaluation_scores(run_root: epath.Path, step: int, decoding: Mapping[str, Any]) -> list[Score]:
    """Reads each RUN/*/scores.json that `forumsum eval` wrote, for any model: see `select_scores`.

    Args:
        run_root: The run directory.
        step: The checkpoint's step. An evaluation of it that has no weights fingerprint is omitted with a warning.
        decoding: The checkpoint's decoding settings. An evaluation with other values gets a note.
    """
    scores = []
    for path in sorted(run_root.glob("*/scores.json"), key=str):
        try:
            metrics = msgspec.json.decode(path.read_bytes(), type=dict)
        except (ValueError, msgspec.MsgspecError):  # Another program's file.
            continue
        if "weights_fingerprint" in metrics:
            data_name = f"{get_public_name(metrics['data'])} {metrics['split'] or ''}"
            scores.append(build_score(data_name, metrics, _get_evaluation_notes(metrics, decoding)))
        elif "baselines" in metrics and metrics.get("step") == step:
            log.warning("%s has no weights fingerprint, so the model card omits it. Run `forumsum eval` again.", path)
    return scores


def select_scores(scores: Iterable[Score], weights_fingerprint: str) -> tuple[Score, ...]:
    """Drops the scores of other weights, and records `weights_fingerprint` in the rest."""
    return tuple(
        dataclasses.replace(score, weights_fingerprint=weights_fingerprint)
        for score in scores
        if score.weights_fingerprint in (None, weights_fingerprint)
    )
