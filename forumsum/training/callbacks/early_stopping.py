"""Early stopping on the metric that selects the best checkpoint."""

import logging

from forumsum.training.callbacks.base import Callback, StepInfo
from forumsum.training.callbacks.validation import ValidationHistory

log = logging.getLogger(__name__)


class EarlyStopping(Callback):
    """Stops the run after `patience` consecutive validations without a new best. None disables it."""

    def __init__(self, patience: int | None, history: ValidationHistory) -> None:
        self._patience = patience
        self._history = history

    def needs_state(self, step: int) -> bool:
        return False

    def on_train_start(self, info: StepInfo) -> None:
        """A run that has stopped early stays stopped when its command is repeated."""
        if self._history.last_step == info.step:
            self.on_validation_end(info)

    def on_validation_end(self, info: StepInfo) -> None:
        if self._patience is None or info.is_last:
            return
        count = self._history.count_since_best()
        if count >= self._patience:
            log.info("Stopping early: %d consecutive validations gave no new best.", count)
            info.stop()
