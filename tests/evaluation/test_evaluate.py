"""The Python API of evaluation, and metric functions."""

import json

import pytest
from commands import read_rows, run_eval_json, run_successfully, write_rows

from forumsum import Summarizer, UserError
from forumsum.decoding.generator import Generator
from forumsum.evaluation.evaluate import evaluate
from forumsum.evaluation.report import RESERVED_KEYS

pytestmark = pytest.mark.slow

ROWS = [
    {"id": "a", "dialogue": "Ana: ask\nBo: ok", "summary": "Ana agrees."},
    {"id": "b", "dialogue": "Bo: done", "summary": "Bo: done"},
]


@pytest.fixture(autouse=True)
def _echo_inputs(monkeypatch):
    monkeypatch.setattr(Generator, "__call__", lambda self, inputs, progress: list(inputs))


def exact_match(targets, predictions):
    matches = [target == prediction for target, prediction in zip(targets, predictions, strict=True)]
    return {"exact_match": 100 * sum(matches) / len(matches)}


def test_evaluate_equals_eval_json(tiny_bart, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", ROWS)
    report = evaluate(tiny_bart, path, beams=2, output_directory=tmp_path / "out")
    assert report == run_eval_json("--model", tiny_bart, "--data", path, "--beams=2")
    assert report == json.loads((tmp_path / "out/scores.json").read_text())
    assert report.keys() <= RESERVED_KEYS
    assert evaluate(tiny_bart, ROWS, beams=2) | {"data": str(path)} == report
    assert [row["id"] for row in read_rows(tmp_path / "out/predictions.jsonl")] == ["a", "b"]


def test_metric_functions_get_the_arguments_that_they_name(tiny_bart):
    def count_turns(targets, predictions, conversations):
        return {"turns": sum(len(conversation.turns) for conversation in conversations), "rouge1": -1}

    def get_scores(targets, scores):
        return dict(zip(targets, scores, strict=True))

    report = evaluate(tiny_bart, ROWS, metric_fns=[exact_match, count_turns, get_scores])
    assert (report["exact_match"], report["turns"], report["metric_fns/rouge1"]) == (50, 3, -1)
    assert report["rouge1"] > 50
    summaries = [row["summary"] for row in ROWS]
    expected_scores = Summarizer.load(tiny_bart).compute_log_likelihood(ROWS, summaries)
    assert [report[summary] for summary in summaries] == pytest.approx(expected_scores)
    assert "exact_match: 50" in repr(report)
    assert f"ROUGE-1 {report['rouge1']:.2f}" in repr(report)


def test_eval_applies_metric_functions_from_gin(tiny_bart, tmp_path):
    module = tmp_path / "count_metric.py"
    module.write_text(
        "import gin\n@gin.configurable\ndef count_rows(targets, predictions):\n    return {'rows': len(targets)}\n"
    )
    flags = ["--model", tiny_bart, "--data", write_rows(tmp_path / "rows.jsonl", ROWS), "--module", module]
    flags.append("--gin.Validation.metric_fns=[@count_rows]")
    assert "rows: 2" in run_successfully("eval", *flags).out.splitlines()
    assert run_eval_json(*flags)["rows"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_beams": 2}, "Decoding.beams"),
        ({"examples": 0}, "examples"),
        ({"multi_reference": "median"}, "multi_reference"),
        ({"metric_fns": exact_match}, "metric_fns"),
        ({"metric_fns": [lambda gold, output: {}]}, "metric_fns"),
    ],
)
def test_invalid_arguments_are_named(tiny_bart, arguments, message):
    with pytest.raises(UserError, match=message):
        evaluate(tiny_bart, ROWS, **arguments)
