"""ROUGE (Lin 2004) for many pairs of texts at once, with the results of `rouge-score`."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, Int
from rapidfuzz.distance import LCSseq

from forumsum.metrics.lcs import compute_union_lcs
from forumsum.text.word_ids import EncodedTexts, WordIds, encode_texts

MEASURES = ("rouge1", "rouge2", "rougeL", "rougeLsum")

_CHUNK_CHARACTERS = 1 << 18
_CHUNK_PAIRS = 4096
_MAX_CACHED_WORDS = 1 << 19

_Counts = Int[np.ndarray, " pairs"]


def score_pairs(pairs: Iterable[tuple[str, str]], *, stem: bool = True) -> Float[np.ndarray, "pairs 4"]:
    """Returns the F1, from 0 to 1, of each (prediction, reference) pair under each of `MEASURES`."""
    ids = WordIds(stem)
    scores = [np.empty((0, len(MEASURES)))]
    for chunk in _split_into_chunks(pairs):
        if len(ids) > _MAX_CACHED_WORDS:
            ids = WordIds(stem)
        predictions, references = (encode_texts(texts, ids) for texts in zip(*chunk, strict=True))
        scores.append(_score_chunk(predictions, references, len(ids)))
    return np.concatenate(scores)


def _split_into_chunks(pairs: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    chunk = []
    size = 0
    for pair in pairs:
        chunk.append(pair)
        size += len(pair[0]) + len(pair[1])
        if size >= _CHUNK_CHARACTERS or len(chunk) == _CHUNK_PAIRS:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def _score_chunk(predictions: EncodedTexts, references: EncodedTexts, vocab_size: int) -> Float[np.ndarray, "pairs 4"]:
    predicted_lengths = np.diff(predictions.word_bounds)
    reference_lengths = np.diff(references.word_bounds)
    predicted_words, predicted_bigrams = _compute_ngram_keys(predictions, vocab_size)
    reference_words, reference_bigrams = _compute_ngram_keys(references, vocab_size)
    union_words = reference_words[compute_union_lcs(predictions, references)]
    pair_count = len(predicted_lengths)
    word_hits = _count_shared_keys(predicted_words, reference_words, vocab_size, pair_count)
    bigram_hits = _count_shared_keys(predicted_bigrams, reference_bigrams, vocab_size**2, pair_count)
    lcs_hits = np.fromiter(
        map(LCSseq.similarity, _iterate_word_lists(predictions), _iterate_word_lists(references)), int
    )
    union_lcs_hits = _count_shared_keys(predicted_words, union_words, vocab_size, pair_count)
    scores = [
        _compute_f1(word_hits, predicted_lengths, reference_lengths),
        _compute_f1(bigram_hits, predicted_lengths - 1, reference_lengths - 1),
        _compute_f1(lcs_hits, predicted_lengths, reference_lengths),
        _compute_f1(union_lcs_hits, predicted_lengths, reference_lengths),
    ]
    return np.stack(scores, axis=1)


def _compute_ngram_keys(
    texts: EncodedTexts, vocab_size: int
) -> tuple[Int[np.ndarray, " words"], Int[np.ndarray, " bigrams"]]:
    """Encodes each word and bigram as a number in base `vocab_size`, whose leading digit is the index of its text."""
    lengths = np.diff(texts.word_bounds)
    text = np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
    words = text * vocab_size + texts.words
    return words, (words[:-1] * vocab_size + texts.words[1:])[text[:-1] == text[1:]]


def _count_shared_keys(
    predicted: Int[np.ndarray, " m"], reference: Int[np.ndarray, " n"], keys_per_pair: int, pair_count: int
) -> _Counts:
    """Counts the keys that the two sides of each pair share, each as often as it occurs on both."""
    # With the side as the lowest bit, one sort puts a key's predicted run just before its reference run.
    keys, counts = np.unique(np.concatenate([predicted * 2, reference * 2 + 1]), return_counts=True)
    shared = np.flatnonzero(keys[:-1] >> 1 == keys[1:] >> 1)
    hits = np.minimum(counts[shared], counts[shared + 1])
    return np.bincount((keys[shared] >> 1) // keys_per_pair, hits, minlength=pair_count)


def _iterate_word_lists(texts: EncodedTexts) -> Iterator[list[int]]:
    words = texts.words.tolist()
    return (words[start:end] for start, end in itertools.pairwise(texts.word_bounds.tolist()))


def _compute_f1(hits: _Counts, predicted: _Counts, reference: _Counts) -> Float[np.ndarray, " pairs"]:
    # Not simplified to 2 * hits / (predicted + reference), which rounds differently from rouge-score.
    precision = hits / np.maximum(predicted, 1)
    recall = hits / np.maximum(reference, 1)
    return 2 * precision * recall / np.where(hits > 0, precision + recall, 1)
