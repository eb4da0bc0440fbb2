"""The hashes by which a run or an export recognizes its training data. They contain no text."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from forumsum.errors import UserError
from forumsum.pipeline.near_duplicates import TrainingRecord
from forumsum.storage.atomic import write_atomic

HASHES_FILE = "trained_on.npy"
SIGNATURES_FILE = "trained_on_signatures.npz"


def merge_records(records: Sequence[TrainingRecord]) -> TrainingRecord:
    return TrainingRecord(
        np.concatenate([record.hashes for record in records]),
        np.concatenate([record.signatures for record in records]),
        np.concatenate([record.truncated_signatures for record in records]),
        all(record.is_complete for record in records),
    )


def read_hashes(path: epath.Path) -> np.ndarray:
    """Reads an array of conversation hashes, which is empty if the file is missing."""
    if not path.exists():
        return np.empty(0, np.uint64)
    return np.load(io.BytesIO(path.read_bytes()))


def write_hashes(path: epath.Path, hashes: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, np.unique(hashes))
    write_atomic(path, buffer.getvalue())


def write_training_record(directory: epath.Path, record: TrainingRecord) -> None:
    write_hashes(directory / HASHES_FILE, record.hashes)
    buffer = io.BytesIO()
    np.savez(
        buffer,
        signatures=np.unique(record.signatures, axis=0),
        truncated_signatures=np.unique(record.truncated_signatures, axis=0),
        is_complete=record.is_complete,
    )
    write_atomic(directory / SIGNATURES_FILE, buffer.getvalue())


def read_training_record(directory: epath.Path) -> TrainingRecord:
    """Reads the record of a run or an export, which is incomplete if a file is missing.

    Raises:
        UserError: If a file is damaged.
    """
    hashes_path = directory / HASHES_FILE
    signatures_path = directory / SIGNATURES_FILE
    try:
        hashes = read_hashes(hashes_path)
        if not signatures_path.exists():
            return TrainingRecord(hashes)
        with np.load(io.BytesIO(signatures_path.read_bytes())) as arrays:
            is_complete = bool(arrays["is_complete"]) and hashes_path.exists()
            return TrainingRecord(hashes, arrays["signatures"], arrays["truncated_signatures"], is_complete)
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile):
        raise UserError(
            f"{hashes_path.name} or {SIGNATURES_FILE} in {directory} is damaged. Copy both again, or delete both to "
            "report the train/test overlap as unknown."
        ) from None


def is_overlap_known(figures: Mapping[str, Any]) -> bool:
    """Version 0.3.0 wrote no `seen_in_training_at_least`, and its `seen_in_training` omits near duplicates."""
    return figures.get("seen_in_training") is not None and "seen_in_training_at_least" in figures


def format_overlap(figures: Mapping[str, Any]) -> str:
    """Formats the train/test overlap of an evaluation as "3", "unknown" or "unknown (at least 3)"."""
    count = figures.get("seen_in_training_at_least", figures.get("seen_in_training"))
    if is_overlap_known(figures):
        return f"{count:,}"
    return f"unknown (at least {count:,})" if count else "unknown"
