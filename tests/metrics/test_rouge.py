import json

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from forumsum import UserError, rouge
from forumsum.metrics.bootstrap import bootstrap_intervals
from forumsum.metrics.rouge_pairs import MEASURES

PREDICTIONS = ["Ana books the rooms", "Bo pays", "", "They will meet on Friday"]
REFERENCES = [["rooms the books Ana", "Ana booked a table"], "Bo paid", ["Nobody came"], ["Friday", "They meet", "No"]]


@pytest.mark.parametrize("stem", [True, False])
def test_matches_rouge_score_with_multiple_references(stem):
    scorer = RougeScorer(MEASURES, use_stemmer=stem)
    expected = [
        [100 * s.fmeasure for s in scorer.score_multi([texts] if isinstance(texts, str) else texts, text).values()]
        for text, texts in zip(PREDICTIONS, REFERENCES, strict=True)
    ]
    scores = rouge(PREDICTIONS, REFERENCES, stem=stem)
    assert scores.per_example.tolist() == expected
    assert [getattr(scores, measure) for measure in MEASURES] == pytest.approx(np.mean(expected, axis=0))
    assert scores.count == 4


def test_long_reference_is_not_truncated():
    assert rouge(["Friday"], ["filler " * 1999 + "Friday"]).rouge1 == pytest.approx(100 * 2 / 2001)


def test_seed_affects_only_intervals():
    predictions = ["a " * n for n in range(40)]
    references = ["a " * 40] * 40
    first, again, other = (rouge(predictions, references, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first.rouge1 == other.rouge1
    assert first.intervals != other.intervals
    assert first.intervals["rouge1"][0] < first.rouge1 < first.intervals["rouge1"][1]


def test_intervals_match_normal_approximation():
    values = np.random.default_rng(0).normal([10, 50], [1, 20], (2000, 2))
    errors = values.std(axis=0) / np.sqrt(len(values))
    in_errors = (bootstrap_intervals(values) - values.mean(axis=0)[:, None]) / errors[:, None]
    np.testing.assert_allclose(in_errors, [[-1.96, 1.96]] * 2, atol=0.2)


def test_copies_in_a_group_do_not_narrow_intervals():
    predictions = ["a " * n for n in range(30)]
    references = ["a " * 30] * 30
    once = rouge(predictions, references).intervals["rouge1"]
    grouped = rouge(predictions * 9, references * 9, groups=predictions * 9).intervals["rouge1"]
    assert once[1] - once[0] < grouped[1] - grouped[0] < 1.15 * (once[1] - once[0])


def test_groups_are_weighted_by_size():
    values = np.array([[1.0]] * 90 * 20 + [[0.0]] * 20)
    low, high = bootstrap_intervals(
        values, groups=[f"large{i % 20}" for i in range(1800)] + list("abcdefghijklmnopqrst")
    )[0]
    assert 0.97 < low < values.mean() < high < 1


def test_as_dict_is_json_with_settings():
    scores = rouge(PREDICTIONS, REFERENCES, groups=list("aabb"), stem=False, seed=7)
    assert json.loads(json.dumps(scores.as_dict())) == scores.as_dict()
    assert list(scores.as_dict()) == [*MEASURES, "count", "intervals", "signature", "multi_reference"]
    assert scores.signature == "forumsum-rouge:1|stem:no|refs:1-3|multi-reference:max|bootstrap:1000|by:group|seed:7"


def test_accepts_arrays():
    assert rouge(np.array(["a b", "c"]), np.array([["a b", "x"], ["y", "z"]])).rouge1 == 50


@pytest.mark.parametrize(
    ("predictions", "references", "options", "message"),
    [
        ("ab", ["a", "b"], {}, "predictions is a str"),
        (["a", "b"], "ab", {}, "references is a str"),
        ({"1": "a"}, ["a"], {}, "predictions is a dict"),
        (["a", "b"], ["a"], {}, "length 2 and references has length 1"),
        (["a"], ["a"], {"groups": ["x", "y"]}, "groups has length 2"),
        (["a"], ["a"], {"seed": -1}, "seed is -1"),
        ([], [], {}, "nothing to score"),
        (["a", None], ["a", "b"], {}, r"predictions\[1\] is None"),
        (["a"], [[]], {}, r"references\[0\] is \[\]"),
        (["a"], [float("nan")], {}, r"references\[0\] is nan"),
    ],
)
def test_invalid_arguments_are_named(predictions, references, options, message):
    with pytest.raises(UserError, match=message):
        rouge(predictions, references, **options)


def test_repr_is_short():
    expected = "Scores(rouge1=100.00, rouge2=33.33, rougeL=75.00, rougeLsum=75.00, count=1)"
    assert repr(rouge(["a b c d"], ["b a c d"])) == expected
