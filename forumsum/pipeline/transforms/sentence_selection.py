"""Selects the sentences or turns that best summarize the rest of a text (Zhang et al., 2020, section 3.1)."""

import itertools
import random
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from forumsum.data.objective import Objective


class UnitScorer:
    """Computes ROUGE-1 F1 between a growing set of units and the rest of their text.

    A unit is a sentence or a turn, as a list of word ids. With `unique`, each word counts once on each side.
    """

    def __init__(self, units: Sequence[Sequence[int]], unique: bool) -> None:
        self._unit_count = len(units)
        self._unique = unique
        sizes = [len(unit) for unit in units]
        words = np.fromiter(itertools.chain.from_iterable(units), np.int64, sum(sizes))
        unit_indices = np.repeat(np.arange(len(units)), sizes)
        # One entry for each distinct word of each unit, sorted by word.
        keys, self._entry_counts = np.unique(words * len(units) + unit_indices, return_counts=True)
        self._entry_words, self._entry_units = np.divmod(keys, len(units))
        word_counts = np.bincount(words)
        self._entry_totals = word_counts[self._entry_words]
        self._selected_counts = np.zeros_like(word_counts)
        self._word_count = max(np.count_nonzero(word_counts) if unique else len(words), 1)
        self._match_count = 0

    def compute_scores(self) -> Float[np.ndarray, " units"]:
        """Returns for each unselected unit the score of the selected set with that unit added."""
        selected = self._selected_counts[self._entry_words]
        gains = self._count_matches(selected + self._entry_counts) - self._count_matches(selected)
        matches = self._match_count + np.bincount(self._entry_units, gains, self._unit_count)
        self._next_match_counts = matches
        if self._unique:  # A word that both sides have adds to the size of both.
            return 2 * matches / (self._word_count + np.maximum(matches, 0))
        return 2 * matches / self._word_count

    def select_unit(self, unit: int) -> None:
        """Adds `unit` to the selected set. Must follow a call of `compute_scores`."""
        entries = self._entry_units == unit
        self._selected_counts[self._entry_words[entries]] += self._entry_counts[entries]
        self._match_count = self._next_match_counts[unit]

    def _count_matches(self, selected: Int[np.ndarray, " entries"]) -> Int[np.ndarray, " entries"]:
        matches = np.minimum(selected, self._entry_totals - selected)
        return np.minimum(matches, 1) if self._unique else matches


def select_sentences(
    units: Sequence[Sequence[int]],
    costs: Sequence[int],
    budget: int,
    max_count: int,
    objective: Objective,
    rng: random.Random,
) -> list[int]:
    """Returns the indices of the units to mask, in ascending order.

    Args:
        units: The word ids of each sentence or turn.
        costs: The number of target tokens of each unit.
        budget: The maximum sum of costs. A unit that exceeds the remaining budget is skipped.
        max_count: The maximum number of units.
        objective: The strategy, the ratio and the noise.
        rng: The source of all randomness.
    """
    ratio = objective.ratio * (1 - (1 - objective.ratio_floor) * rng.random())
    target_count = min(max(int(len(units) * ratio), 1), max_count)
    samples = np.array([rng.random() for _ in units])
    if objective.strategy == "random":
        scores = samples
    elif objective.strategy == "lead":
        scores = -np.arange(len(units), dtype=float)
    else:
        scorer = UnitScorer(units, unique=objective.counting == "uniq")
        noise = 1 + objective.noise * (2 * samples - 1)
        scores = scorer.compute_scores() * noise
    selected: list[int] = []
    remaining_costs = np.array(costs, float)
    while len(selected) < target_count:
        candidates = np.flatnonzero(remaining_costs <= budget)
        if not candidates.size:
            break
        best = int(candidates[scores[candidates].argmax()])
        selected.append(best)
        budget -= costs[best]
        remaining_costs[best] = np.inf
        if objective.strategy == "seq":
            scorer.select_unit(best)
            scores = scorer.compute_scores() * noise
    return sorted(selected)
