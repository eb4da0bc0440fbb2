import errno
import json
import os
from pathlib import Path

import jax
import pytest
from commands import (
    get_error_message,
    read_file_contents,
    read_rows,
    run,
    run_eval_json,
    run_successfully,
    write_chats,
    write_rows,
)

from forumsum.decoding.generator import Generator
from forumsum.decoding.scheduler import BatchScheduler

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def echo(monkeypatch):
    """Makes each Generator output its inputs."""
    monkeypatch.setattr(Generator, "__call__", lambda self, inputs, progress: list(inputs))


@pytest.mark.parametrize("device_count", [1, 2, 4])
def test_each_row_is_decoded_and_scored_once(fitted_run, chat_splits, monkeypatch, device_count):
    devices = jax.local_devices()[:device_count]
    decoded = []

    def create_scheduler(programs, plan, weights, inputs, requests):
        decoded.extend(map(tuple, inputs))
        return BatchScheduler(programs, plan, weights, inputs, requests)

    monkeypatch.setattr(jax, "local_devices", lambda: devices)
    monkeypatch.setattr("forumsum.decoding.generator.BatchScheduler", create_scheduler)
    report = run_eval_json("--model", fitted_run, "--data", chat_splits, "--batch-size=4", "--out=out")
    assert len(decoded) == len(set(decoded)) == 7
    assert read_rows("out/predictions.jsonl") == [{"id": f"c{n}", "summary": "Ana agrees."} for n in range(24, 31)]
    assert (report["count"], report["rouge2"], report["split"], report["seen_in_training"]) == (7, 100, "test", 0)
    with open("out/scores.json") as file:
        assert json.load(file) == report


def test_summaries_are_paired_with_their_references(fitted_run, echo):
    rows = [{"dialogue": f"Ana: {'ok ' * (n % 3)}{n}", "summary": f"Ana: {'ok ' * (n % 3)}{n}"} for n in range(7)]
    write_rows("a.jsonl", [*rows[:3], {"dialogue": "Bo: no summary", "summary": ""}, *rows[3:]])
    _, out, err = run_successfully("eval", "--model", fitted_run, "--data=a.jsonl", "--split=test")
    assert out.splitlines()[1].split() == ["a.jsonl", *["100.00"] * 4, "7"]
    assert "1 conversations have no summary" in err and "has no splits, so all of it is used" in err


def test_rouge_uses_untruncated_references(fitted_run):
    write_chats("a.jsonl", range(4), summary="Ana agrees. " + "ok " * 6)
    report = run_eval_json("--model", fitted_run, "--data=a.jsonl", "--gin.Text.target_length=6")
    assert report["rouge1"] == pytest.approx(100 * 2 * 2 / (2 + 8))


def test_warns_if_the_split_selected_the_checkpoint(finished_run, fitted_run, chat_splits, echo):
    def has_warning(model, split):
        return (
            "chose this checkpoint"
            in run_successfully("eval", "--model", model, "--data", chat_splits, "--split", split).err
        )

    assert has_warning(finished_run, "validation")
    assert not has_warning(finished_run, "test") and not has_warning(fitted_run, "validation")


def test_overlap_is_counted_or_unknown(fitted_run, tiny_bart, echo):
    write_rows("a.jsonl", [{"dialogue": f"ANA:  Ask at {n:03}\r\nBo: OK", "summary": "a"} for n in (1, 2, 50)])
    assert "Train/test overlap: 2 of 3" in run_successfully("eval", "--model", fitted_run, "--data=a.jsonl").out
    assert run_eval_json("--model", tiny_bart, "--data=a.jsonl")["seen_in_training"] is None


def test_gin_sets_model_data_and_decoding(finished_run, chat_splits, echo):
    report = run_eval_json(f"--gin_file={finished_run}/config.gin", "--gin.EVAL_OUTPUT_DIR=7", "--gin.Decoding.beams=2")
    assert (report["model"], report["decoding"]["beams"]) == (str(finished_run), 2)
    assert len(read_rows("7/predictions.jsonl")) == 7
    flags = f"--gin.CHECKPOINT_PATH={finished_run}", f"--gin.MIXTURE_OR_TASK_NAME={chat_splits}"
    assert run_eval_json("--gin_file=gin/runs/eval.gin", *flags)["decoding"]["max_length"] == 8


def test_invalid_input_is_refused(fitted_run, chat_splits):
    model = ("--model", fitted_run)
    data = ("--data", chat_splits)
    assert "Give --model" in get_error_message("eval", *data)
    assert "Give --data" in get_error_message("eval", *model, "--gin_file=gin/runs/eval.gin")
    assert "It has train, validation, test" in get_error_message("eval", *model, *data, "--split=dev")
    assert "beams cannot be 0" in get_error_message("eval", *model, *data, "--beams=0")
    assert "only 1024 positions" in get_error_message("eval", *model, *data, "--max-length=2000")
    assert "no reference summaries" in get_error_message(
        "eval", *model, "--data", write_rows("a.jsonl", [{"dialogue": "A: b"}])
    )


def test_table_has_baselines_and_speaker_metrics(fitted_run, chat_splits):
    lines = run_successfully("eval", "--model", fitted_run, "--data", chat_splits).out.splitlines()
    # "Ana: ask at 024 Bo: ok" shares one of its six words with "Ana agrees.", and its first turn one of four.
    assert lines[3].split()[:2] == ["lead-3", "25.00"] and lines[6].split()[:3] == ["longest", "turn", "33.33"]
    assert lines[5].split()[:3] == ["p,", "paired", "0.002"]
    assert "Speakers named, against the references: precision 100.0%, recall 100.0%." in lines


def test_subset_equals_the_validation_subset(fitted_run, train_command, chat_splits, echo):
    run_eval_json("--model", fitted_run, "--data", chat_splits, "--split=validation", "--examples=2", "--out=out")
    run_successfully(*train_command, "--out=run", "--gin.Validation.examples=2", "--gin.TRAIN_STEPS=1")
    assert read_rows("out/predictions.jsonl") == read_rows("run/validation/predictions-1.jsonl")


@pytest.mark.parametrize("name", ["predictions.jsonl", "scores.json", "scored.json"])
@pytest.mark.parametrize("has_previous_evaluation", [False, True])
def test_out_never_replaces_a_foreign_file(tiny_bart, chat_splits, echo, name, has_previous_evaluation):
    command = "eval", "--model", tiny_bart, "--data", chat_splits, "--out=ev"
    if has_previous_evaluation:
        run_successfully(*command)
        run_successfully(*command, "--split=validation")
    write_chats(f"ev/{name}", [1])
    expected = read_file_contents("ev")
    assert "is not an earlier output" in get_error_message(*command)
    assert read_file_contents("ev") == expected


def test_out_never_replaces_an_input(tiny_bart, echo):
    write_chats("ev/predictions.jsonl", range(4))
    assert "also an input" in get_error_message("eval", "--model", tiny_bart, "--data=ev/predictions.jsonl", "--out=ev")
    assert read_rows("ev/predictions.jsonl")[0]["dialogue"]
    command = "eval", "--model", tiny_bart, "--data=ev/predictions.jsonl", "--out=other"
    run_successfully(*command)
    assert "also an input" in get_error_message(*command, "--summaries=other/predictions.jsonl")


@pytest.mark.parametrize("name", ["predictions.jsonl", "scores.json", "scored.json"])
def test_failed_write_keeps_the_previous_evaluation(tiny_bart, chat_splits, echo, monkeypatch, name):
    command = "eval", "--model", tiny_bart, "--data", chat_splits, "--out=ev"
    run_successfully(*command)
    expected = read_file_contents("ev")
    replace = os.replace

    def fail_on_name(source, destination):
        if Path(destination).name == name and Path(source).suffix == ".partial":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fail_on_name)
    assert run(*command, "--split=validation").status == 1
    assert read_file_contents("ev") == expected
