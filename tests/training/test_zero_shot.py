import pytest
from commands import read_rows, read_weight_bytes, run_eval_json, run_successfully, write_chats

pytestmark = pytest.mark.slow


def test_zero_shot_matches_eval_and_does_not_affect_run(train_command, finished_run, tmp_path):
    other_data = write_chats(tmp_path / "other.jsonl", range(50, 54), summary="ok the a")
    run = tmp_path / "run"
    command = *train_command, "--out", run, f"--gin.Validation.zero_shot=['{other_data}']"
    run_successfully(*command)
    rows = read_rows(run / "zero_shot.jsonl")
    expected = run_eval_json("--model", run / "checkpoints/6", "--data", other_data)
    assert [(row["step"], row["count"]) for row in rows] == [(3, 4), (6, 4)]
    assert all(rows[1][name] == expected[name] for name in ("rouge1", "summary_words", "hit_max_length"))
    assert read_weight_bytes(run) == read_weight_bytes(finished_run)
    assert read_rows(run / "validation/metrics.jsonl") == read_rows(finished_run / "validation/metrics.jsonl")

    # As after a kill between the last save and its evaluation.
    (run / "zero_shot.jsonl").unlink()
    run_successfully(*command)
    assert read_rows(run / "zero_shot.jsonl") == rows[1:]
