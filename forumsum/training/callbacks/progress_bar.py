"""Shows the progress of training."""

from forumsum.progress import Advance
from forumsum.training.callbacks.base import Callback, StepInfo


class ProgressBar(Callback):
    def __init__(self, advance: Advance) -> None:
        self._advance = advance

    def needs_state(self, step: int) -> bool:
        return False

    def on_step_end(self, info: StepInfo) -> None:
        metrics = info.metrics
        tokens_per_second = metrics["tokens"] / metrics["seconds"]
        note = f"loss {metrics['loss']:.3f}  lr {metrics['learning_rate']:.1e}  {tokens_per_second:,.0f} tokens/s"
        self._advance(1, note)
