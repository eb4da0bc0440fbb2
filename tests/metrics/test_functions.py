import functools
import types

import numpy as np
import pytest

from forumsum.errors import UserError
from forumsum.metrics.functions import compute_metrics

TEXTS = {"targets": ["a", "b"], "predictions": ["a", "c"]}


def sum_scores(targets, scores, key="sum"):
    return {key: sum(scores)}


def test_scores_are_computed_once_and_only_on_demand():
    calls = []

    def compute_scores():
        calls.append(1)
        return [-1.0, -2.0]

    assert (
        compute_metrics([lambda predictions: {"n": len(predictions)}], **TEXTS, compute_scores=compute_scores)["n"] == 2
    )
    assert not calls
    metric_fns = [sum_scores, functools.partial(sum_scores, key="again")]
    assert compute_metrics(metric_fns, **TEXTS, compute_scores=compute_scores) == {"sum": -3, "again": -3}
    assert len(calls) == 1


def test_results_are_converted_to_floats(caplog):
    results = {"numpy": np.float32(0.5), "array": np.array(2), "scalar": types.SimpleNamespace(value=3), "note": "ok"}
    metrics = compute_metrics([lambda targets, predictions: results], **TEXTS)
    assert metrics == {"numpy": 0.5, "array": 2, "scalar": 3}
    assert {type(value) for value in metrics.values()} == {float}
    assert "note" in caplog.text


@pytest.mark.parametrize(
    "metric_fns",
    [
        ["rouge"],
        [lambda references, outputs: {}],
        [lambda targets, predictions, threshold: {}],
        [lambda targets, predictions: 1.0],
        [lambda targets, predictions: {"key": 1}] * 2,
        [sum_scores],
    ],
    ids=["not callable", "other names", "extra parameter", "no dictionary", "repeated key", "no scores"],
)
def test_invalid_functions_are_refused(metric_fns):
    with pytest.raises(UserError, match="metric_fns"):
        compute_metrics(metric_fns, **TEXTS)
