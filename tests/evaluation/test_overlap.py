from pathlib import Path

import pytest
from commands import QUICK, run_eval_json, run_successfully, write_chats, write_rows
from etils import epath

from forumsum.checkpoints.training_data_hashes import SIGNATURES_FILE, format_overlap, read_training_record
from forumsum.errors import UserError

OLD_EXPORT = Path(__file__).parents[1] / "fixtures" / "format_1" / "export"


def train_one_step(directory, *flags):
    return run_successfully("train", *flags, "--out", directory, *QUICK, "--gin.TRAIN_STEPS=1")


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({"seen_in_training": 0, "seen_in_training_at_least": 0}, "0"),
        ({"seen_in_training": None, "seen_in_training_at_least": 0}, "unknown"),
        ({"seen_in_training": None, "seen_in_training_at_least": 3}, "unknown (at least 3)"),
        ({"seen_in_training": 0}, "unknown"),
        ({"seen_in_training": 3}, "unknown (at least 3)"),
        ({"seen_in_training": None}, "unknown"),
    ],
)
def test_format_overlap(metrics, expected):
    assert format_overlap(metrics) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("near_limit", "exact_limit", "expected"), [(20, 20, (True, 20)), (19, 20, (False, 20)), (19, 19, (False, 0))]
)
def test_large_corpus_has_unknown_overlap(near_limit, exact_limit, expected, tiny_bart, tmp_path, monkeypatch):
    monkeypatch.setattr("forumsum.training.resume.MAX_NEAR_DUPLICATE_ROWS", near_limit)
    monkeypatch.setattr("forumsum.training.resume.MAX_RECORDED_ROWS", exact_limit)
    flags = "--data", write_chats(tmp_path / "a.jsonl", range(20)), "--validation=none", "--objective=gap-sentences"
    train_one_step(tmp_path / "run", "--model", tiny_bart, *flags)
    record = read_training_record(epath.Path(tmp_path / "run"))
    assert (record.is_complete, len(record.hashes)) == expected


@pytest.mark.slow
def test_unknown_overlap_of_ancestor_is_inherited(chat_splits, tmp_path):
    train_one_step(tmp_path / "run", "--model", OLD_EXPORT, "--data", chat_splits, "--validation=none")
    record = read_training_record(epath.Path(tmp_path / "run"))
    assert (record.is_complete, len(record.hashes)) == (False, 36 + 20)


@pytest.mark.slow
def test_near_duplicate_in_validation_data_is_reported(tiny_bart, tmp_path):
    train = write_chats(tmp_path / "train.jsonl", range(20))
    validation = write_rows(tmp_path / "other.jsonl", [{"dialogue": "Cy: ask at 003\nDi: ok", "summary": "ok"}])
    result = train_one_step(tmp_path / "run", "--model", tiny_bart, "--data", train, "--validation", validation)
    assert "1 of the 1 validation conversations are exact or near duplicates" in result.err


def test_damaged_signatures_file_is_named(tmp_path):
    (tmp_path / SIGNATURES_FILE).write_bytes(b"PK\x03\x04 truncated")
    with pytest.raises(UserError, match=SIGNATURES_FILE):
        read_training_record(epath.Path(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("deleted_file", [None, "trained_on.npy", SIGNATURES_FILE])
def test_export_counts_near_duplicates_unless_hashes_are_missing(deleted_file, finished_run, tmp_path):
    dialogues = ["Cy: ask at 003\nDi: ok", "Ana: ask at 900\nBo: ok"]
    data = write_rows(tmp_path / "test.jsonl", ({"dialogue": text, "summary": "ok"} for text in dialogues))
    run_successfully("export", finished_run, tmp_path / "export")
    if deleted_file:
        (tmp_path / "export" / deleted_file).unlink()
    metrics = run_eval_json("--model", tmp_path / "export", "--data", data)
    assert metrics["seen_in_training"] == (None if deleted_file else 1)
