"""What version 0.3.0 stored opens, gives the same summaries and resumes. Never regenerate the fixtures to pass."""

import json
import shutil
from pathlib import Path

import pytest
from commands import get_error_message, read_rows, run_eval_json, run_successfully
from safetensors.numpy import load_file, save_file

from forumsum import Summarizer

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "fixtures" / "format_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
RESUME_COMMAND = (*EXPECTED["train_command"], "--gin.DROPOUT_RATE=0.0", "--out=run")
STUDY_COMMAND = ("study", "--gin_file=study.gin")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "format_1"))


def change_last_embedding_row():
    weights = load_file("model/model.safetensors")
    max(weights.values(), key=len)[-1] += 1
    save_file(weights, "model/model.safetensors", {"format": "pt"})


def list_study_statuses(*flags):
    output = run_successfully(*STUDY_COMMAND, *flags, "--dry-run").out
    return [line.split()[1] for line in output.splitlines()]


def read_study_results():
    return {path.name: path.read_bytes() for path in Path("study/results").iterdir()}


@pytest.mark.parametrize("model", ["run", "export"])
def test_model_keeps_text_settings_and_summaries(model):
    text = Summarizer.load(model).text
    assert (text.prefix, text.view, text.input_length) == ("summarize ", "narrated", 48)
    output = run_successfully("summarize", f"--model={model}", "--json", "data/test.jsonl").out
    assert [json.loads(line)["summary"] for line in output.splitlines()] == EXPECTED[model]


def test_new_export_of_run_gives_same_summaries():
    run_successfully("export", "run", "new_export")
    dialogues = [row["dialogue"] for row in read_rows("data/test.jsonl")]
    assert Summarizer.load("new_export").summarize(dialogues) == EXPECTED["export"]


def test_evaluation_is_reproduced():
    expected = json.loads(Path("evaluation/scores.json").read_text())
    actual = run_eval_json("--model=run", "--data=data", "--out=new_evaluation")
    assert read_rows("new_evaluation/predictions.jsonl") == read_rows("evaluation/predictions.jsonl")
    for key in ("rouge1", "rouge2", "rougeL", "count", "step"):
        assert actual[key] == pytest.approx(expected[key])


@pytest.mark.parametrize("model", ["run", "export"])
def test_overlap_is_unknown_with_exact_matches_as_lower_bound(model):
    figures = run_eval_json(f"--model={model}", "--data=data")
    assert (figures["seen_in_training"], figures["seen_in_training_at_least"]) == (None, 1)


@pytest.mark.parametrize("directory", ["run", "evaluation"])
def test_report_shows_stored_summaries(directory):
    run_successfully("report", directory)
    assert EXPECTED["run"][0] in Path(directory, "report/index.html").read_text()


def test_run_resumes_with_original_validation_split():
    assert "Resuming after step 40" in run_successfully(*RESUME_COMMAND).err
    losses = [row["loss"] for row in read_rows("run/metrics.jsonl")]
    assert losses == pytest.approx(EXPECTED["resumed_losses"], rel=1e-4)
    assert read_rows("run/validation/predictions-44.jsonl") == EXPECTED["resumed_validation"]
    # Early stopping compares the new validations with the stored ones by this key.
    stored = read_rows("run/validation/metrics.jsonl")[0]
    assert stored["mean_rouge"] == pytest.approx((stored["rouge1"] + stored["rouge2"] + stored["rougeL"]) / 3)

    # The first resume rewrote run.json, with the same split and the fingerprint of all starting weights.
    assert "complete at step 44" in run_successfully(*RESUME_COMMAND).err
    change_last_embedding_row()
    assert "initial weights" in get_error_message(*RESUME_COMMAND)


def test_study_runs_no_cell_again():
    stored_results = read_study_results()
    for _ in range(2):
        assert list_study_statuses("--out=study") == ["done"] * 5
        assert "Running" not in run_successfully(*STUDY_COMMAND, "--out=study").err
    assert read_study_results() == stored_results
    assert Path("study/report/index.html").exists()

    change_last_embedding_row()
    assert list_study_statuses("--out=study") == ["missing"] * 5


def test_new_study_reuses_cells():
    flags = ("--out=new_study", "--reuse=study", "--gin.Decoding.no_repeat_ngram=0")  # The default of 0.3.0.
    assert list_study_statuses(*flags)[1:] == ["done"] * 4


def test_zero_shot_cell_is_reproduced():
    """A zero-shot cell decodes with the defaults, so a stored one is valid only while those give the same text."""
    cell = json.loads(Path("study/study.json").read_text())["cells"][0]
    path = Path(f"study/results/{cell['key']}.json")
    expected = json.loads(path.read_text())["scored"]["summaries"]
    path.unlink()
    run_successfully(*STUDY_COMMAND, "--out=study", "--cell=0")
    assert json.loads(path.read_text())["scored"]["summaries"] == expected
