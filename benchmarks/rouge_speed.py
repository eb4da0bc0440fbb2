"""Times ROUGE side by side with rouge-score, after checking that every score is equal.

    python benchmarks/rouge_speed.py samsum/train.json

The file holds summaries in any form that `forumsum score` reads as references. Both sides stem, compute four measures
and draw 1,000 resamples. Ours also splits sentences; rouge-score is handed them ready, a line each. Every repeat starts
with an empty stem cache. Times are CPU time, without imports.
"""

import argparse
import dataclasses
import random
import statistics
import time
from collections.abc import Sequence

import numpy as np
from rouge_score import rouge_scorer, scoring

from forumsum import UserError, rouge
from forumsum.metrics.bootstrap import RESAMPLES
from forumsum.metrics.rouge_pairs import MEASURES
from forumsum.sources.summaries import read_summaries
from forumsum.text.sentences import split_sentences
from forumsum.text.words import split_words


@dataclasses.dataclass(frozen=True)
class Timing:
    """Seconds for each repeat. `theirs` includes rouge-score's intervals and `theirs_scoring` does not."""

    pairs: int
    ours: list[float]
    theirs: list[float]
    theirs_scoring: list[float]

    def __str__(self) -> str:
        lines = [f"{self.pairs:,} distinct pairs, equal scores; median (least to most) of {len(self.ours)} repeats"]
        lines.append(f"{'forumsum':30}{self.pairs / statistics.median(self.ours):8,.0f} pairs/s")
        for name, seconds in (("rouge-score", self.theirs), ("rouge-score, no intervals", self.theirs_scoring)):
            ratios = [theirs / ours for theirs, ours in zip(seconds, self.ours, strict=True)]
            lines.append(
                f"{name:30}{self.pairs / statistics.median(seconds):8,.0f} pairs/s; forumsum is "
                f"{statistics.median(ratios):.1f}x as fast ({min(ratios):.1f} to {max(ratios):.1f})"
            )
        return "\n".join(lines)


def make_pairs(texts: Sequence[str], count: int) -> tuple[list[str], list[str]]:
    """Predictions and references. A prediction starts as its reference does, so that the two overlap."""
    rng = random.Random(0)
    # rouge-score drops other scripts, so the scores would rightly differ.
    usable = [text for text in dict.fromkeys(texts) if all(word.isascii() for word in split_words(text))]
    if len(usable) < count:
        raise UserError(f"{count:,} pairs need as many distinct texts, and there are {len(usable):,}. Lower --pairs.")
    references, others = rng.sample(usable, count), rng.sample(usable, count)
    predictions = []
    for own, other in zip(map(str.split, references), map(str.split, others), strict=True):
        predictions.append(" ".join(own[: len(own) // 2] + other[len(other) // 2 :]))
    return predictions, references


def compare(path: str, pairs: int = 10_000, repeats: int = 3) -> Timing:
    """Times both scorers in turn on pairs made from the summaries in `path`."""
    texts = [text for entry in read_summaries(path, "reference").entries for text in entry.texts]
    predictions, references = make_pairs(texts, pairs)
    by_line = [
        ["\n".join(split_sentences(text)) for text in pair] for pair in zip(references, predictions, strict=True)
    ]
    timing = Timing(pairs, [], [], [])
    for _ in range(repeats):
        start = time.process_time()
        ours = rouge(predictions, references)
        timing.ours.append(time.process_time() - start)

        start = time.process_time()
        scorer = rouge_scorer.RougeScorer(MEASURES, use_stemmer=True)
        theirs = [scorer.score(*pair) for pair in by_line]
        timing.theirs_scoring.append(time.process_time() - start)
        aggregator = scoring.BootstrapAggregator(n_samples=RESAMPLES)
        for scores in theirs:
            aggregator.add_scores(scores)
        aggregator.aggregate()
        timing.theirs.append(time.process_time() - start)

        np.testing.assert_array_equal(ours.per_example, [[100 * row[m].fmeasure for m in MEASURES] for row in theirs])
    return timing


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", metavar="FILE")
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    try:
        print(compare(**vars(parser.parse_args())))
    except UserError as error:
        raise SystemExit(str(error)) from None
