"""The base of the callbacks that evaluate the weights periodically."""

import abc

from forumsum.training.callbacks.base import Callback, StepInfo


class PeriodicEvaluation(Callback, abc.ABC):
    """Calls `evaluate` every `period` steps and at the last step.

    A run can be killed between saving a step and evaluating it, so `evaluate` is also called for the step that a run
    resumes from. It must do nothing for a step that it has completed.
    """

    def __init__(self, period: int | None) -> None:
        self._period = period

    @abc.abstractmethod
    def evaluate(self, info: StepInfo) -> None: ...

    def needs_state(self, step: int) -> bool:
        return self._period is not None and step % self._period == 0

    def on_train_start(self, info: StepInfo) -> None:
        self.on_step_end(info)

    def on_step_end(self, info: StepInfo) -> None:
        if info.is_due(self._period):
            self.evaluate(info)
