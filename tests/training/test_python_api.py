import dataclasses
import shutil
import types

import pytest
from commands import list_checkpoint_steps, read_rows, read_weight_bytes, run_successfully

import forumsum as fs

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tiny_bart, chat_splits, tmp_path):
    """The job of `finished_run`, with its data in memory."""
    return fs.Job(
        out=tmp_path / "run",
        model=tiny_bart,
        data=read_rows(chat_splits / "train.jsonl"),
        training=fs.Training(steps=6, batch_size=4),
        validation=fs.Validation(data=read_rows(chat_splits / "validation.jsonl"), period=3),
        decoding=fs.Decoding(beams=1, max_length=8),
    )


def with_validation(job, **changes):
    return dataclasses.replace(job, validation=dataclasses.replace(job.validation, **changes))


def test_in_memory_data_matches_files(job, finished_run):
    result = fs.train(job)
    assert read_weight_bytes(result.output_directory / "checkpoints/6") == read_weight_bytes(
        finished_run / "checkpoints/6"
    )
    assert fs.evaluate(result.output_directory, job.validation.data)["rouge1"] == result.metrics["rouge1"]
    assert "ask at" not in (result.output_directory / "config.gin").read_text()
    assert f"best_step={result.best_step}" in repr(result) and len(repr(result)) < 500


def test_validation_loss_equals_log_likelihood(job, finished_run):
    rows = job.validation.data
    summarizer = fs.Summarizer.load(finished_run / "checkpoints/6")
    log_likelihoods = summarizer.compute_log_likelihood(rows, [row["summary"] for row in rows])
    metrics = read_rows(finished_run / "validation/metrics.jsonl")[-1]
    assert metrics["loss"] == pytest.approx(-sum(log_likelihoods) / metrics["tokens"], rel=1e-4)


def test_selection_direction_and_keep_checkpoints(job):
    job = dataclasses.replace(job, training=dataclasses.replace(job.training, keep_checkpoints=1))
    result = fs.train(with_validation(job, period=2, selection_metric="loss", selection_direction="max"))
    losses = [row["loss"] for row in read_rows(result.output_directory / "validation/metrics.jsonl")]
    assert losses[0] > losses[1] > losses[2]
    assert (result.best_step, list_checkpoint_steps(result.output_directory)) == (2, [2, 6])


def test_mistyped_selection_metric_loses_no_training(job, finished_run):
    with pytest.raises(fs.UserError, match=r"selection_metric.*rougeL"):
        fs.train(with_validation(job, selection_metric="rougel"))
    assert list_checkpoint_steps(job.out) == [3]
    fs.train(with_validation(job, selection_metric="rougeL"))
    assert read_weight_bytes(job.out / "checkpoints/6") == read_weight_bytes(finished_run / "checkpoints/6")


def test_resume_does_not_tokenize_unchanged_data(job, monkeypatch):
    fs.train(job)
    longer_job = dataclasses.replace(job, training=dataclasses.replace(job.training, steps=7))
    with monkeypatch.context() as patch:
        patch.setattr("forumsum.pipeline.store_writer.StoreWriter.write", lambda *_: pytest.fail("It tokenized."))
        assert fs.train(longer_job).output_directory == job.out
    assert list_checkpoint_steps(job.out)[-1] == 7

    changed_rows = [job.data[0] | {"summary": "Bo agrees."}, *job.data[1:]]
    with pytest.raises(fs.UserError, match="training data"):
        fs.train(dataclasses.replace(longer_job, data=changed_rows))

    shutil.rmtree(job.out / "data")
    assert fs.train(longer_job).best_step in (3, 6, 7)


def test_accelerator_scheduling_does_not_change_results(job, finished_run, monkeypatch):
    monkeypatch.setattr("forumsum.training.evaluator.is_accelerator", lambda: True)
    monkeypatch.setattr("forumsum.training.train.is_accelerator", lambda: True)
    result = fs.train(job)
    assert read_weight_bytes(job.out / "checkpoints/6") == read_weight_bytes(finished_run / "checkpoints/6")
    predictions = "validation/predictions-6.jsonl"
    assert read_rows(result.output_directory / predictions) == read_rows(finished_run / predictions)


def test_run_resumes_from_its_own_token_stores(train_command, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    stores = "--data", run / "data/train", "--validation", run / "data/validation"
    run_successfully(*train_command, *stores, "--out", run, "--gin.TRAIN_STEPS=7")
    assert list_checkpoint_steps(run)[-1] == 7


def test_full_disk_is_reported_before_the_save(job, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: types.SimpleNamespace(free=1000))
    with pytest.raises(fs.UserError, match=r"Cannot save a checkpoint.*1,000 are free"):
        fs.train(job)
