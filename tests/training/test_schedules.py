"""Learning rates of the built-in schedules and of users' own."""

import math

import optax
import pytest
from steps import make_training

from forumsum.errors import UserError
from forumsum.training.config import Training
from forumsum.training.schedules import LearningRates, build_schedule, validate_schedule_settings


def get_rates(step_numbers, **settings):
    rates = LearningRates(build_schedule(make_training(**settings)))
    return [rates.get_rate(step) for step in step_numbers]


@pytest.mark.parametrize(
    ("schedule", "warmup_steps", "expected"),
    [
        ("linear", 2, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("linear", 0, [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("linear", 10, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        ("constant", 2, [0.5, 1, 1, 1, 1, 1]),
        ("cosine", 3, [1 / 3, 2 / 3, 1, 1, 0.75, 0.25]),
    ],
)
def test_builtin_schedule(schedule, warmup_steps, expected):
    rates = get_rates(range(1, 7), schedule=schedule, steps=6, warmup_steps=warmup_steps, learning_rate=1.0)
    assert rates == pytest.approx(expected)


def test_rsqrt_matches_pegasus():
    rates = get_rates([5000, 10_000, 40_000], schedule="rsqrt", steps=600_000, warmup_steps=10_000, learning_rate=1e-4)
    assert rates == pytest.approx([5e-5, 1e-4, 1e-4 * 100 / math.sqrt(40_000)])


def test_custom_schedule_counts_from_zero():
    assert get_rates([1, 4096, 4097], schedule=lambda count: count) == [0, 4095, 4096]
    assert get_rates([1, 5000], schedule=optax.constant_schedule(1e-4)) == [1e-4, 1e-4]


@pytest.mark.parametrize(
    "schedule",
    [lambda count: 1 if count < 5 else 0, lambda count: -1.0, lambda count: 1 / count, optax.linear_schedule],
    ids=["untraceable", "negative", "infinite", "not called"],
)
def test_invalid_schedule_is_rejected(schedule):
    with pytest.raises(UserError, match=r"Training\.schedule"):
        get_rates([1], schedule=schedule)


@pytest.mark.parametrize("name", ["learning_rate", "warmup_steps"])
def test_setting_beside_custom_schedule_is_rejected(name):
    validate_schedule_settings(Training(schedule="cosine", **{name: 1}))
    with pytest.raises(UserError, match=rf"Training\.{name} is 1"):
        validate_schedule_settings(Training(schedule=optax.constant_schedule(0.1), **{name: 1}))
