"""A run that version 0.1.0 stored. It learnt to answer "Ana agrees." in 60 steps."""

import shutil
from pathlib import Path

import pytest
from commands import (
    QUICK,
    get_error_message,
    list_logged_steps,
    read_rows,
    run_eval_json,
    run_successfully,
    write_chats,
)
from tiny import write_tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _copy_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).with_name("fixtures") / "run_format_1", "run")
    write_chats("chats/train.jsonl", range(8))
    write_chats("chats/validation.jsonl", range(8, 10))


def test_format_1_is_evaluated_with_its_own_settings():
    result = run_eval_json("--model=run", "--data=chats", "--split=train")
    assert (result["rouge2"], result["step"], result["seen_in_training_at_least"]) == (100, 60, 8)
    assert (result["decoding"]["alpha"], result["decoding"]["max_length"]) == (0.8, 8)


def test_format_1_resumes():
    write_tiny_model("model", "bart", hidden_size=16, ffn_size=16, heads=2, head_size=8, max_positions=64)
    err = run_successfully("train", "--model=model", "--data=chats", "--out=run", *QUICK, "--gin.TRAIN_STEPS=61").err
    assert "Resuming after step 60." in err and list_logged_steps("run") == list(range(1, 62))
    first, *_, last = (row["loss"] for row in read_rows("run/metrics.jsonl"))
    assert last < first / 3


def test_format_1_export_has_recorded_history():
    run_successfully("export", "run", "out")
    assert "| 1 | chats | not on record | summaries | not on record |" in Path("out/README.md").read_text()


def test_newer_format_is_refused():
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace('"format": 1', '"format": 99'))
    assert "Upgrade forumsum" in get_error_message("eval", "--model=run", "--data=chats")
