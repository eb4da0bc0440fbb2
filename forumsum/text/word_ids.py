"""Many texts as one flat array of word ids, the form in which NumPy can compare them all at once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from forumsum.text.sentences import split_sentences
from forumsum.text.stemming import stem_word
from forumsum.text.words import split_words


class WordIds(dict[str, int]):
    """Gives each word an id on first sight, so that it is stemmed once. Words with one stem share an id."""

    def __init__(self, stem: bool) -> None:
        self._stem = stem
        self._stem_ids: dict[str, int] = {}

    def __missing__(self, word: str) -> int:
        self[word] = found = self._stem_ids.setdefault(stem_word(word) if self._stem else word, len(self._stem_ids))
        return found


class EncodedTexts(NamedTuple):
    """Sentence `s` is `words[sentence_bounds[s] : sentence_bounds[s + 1]]`, and has at least one word.

    Text `t` holds the sentences from `text_bounds[t]` up to `text_bounds[t + 1]`.
    """

    words: Int[np.ndarray, " words"]
    sentence_bounds: Int[np.ndarray, " sentences+1"]
    text_bounds: Int[np.ndarray, " texts+1"]

    @property
    def word_bounds(self) -> Int[np.ndarray, " texts+1"]:
        """Where each text starts in `words`, and where the last one ends."""
        return self.sentence_bounds[self.text_bounds]


def encode_texts(texts: Iterable[str], ids: WordIds) -> EncodedTexts:
    """Splits texts into sentences and words. Texts that are to be compared must share their `ids`."""
    words: list[str] = []
    sentence_bounds, text_bounds = [0], [0]
    for text in texts:
        for sentence in split_sentences(text):
            if found := split_words(sentence):
                words += found
                sentence_bounds.append(len(words))
        text_bounds.append(len(sentence_bounds) - 1)
    flat = np.fromiter(map(ids.__getitem__, words), np.int32, len(words))
    return EncodedTexts(flat, np.array(sentence_bounds), np.array(text_bounds))
