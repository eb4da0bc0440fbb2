"""What `train` returns."""

import dataclasses
from typing import Any

from etils import epath


@dataclasses.dataclass(frozen=True, repr=False)
class TrainResult:
    """The outcome of a run.

    Attributes:
        best_step: The step of the best checkpoint, or of the last where none was validated. It is 0 if a callback
            stopped the run before its first step.
        metrics: That checkpoint's validation metrics. Empty without validation.
        output_directory: The run's directory. As a model, it stands for that checkpoint.
    """

    best_step: int
    metrics: dict[str, Any]
    output_directory: epath.Path

    def __repr__(self) -> str:
        scalars = [f"{name}={value:.4g}" for name, value in self.metrics.items() if isinstance(value, float)]
        return (
            f"TrainResult(best_step={self.best_step}, metrics=({', '.join(scalars)}), "
            f"output_directory={str(self.output_directory)!r})"
        )
