"""Runs SeqIO-style metric functions: `(targets, predictions) -> dict` or `(targets, scores) -> dict`."""

import functools
import inspect
import logging
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from forumsum.conversations.types import Conversation
from forumsum.errors import UserError

log = logging.getLogger(__name__)

MetricFn = Callable[..., Mapping[str, Any]]
"""Returns numbers by key. Its parameter names select its arguments, each a list with one entry per example:

- `targets`: the first reference summary.
- `predictions`: the generated summary.
- `scores`: the model's log-likelihood of the target, summed over tokens.
- `conversations`: the `Conversation`, with all of its references.
"""

_ARGUMENT_NAMES = ("targets", "predictions", "scores", "conversations")


def _get_function_name(metric_fn: MetricFn) -> str:
    function = metric_fn.func if isinstance(metric_fn, functools.partial) else metric_fn
    return getattr(function, "__name__", type(function).__name__)


def _get_argument_names(metric_fn: MetricFn) -> list[str]:
    parameters = inspect.signature(metric_fn).parameters
    return [name for name in _ARGUMENT_NAMES if name in parameters]


def check_metric_fn(metric_fn: MetricFn) -> None:
    """Raises a UserError unless `metric_fn` has the parameters of a `MetricFn`."""
    expected = "(targets, predictions) or (targets, scores), and optionally conversations"
    if not callable(metric_fn):
        raise UserError(f"metric_fns contains {metric_fn!r:.60}. Give a function of {expected}.")
    signature = inspect.signature(metric_fn)
    names = _get_argument_names(metric_fn)
    message = f"metric_fns: {_get_function_name(metric_fn)} takes {signature}, but must take {expected}."
    if "predictions" not in names and "scores" not in names:
        raise UserError(message)
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        raise UserError(message) from None


@functools.cache
def _warn_not_a_number(function_name: str, key: str) -> None:
    log.warning("The metric %s of %s is not a number, and is omitted.", key, function_name)


def _to_float(value: Any) -> float | None:
    # `seqio.metrics.Scalar` wraps its number in `value`.
    scalar = getattr(value, "value", value)
    if not isinstance(scalar, numbers.Real) and getattr(scalar, "shape", None) == ():
        scalar = np.asarray(scalar).item()
    return float(scalar) if isinstance(scalar, numbers.Real) else None


def compute_metrics(
    metric_fns: Iterable[MetricFn],
    *,
    targets: Sequence[Any],
    predictions: Sequence[Any],
    conversations: Sequence[Conversation] | None = None,
    compute_scores: Callable[[], Sequence[float]] | None = None,
) -> dict[str, float]:
    """Calls each function with the arguments that it names, and merges the results.

    Args:
        metric_fns: See `MetricFn`.
        targets: The reference of each example.
        predictions: The model's output for each example.
        conversations: The examples, if available.
        compute_scores: Returns each target's log-likelihood. Called at most once, and only if a function needs it.

    Returns:
        The numeric results by key. Other results are omitted with a warning.

    Raises:
        UserError: If a function has other parameters, returns no dictionary, or repeats another's key.
    """
    arguments: dict[str, Sequence[Any] | None] = {
        "targets": targets,
        "predictions": predictions,
        "conversations": conversations,
        "scores": None,
    }
    metrics: dict[str, float] = {}
    for metric_fn in metric_fns:
        check_metric_fn(metric_fn)
        function_name = _get_function_name(metric_fn)
        keywords = {}
        for name in _get_argument_names(metric_fn):
            if name == "scores" and arguments[name] is None and compute_scores is not None:
                arguments[name] = compute_scores()
            values = arguments[name]
            if values is None:
                raise UserError(f"metric_fns: {function_name} takes {name}, which this task does not provide.")
            keywords[name] = list(values)  # A copy, in case the function modifies it.
        results = metric_fn(**keywords)
        if not isinstance(results, Mapping):
            raise UserError(
                f"metric_fns: {function_name} returned {results!r:.60}. Return a dictionary, such as {{'my_key': 1.0}}."
            )
        for key, value in results.items():
            number = _to_float(value)
            if number is None:
                _warn_not_a_number(function_name, key)
            elif str(key) in metrics:
                raise UserError(f"metric_fns: {function_name} repeats the key {key!r} of another function. Rename it.")
            else:
                metrics[str(key)] = number
    return metrics
