import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import gin
import numpy as np
import optax
import pytest
import user_components as user

from forumsum.configuration.components import describe_component, to_plain
from forumsum.errors import UserError
from forumsum.models.config import Architecture
from forumsum.training.config import Job, Training, Validation
from forumsum.training.gin_config import Settings, format_gin, load_job

REQUIRED = ["MODEL_DIR = 'o'", "MIXTURE_OR_TASK_NAME = 'd'", "import user_components"]

COMPONENTS = {
    "optax": {"optimizer": optax.lion},
    "partial": {"optimizer": functools.partial(optax.lion, b1=0.5)},
    "schedule": {"schedule": optax.cosine_decay_schedule(1e-3, 100, alpha=0.1)},
    "joined_schedule": {"schedule": optax.warmup_cosine_decay_schedule(0.0, 1e-3, 10, 100)},
    "function": {"loss": functools.partial(user.scaled_loss, scale=np.float32(2))},
    "closure": {"loss": user.make_loss(3)},
    "dataclass": {"loss": user.WeightedLoss({"a": (1,)}, functools.partial(user.scaled_loss, scale=2))},
    "two_instances": {"callbacks": (user.StopAt(1, verbose=True), user.StopAt(2))},
}


@pytest.mark.parametrize("name", COMPONENTS)
def test_python_job_round_trips_through_gin(name):
    job = Job("o", "d", training=Training(**COMPONENTS[name]), validation=Validation(metric_fns=(user.count_words,)))
    text = format_gin(job)
    loaded = load_job(bindings=text)
    assert to_plain(loaded.training) == to_plain(job.training)
    assert loaded.validation == job.validation
    assert format_gin(loaded) == text


@pytest.mark.slow
def test_loaded_schedule_gives_same_learning_rates():
    expected = COMPONENTS["joined_schedule"]["schedule"]
    actual = load_job(bindings=format_gin(Job("o", "d", training=Training(schedule=expected)))).training.schedule
    assert [actual(step) for step in (5, 50)] == [expected(step) for step in (5, 50)]


@pytest.mark.parametrize(
    ("fields", "missing_name"),
    [
        ({"loss": lambda logits, labels: logits}, "Training.loss"),
        ({"loss": user.make_squared_loss(3)}, "Training.loss"),
        ({"loss": user.DoubledLoss(3)}, "Training.loss"),
        ({"loss": functools.partial(user.scaled_loss, 1)}, "Training.loss"),
        ({"loss": functools.partial(user.scaled_loss, scale=np.ones(3))}, "user_components.scaled_loss.scale"),
        ({"callbacks": (user.StopAtDouble(3),)}, "user_components.StopAtDouble.step"),
    ],
)
def test_inexpressible_component_is_required(fields, missing_name):
    text = format_gin(Job("o", "d", training=Training(**fields)))
    assert f"\n{missing_name} = %gin.REQUIRED  # " in text
    with pytest.raises(UserError, match=missing_name):
        load_job(bindings=text)


def test_in_memory_data_is_not_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"dialogue": "Ana: secret", "summary": "secret"}]
    Path("config.gin").write_text(format_gin(Job("o", rows, validation=Validation(data=rows))))
    assert "secret" not in Path("config.gin").read_text()
    with pytest.raises(UserError, match="VALIDATION"):
        load_job("config.gin", {"MIXTURE_OR_TASK_NAME": rows})
    assert load_job("config.gin", {"MIXTURE_OR_TASK_NAME": rows, "VALIDATION": "none"}).data == rows


def test_gin_call_is_written_as_given():
    bindings = ["Training.loss = @make_squared_loss()", "user_components.make_squared_loss.scale = %S", "S = 3"]
    job = load_job(bindings=[*REQUIRED, *bindings])
    assert job.training.loss(1, None) == 9
    assert load_job(bindings=format_gin(job)).training.loss(1, None) == 9


def test_module_constant_as_argument():
    job = load_job(bindings=[*REQUIRED, "Training.loss = @scaled_loss", "scaled_loss.scale = @TOKEN_WEIGHTS"])
    loaded = load_job(bindings=format_gin(job))
    assert loaded.training.loss(2, None).tolist() == [0, 2, 4]


def test_scopes_inherit_unscoped_bindings():
    bindings = ["Training.callbacks = [@a/StopAt(), @StopAt()]", "StopAt.step = 1", "StopAt.verbose = True"]
    job = load_job(bindings=[*REQUIRED, *bindings, "a/StopAt.step = 2"])
    assert [vars(callback) for callback in job.training.callbacks] == [
        {"step": 2, "_verbose": True},
        {"step": 1, "_verbose": True},
    ]


def test_class_in_place_of_instance_is_rejected():
    with pytest.raises(UserError, match=r"Training\.callbacks.*StopAt\(\)"):
        load_job(bindings=[*REQUIRED, "Training.callbacks = [@StopAt]"])


@gin.configurable
def registered_loss(logits, labels, scale=1):
    return scale * logits


@pytest.fixture
def caller_gin_state():
    gin.parse_config("registered_loss.scale = 5\nBATCH_SIZE = 3")
    yield
    gin.clear_config()


@pytest.mark.usefixtures("caller_gin_state")
def test_load_job_ignores_and_keeps_global_gin_state():
    job = load_job(bindings=[*REQUIRED, "Training.loss = @registered_loss"])
    assert (job.training.loss(1, None), job.training.batch_size) == (1, None)
    job = load_job(bindings=[*REQUIRED, "Training.loss = @registered_loss", "registered_loss.scale = 2"])
    assert job.training.loss(1, None) == 2
    assert (registered_loss(1, None), gin.query_parameter("%BATCH_SIZE")) == (5, 3)


@pytest.mark.usefixtures("caller_gin_state")
def test_configurable_passed_from_python_keeps_its_bindings():
    job = Job("o", "d", training=Training(loss=registered_loss))
    loaded = load_job(bindings=format_gin(job))
    assert loaded.training.loss(1, None) == 5
    assert describe_component(loaded.training.loss) == describe_component(registered_loss)


def test_model_family_is_written_as_reference():
    job = Job("o", "d", Architecture(family=user.PRE_NORM_BART))
    text = format_gin(job)
    assert "Architecture.family = @user_components.PRE_NORM_BART\n" in text
    assert load_job(bindings=text).model == job.model
    assert "Architecture.family = 'bart'\n" in format_gin(Job("o", "d", Architecture(family="bart")))


def test_steps_keep_precedence_over_epochs():
    job = Job("o", "d", training=Training(steps=3, epochs=2))
    assert load_job(bindings=format_gin(job)).training.steps == 3
    assert Settings.from_job(job).build_job().training.steps == 3


def test_override_of_python_job():
    job = Job("o", "d", Architecture(heads=2), training=Training(steps=3, loss=user.scaled_loss))
    assert Settings.from_job(job).build_job() == job
    actual = Settings.from_job(job).override({"EPOCHS": 2, "Architecture.ffn_size": 8}).build_job()
    assert actual.model == Architecture(heads=2, ffn_size=8)
    assert actual.training == Training(epochs=2, loss=user.scaled_loss)


def test_descriptions_differ():
    components = [
        *(next(iter(fields.values())) for fields in COMPONENTS.values()),
        user.make_loss(4),
        user.StopAt(1),
        user.StopAt(2),
        lambda logits: logits + 1,
        lambda logits: logits - 1,
        functools.partial(user.scaled_loss, scale=np.zeros(2)),
        functools.partial(user.scaled_loss, scale=np.ones(2)),
    ]
    assert len({json.dumps(describe_component(component)) for component in components}) == len(components)


SCRIPT = """
import logging
from forumsum.configuration.components import describe_component

class Loss:
    def __init__(self):
        self.names, self.log, self.cycle = {"a", "b", "c"}, logging.getLogger(), self

    def __call__(self, name):
        return SCALE * (name in {"x", "y", "z"})

print(describe_component(Loss()))
"""


@pytest.mark.slow
def test_script_description_depends_on_code_and_not_on_process():
    def describe_in_process(preamble, hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": str(Path(__file__).parents[2])}
        command = [sys.executable, "-c", preamble + SCRIPT]
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    expected = describe_in_process("SCALE = 1", 1)
    assert describe_in_process("\n\nSCALE = 1", 2) == expected
    assert describe_in_process("SCALE = 2", 1) != expected
