import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from forumsum.metrics import lcs, rouge_pairs
from forumsum.metrics.rouge_pairs import MEASURES, score_pairs
from forumsum.text.sentences import split_sentences


def compute_reference_scores(pairs, stem=True):
    scorer = RougeScorer(MEASURES, use_stemmer=stem)
    return [[score.fmeasure for score in scorer.score(reference, predicted).values()] for predicted, reference in pairs]


def create_random_lines(rng, lengths, vocabulary):
    return "\n".join(" ".join(f"w{rng.randrange(vocabulary)}" for _ in range(length)) for length in lengths)


# Few words, so that repeats and ties between subsequences are the rule.
texts = st.lists(st.sampled_from(["a", "b", "c", "Runs", "running", "it’s", "—", "😀", "\n"]), max_size=30).map(
    " ".join
)


@given(st.lists(st.tuples(texts, texts), max_size=6), st.booleans())
def test_matches_rouge_score_exactly(pairs, stem):
    assert score_pairs(pairs, stem=stem).tolist() == compute_reference_scores(pairs, stem)


@given(st.lists(st.tuples(*[st.text("abA1 .!\n\r\0_'", max_size=40)] * 2), max_size=6))
def test_sentences_score_as_separate_lines(pairs):
    by_line = [["\n".join(split_sentences(text)) for text in pair] for pair in pairs]
    actual = score_pairs(pairs).tolist()
    assert actual == compute_reference_scores(by_line)
    assert [row[:3] for row in actual] == [row[:3] for row in compute_reference_scores(pairs)]


@pytest.mark.parametrize("vocabulary", [2, 10, 80])
def test_long_sentences_and_batch_boundaries(vocabulary, monkeypatch):
    monkeypatch.setattr(lcs, "_BLOCK_COLUMNS", 16)
    monkeypatch.setattr(lcs, "_BATCH_PAIRS", 5)
    monkeypatch.setattr(rouge_pairs, "_CHUNK_PAIRS", 4)
    monkeypatch.setattr(rouge_pairs, "_MAX_CACHED_WORDS", 3)
    rng = random.Random(0)
    lengths = [1, 5, 33, 63, 64, 65, 130]
    pairs = [
        tuple(create_random_lines(rng, rng.choices(lengths, k=rng.randrange(4)), vocabulary) for _ in range(2))
        for _ in range(25)
    ]
    assert score_pairs(pairs).tolist() == compute_reference_scores(pairs)


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_swapped_sentences_halve_rouge_l_only(separator):
    pair = (f"Ana left early.{separator}Bo paid twice.", f"Bo paid twice.{separator}Ana left early.")
    assert score_pairs([pair])[0, 2:].tolist() == [0.5, 1.0]


@pytest.mark.parametrize(("text", "other"), [("встреча завтра", "встреча сегодня"), ("明天开会", "明天下雨")])
def test_non_latin_scripts(text, other):
    same, half = score_pairs([(text, text), (text, other)])
    assert same.tolist() == [1, 1, 1, 1]
    assert half[[0, 2, 3]].tolist() == [0.5, 0.5, 0.5]


def test_long_sentence_memory_is_subquadratic():
    text = create_random_lines(random.Random(0), [16_000], 50)
    tracemalloc.start()
    scores = score_pairs([(text, text)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(scores, 1)
    assert peak < 16_000**2 / 8 / 3
