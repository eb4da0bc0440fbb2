"""One run that uses every extension point, from Python and from gin."""

import dataclasses
import functools
import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import read_rows, read_weight_bytes, run_successfully

import forumsum as fs

pytestmark = pytest.mark.slow

DIRECTORY = Path(__file__).parent
COMPONENTS = ("optimizer", "schedule", "loss", "callback", "metric", "strategy", "family")
GIN = """
{imports}

MODEL = @Architecture()
Architecture.family = 'pre_norm_bart'
Architecture.encoder_layers = 1
Architecture.decoder_layers = 1
RANDOM_WEIGHTS = True
TRAIN_STEPS = 6
BATCH_SIZE = 4
EVAL_PERIOD = 2

Training.optimizer = @sign_momentum
sign_momentum.decay = 0.5
Training.schedule = @inverse_time
Training.loss = @focal_loss
Training.callbacks = [@EventLog()]
EventLog.path = 'events.txt'
Validation.metric_fns = [@brevity]
Validation.selection_metric = 'brevity'
Decoding.strategy = @SecondBest()
Decoding.max_length = 8
"""


@pytest.fixture(scope="module")
def job(tiny_bart, chat_splits, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(DIRECTORY)
        modules = {name: importlib.import_module(f"research_lab.{name}") for name in COMPONENTS}
        directory = tmp_path_factory.mktemp("extensions")
        yield fs.Job(
            out=directory / "run",
            data=chat_splits,
            model=fs.Architecture(family="pre_norm_bart", encoder_layers=1, decoder_layers=1),
            random_weights=True,
            vocabulary=tiny_bart,
            training=fs.Training(
                steps=6,
                batch_size=4,
                optimizer=functools.partial(modules["optimizer"].sign_momentum, decay=0.5),
                schedule=modules["schedule"].inverse_time,
                loss=modules["loss"].focal_loss,
                callbacks=[modules["callback"].EventLog(str(directory / "events.txt"))],
            ),
            validation=fs.Validation(period=2, metric_fns=[modules["metric"].brevity], selection_metric="brevity"),
            decoding=fs.Decoding(strategy=modules["strategy"].SecondBest(), max_length=8),
        )


@pytest.fixture(scope="module")
def result(job):
    return fs.train(job)


def read_event_names(path):
    return [" ".join(line.split()[:2]) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("name", COMPONENTS)
def test_component_is_under_30_lines(name):
    assert len((DIRECTORY / "research_lab" / f"{name}.py").read_text().splitlines()) < 30


def test_components_take_effect(job, result):
    steps = read_rows(result.output_directory / "metrics.jsonl")
    assert [row["learning_rate"] for row in steps] == pytest.approx([0.01 / step for step in range(1, 7)])

    validations = read_rows(result.output_directory / "validation/metrics.jsonl")
    best = max(validations, key=lambda row: row["brevity"])
    assert (result.best_step, result.metrics["brevity"]) == (best["step"], best["brevity"])
    assert np.isfinite(result.metrics["loss"])

    expected_events = ["start 0"]
    for step in (2, 4, 6):
        expected_events += [f"step {step - 1}", f"step {step}", f"validation {step}"]
    assert read_event_names(job.training.callbacks[0].path) == [*expected_events, "end 6"]

    # A sign update moves a weight by exactly the learning rate, or not at all.
    name = "decoder/layers/0/ffn/up/kernel"
    before = np.frombuffer(read_weight_bytes(result.output_directory / "checkpoints/4")[name], np.float32)
    after = np.frombuffer(read_weight_bytes(result.output_directory / "checkpoints/6")[name], np.float32)
    distances = np.abs(after - before)
    assert distances.max() == pytest.approx(0.01 / 5 + 0.01 / 6, rel=1e-3)
    assert distances.min() == pytest.approx(0.01 / 5 - 0.01 / 6, rel=1e-3)


def test_gin_run_resumes_bit_for_bit_and_equals_python_run(job, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    imports = "\n".join(f"import research_lab.{name}" for name in COMPONENTS)
    Path("lab.gin").write_text(GIN.format(imports=imports))
    command = "train", "--gin_file=lab.gin", "--data", job.data, f"--gin.VOCABULARY={job.vocabulary}", "--out=run"
    run_successfully(*command, "--gin.EventLog.stop_step=3")
    assert read_event_names("events.txt")[-3:] == ["step 3", "validation 3", "end 3"]
    assert "Resuming after step 3" in run_successfully(*command).err
    assert read_weight_bytes("run/checkpoints/6") == read_weight_bytes(result.output_directory / "checkpoints/6")
    predictions = "validation/predictions-6.jsonl"
    assert read_rows(f"run/{predictions}") == read_rows(result.output_directory / predictions)


def test_config_gin_of_python_run_repeats_it(result, tmp_path):
    job = fs.load_job([result.output_directory / "config.gin"], {"MODEL_DIR": str(tmp_path / "run")})
    training = dataclasses.replace(job.training, callbacks=())
    repeated = fs.train(dataclasses.replace(job, training=training))
    assert read_weight_bytes(repeated.output_directory / "checkpoints/6") == read_weight_bytes(
        result.output_directory / "checkpoints/6"
    )


def test_resume_refuses_other_component_arguments(job, result):
    optimizer = functools.partial(job.training.optimizer.func, decay=0.6)
    changed = dataclasses.replace(job, training=dataclasses.replace(job.training, optimizer=optimizer))
    with pytest.raises(fs.UserError, match=r"Training\.optimizer"):
        fs.train(changed)


def test_summarize_needs_no_user_code(job, result, tmp_path):
    model = result.output_directory / "checkpoints/6"
    data = job.data / "validation.jsonl"
    command = [sys.executable, "-m", "forumsum", "summarize", "--model", model, data, "--json"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    summaries = [json.loads(line)["summary"] for line in process.stdout.splitlines()]
    assert "SecondBest" in process.stderr

    summarizer = fs.Summarizer.load(model)
    rows = read_rows(data)
    assert summaries == summarizer.summarize(rows, strategy="beam")
    expected = [row["summary"] for row in read_rows(result.output_directory / "validation/predictions-6.jsonl")]
    assert summarizer.summarize(rows, strategy=job.decoding.strategy) == expected != summaries
