import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from forumsum.data.objective import Objective
from forumsum.pipeline.transforms.sentence_selection import UnitScorer, select_sentences

UNITS = st.lists(st.lists(st.integers(0, 9), max_size=8), min_size=1, max_size=9)
SCORER = RougeScorer(["rouge1"])


def compute_rouge1(units, selected, unique):
    sides = (
        [word for n, unit in enumerate(units) if (n in selected) == side for word in unit] for side in (True, False)
    )
    return SCORER.score(*(" ".join(map(str, set(side) if unique else side)) for side in sides))["rouge1"].fmeasure


def select_units(units, seed=0, costs=None, budget=100, **settings):
    objective = Objective(**{"ratio_floor": 1, "noise": 0} | settings)
    return select_sentences(units, costs or [1] * len(units), budget, 100, objective, random.Random(seed))


@given(UNITS, st.booleans())
def test_scores_match_rouge_score(units, unique):
    scorer = UnitScorer(units, unique)
    for selected in range(len(units)):
        expected = [compute_rouge1(units, {*range(selected), unit}, unique) for unit in range(selected, len(units))]
        assert scorer.compute_scores()[selected:].tolist() == pytest.approx(expected)
        scorer.select_unit(selected)


def test_strategies_and_counting():
    duplicates = [[9], [1, 2, 3], [1, 2, 3], [4, 5], [4, 6, 5]]
    assert select_units(duplicates) == [1, 2]
    assert select_units(duplicates, strategy="seq") == [1, 3]
    assert select_units(duplicates, strategy="lead") == [0, 1]
    repeats = [[1, 1, 1], [1, 1, 1, 7], [2, 3], [2, 8], [3]]
    assert (select_units(repeats, ratio=0.2), select_units(repeats, ratio=0.2, counting="uniq")) == ([0], [2])
    drawn = Counter(unit for seed in range(500) for unit in select_units(duplicates, seed, strategy="random"))
    assert list(drawn.values()) == pytest.approx([200] * 5, abs=40)


def test_ratio_and_noise():
    identical = [[1]] * 100
    counts = {len(select_units(identical, seed, ratio_floor=0.33)) for seed in range(400)}
    assert (min(counts), max(counts)) in [(14, 44), (15, 44)]
    assert len(select_units(identical[:2])) == 1
    near = [[1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5], [6]]
    assert {select_units(near, seed, noise=0.2)[0] for seed in range(100)} == {0, 1}


def test_units_over_budget_are_skipped():
    assert select_units([[1]] * 9, costs=[11, 6, 5, 4, 1, 1, 1, 1, 1], budget=10, strategy="lead") == [1, 3]
