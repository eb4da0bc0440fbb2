"""Reads the logs that training writes into a run directory. Other packages read them through these functions."""

from typing import Any

from etils import epath

from forumsum.checkpoints.run_directory import RunDirectory
from forumsum.storage.json_files import read_jsonl

Rows = list[dict[str, Any]]


def get_zero_shot_path(run_directory: RunDirectory) -> epath.Path:
    return run_directory.root / "zero_shot.jsonl"


def get_predictions_path(run_directory: RunDirectory, step: int) -> epath.Path:
    return run_directory.validation / f"predictions-{step}.jsonl"


def get_conversations_path(run_directory: RunDirectory) -> epath.Path:
    """The validation conversations with their references, which let a report do without the token store."""
    return run_directory.validation / "conversations.jsonl"


def read_training_metrics(run_directory: RunDirectory) -> Rows:
    """Returns one row per step."""
    return read_jsonl(run_directory.metrics)


def read_validation_metrics(run_directory: RunDirectory) -> Rows:
    """Returns one row per validated step."""
    return read_jsonl(run_directory.validation_metrics)


def read_zero_shot_metrics(run_directory: RunDirectory) -> Rows:
    """Returns one row per validated step and zero-shot task."""
    return read_jsonl(get_zero_shot_path(run_directory))


def read_predictions(run_directory: RunDirectory, step: int) -> Rows:
    """Returns the `id` and the `summary` of each validation example at `step`."""
    return read_jsonl(get_predictions_path(run_directory, step))
