"""Learning rate schedules. A schedule is an `optax.Schedule`: a function of the number of updates done so far."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from forumsum.errors import UserError
from forumsum.training.config import ResolvedTraining, Training

type Schedule = Callable[[Any], Any]  # The same as `optax.Schedule`.

RSQRT_PLATEAU_STEPS = 10_000
_STEPS_PER_BLOCK = 4096


def _count_decay_steps(training: ResolvedTraining) -> int:
    return max(training.steps - training.warmup_steps, 1)


def _build_constant(training: ResolvedTraining) -> Schedule:
    return optax.constant_schedule(training.learning_rate)


def _build_linear_decay(training: ResolvedTraining) -> Schedule:
    return optax.linear_schedule(training.learning_rate, 0, _count_decay_steps(training), training.warmup_steps)


def _build_cosine_decay(training: ResolvedTraining) -> Schedule:
    decay = optax.cosine_decay_schedule(training.learning_rate, _count_decay_steps(training))
    return optax.join_schedules([_build_constant(training), decay], [training.warmup_steps])


def _build_rsqrt_decay(training: ResolvedTraining) -> Schedule:
    """Pegasus's inverse square root, which Optax does not have."""
    return lambda count: training.learning_rate * jax.lax.rsqrt(jnp.maximum((count + 1) / RSQRT_PLATEAU_STEPS, 1))


_DECAY_BUILDERS: dict[str, Callable[[ResolvedTraining], Schedule]] = {
    "constant": _build_constant,
    "linear": _build_linear_decay,
    "cosine": _build_cosine_decay,
    "rsqrt": _build_rsqrt_decay,
}


def validate_schedule_settings(training: Training) -> None:
    """Checks the settings as the user gave them, before automatic values are filled in.

    Raises:
        UserError: If `learning_rate` or `warmup_steps` is set beside a custom schedule, which would ignore it.
    """
    if isinstance(training.schedule, str):
        return
    for name in ("learning_rate", "warmup_steps"):
        if getattr(training, name) is not None:
            raise UserError(
                f"Training.{name} is {getattr(training, name)}, but a custom Training.schedule gives the learning "
                f"rate of every step by itself. Set it in the schedule, and Training.{name} to None."
            )


def build_schedule(training: ResolvedTraining) -> Schedule:
    """Returns the custom schedule, or a built-in one, in which neither the first nor the last step has a rate of 0."""
    if not isinstance(training.schedule, str):
        return training.schedule
    decay = _DECAY_BUILDERS[training.schedule](training)
    warmup_steps = max(training.warmup_steps, 1)
    warmup = optax.linear_schedule(1 / warmup_steps, 1, warmup_steps - 1)
    return lambda count: warmup(count) * decay(count)


class LearningRates:
    """The values of a schedule on the host, so that no training program depends on the schedule.

    They are computed in blocks, because reading a result from the device waits for the steps that are queued there.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._evaluate_schedule = jax.jit(jax.vmap(schedule))
        self._get_block = functools.lru_cache(1)(self._compute_block)

    def _compute_block(self, block_index: int) -> np.ndarray:
        counts = np.arange(_STEPS_PER_BLOCK, dtype=np.int32) + block_index * _STEPS_PER_BLOCK
        try:
            return np.asarray(self._evaluate_schedule(counts), np.float32).reshape(_STEPS_PER_BLOCK)
        except (TypeError, ValueError) as error:
            raise UserError(
                "Training.schedule must map a step count to a number under jax.jit, as Optax's schedules do: use "
                f"jax.numpy, and jnp.where in place of `if`. It raised {type(error).__name__}: "
                + str(error).partition("\n")[0]
            ) from error

    def get_rate(self, step: int) -> float:
        """Returns the learning rate of `step`, which counts from 1.

        Raises:
            UserError: If the schedule cannot be traced, or the rate is negative or not finite.
        """
        block_index, offset = divmod(step - 1, _STEPS_PER_BLOCK)
        # The shortest decimal of the same float32, so that logs show 0.0001 and not 9.999999747e-05.
        rate = float(str(self._get_block(block_index)[offset]))
        if not 0 <= rate < np.inf:
            raise UserError(f"Training.schedule gives {rate} at count {step - 1}. It must be finite and not negative.")
        return rate
