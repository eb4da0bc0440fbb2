"""Speaker metrics: whether summaries name the speakers that their references name, and nobody outside the thread."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import regex

from forumsum.conversations.types import Conversation
from forumsum.text.sentences import split_sentences
from forumsum.text.words import UNSPACED

_WORD = regex.compile(rf"[{UNSPACED}]|[\w--[{UNSPACED}]]+", regex.V1)
_CAPITALIZED_NON_NAMES = frozenset(
    "mr mrs ms dr prof the monday tuesday wednesday thursday friday saturday sunday january february july "  # noqa: SIM905
    "september october november december".split()
)


def _split_words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text))


def _build_name_variants(conversation: Conversation) -> dict[str, str]:
    """Maps each way to name a speaker to that speaker: the full name, and any capitalized word unique to it."""
    speakers = dict.fromkeys(filter(None, (" ".join(_split_words(turn.speaker)) for turn in conversation.turns)))
    word_counts = Counter(word for name in speakers for word in set(name.split()))
    unique_words = {
        word: name
        for name in speakers
        for word in name.split()
        if word_counts[word] == 1 and len(word) > 1 and word[0].isupper() and word.lower() not in _CAPITALIZED_NON_NAMES
    }
    # "ana" may be written "Ana", but "Will" is never "will".
    full_names = {variant: name for name in speakers for variant in (name.title(), name[0].upper() + name[1:], name)}
    return unique_words | full_names


def _find_named_speakers(summary: str, name_variants: dict[str, str]) -> set[str]:
    text = f" {' '.join(_split_words(summary))} "
    speakers = set()
    for variant in sorted(name_variants, key=len, reverse=True):  # "Ana Lee" is not also "Ana".
        if f" {variant} " in text:
            speakers.add(name_variants[variant])
            text = text.replace(f" {variant} ", " | ")
    return speakers


def _collect_thread_words(conversation: Conversation) -> set[str]:
    return set(_split_words(" ".join(f"{turn.speaker} {turn.text}" for turn in conversation.turns)))


class SpeakerMetrics:
    """Scores any number of systems on the same conversations."""

    def __init__(self, conversations: Sequence[Conversation]) -> None:
        self._name_variants = [_build_name_variants(conversation) for conversation in conversations]
        self._reference_speakers = [
            [_find_named_speakers(reference, name_variants) for reference in conversation.summaries]
            for conversation, name_variants in zip(conversations, self._name_variants, strict=True)
        ]
        self._all_name_variants = {variant for variants in self._name_variants for variant in variants}
        thread_words = [_collect_thread_words(conversation) for conversation in conversations]
        self._lowercased_thread_words = [{word.lower() for word in words} for words in thread_words]
        reference_words = [_split_words(text) for conversation in conversations for text in conversation.summaries]
        lowercase_words = {word for words in (*thread_words, *reference_words) for word in words if word.islower()}
        self._common_words = _CAPITALIZED_NON_NAMES | lowercase_words

    def _is_name(self, word: str, starts_sentence: bool) -> bool:
        is_capitalized = len(word) > 1 and word.istitle() and word[0].isupper()
        if not is_capitalized or word.lower() in self._common_words:
            return False
        return not starts_sentence or word in self._all_name_variants

    def find_unknown_names(self, row: int, summary: str) -> list[str]:
        """Returns the names in `summary` that do not occur in conversation `row`.

        A name is a capitalized word that none of the conversations or references has in lower case. At the start of
        a sentence, it must also be a speaker's in one of the conversations.
        """
        names = dict.fromkeys(
            word
            for sentence in split_sentences(summary)
            for index, word in enumerate(_split_words(sentence))
            if self._is_name(word, starts_sentence=index == 0)
        )
        return [name for name in names if name.lower() not in self._lowercased_thread_words[row]]

    def compute_metrics(self, summaries: Sequence[str]) -> dict[str, float | None]:
        """Returns percentages over all named speakers. Of several references, the one that agrees most counts."""
        shared_count = 0
        predicted_count = 0
        expected_count = 0
        for summary, variants, references in zip(summaries, self._name_variants, self._reference_speakers, strict=True):
            predicted = _find_named_speakers(summary, variants)
            expected = min(references, key=lambda speakers: len(speakers ^ predicted))
            shared_count += len(predicted & expected)
            predicted_count += len(predicted)
            expected_count += len(expected)
        return {
            "speaker_precision": 100 * shared_count / predicted_count if predicted_count else None,
            "speaker_recall": 100 * shared_count / expected_count if expected_count else None,
            "names_not_in_thread": sum(bool(self.find_unknown_names(row, text)) for row, text in enumerate(summaries)),
        }
