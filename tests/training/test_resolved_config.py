import dataclasses

import optax
import pytest

from forumsum.models.config import Architecture
from forumsum.training.config import Job, Training, Validation
from forumsum.training.fingerprint import compute_fingerprint
from forumsum.training.gin_config import format_gin, load_job
from forumsum.training.resolved_config import resolve_settings, resolve_training, validate_job


@pytest.mark.parametrize(
    ("example_count", "batch_size", "steps"),
    [(1, 1, 10), (5, 5, 10), (100, 8, 125), (1000, 8, 500), (14_731, 16, 2763), (1_000_000, 128, 7813)],
)
def test_fine_tuning_defaults_depend_on_data_size(example_count, batch_size, steps):
    training = resolve_training(Training(), Architecture(), example_count)
    assert (training.batch_size, training.steps) == (batch_size, steps)


@pytest.mark.parametrize(
    ("row_count", "from_scratch", "batch_size", "steps", "learning_rate"),
    [(1000, False, 16, 625, 1e-4), (4000, True, 32, 2500, 3e-4), (512_000_000, True, 1024, 500_000, 3e-4)],
)
def test_pretraining_defaults(row_count, from_scratch, batch_size, steps, learning_rate):
    training = resolve_training(Training(), Architecture(), row_count, is_pretraining=True, from_scratch=from_scratch)
    assert (training.batch_size, training.steps) == (batch_size, steps)
    assert training.learning_rate == pytest.approx(learning_rate)


@pytest.mark.parametrize(
    ("validation", "is_pretraining", "expected"),
    [
        (Validation(), False, ("mean_rouge", "max")),
        (Validation(), True, ("loss", "min")),
        (Validation(selection_metric="loss"), False, ("loss", "min")),
        (Validation(selection_metric="errors", selection_direction="min"), False, ("errors", "min")),
    ],
)
def test_selection_metric_defaults(validation, is_pretraining, expected):
    job = resolve_settings(Job("run", "data", validation=validation), Architecture(), 100, is_pretraining)
    assert (job.validation.selection_metric, job.validation.selection_direction) == expected


def test_resolved_job_with_custom_components_is_valid_and_stable():
    training = Training(schedule=optax.constant_schedule(0.1), loss=optax.softmax_cross_entropy_with_integer_labels)
    resolved = resolve_settings(Job("run", "data", training=training), Architecture(), 100, False)
    assert resolve_settings(validate_job(resolved), Architecture(), 100, False) == resolved


def test_fingerprint_covers_component_arguments_but_not_execution_settings():
    job = Job("run", "data", training=Training(schedule=optax.constant_schedule(0.1)))

    def fingerprint_with(**changes):
        return compute_fingerprint(dataclasses.replace(job, training=dataclasses.replace(job.training, **changes)))

    assert fingerprint_with(schedule=optax.constant_schedule(0.1), remat=True) == compute_fingerprint(job)
    assert fingerprint_with(schedule=optax.constant_schedule(0.2)) != compute_fingerprint(job)


def test_selection_direction_follows_metric_when_config_gin_is_reused(tmp_path):
    path = tmp_path / "config.gin"
    path.write_text(format_gin(resolve_settings(Job("run", "data"), Architecture(), 100, False)))
    job = load_job([path], {"Validation.selection_metric": "loss"})
    assert resolve_settings(job, Architecture(), 100, False).validation.selection_direction == "min"
