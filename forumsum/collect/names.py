"""Replaces the names of a conversation's speakers, and its @mentions, wherever a text has them."""

from collections.abc import Callable, Iterator, Mapping

import regex

from forumsum.collect.code import is_code
from forumsum.collect.contacts import Edit
from forumsum.conversations.narration import words
from forumsum.text.folding import LETTER

SHARED_NAME = "[name]"

_TOKEN = regex.compile(rf"{LETTER}+|(?s:.)", regex.V1)
_PART = regex.compile(r"\p{Lu}?[\p{Ll}\p{M}]{2,}|\p{Lu}{3,}")
_HANDLE = regex.compile(r"(?<=(?<![\w.\]/])@|\bu/)(?![\d.]{1,9}(?![\w.]))\w(?:[\w.-]{0,60}\w)?")
_EVERYONE = words.GROUPS | {"here", "channel"}
_ORDINARY = words.CLOSED | words.PREDICATES | words.INTERJECTIONS | words.GROUPS
_ORDINARY |= words.listed("mark bill pat rob sue art hope grant max user guest admin system test anonymous")
_QUESTION = regex.compile(r"(?i) (?:i|you|we|they|he|she|it|this|that|the|there|be|do)\b")


class Renamer:
    """A whole name and a first name are found in any case. Another part of a name must have a capital or an @.

    Args:
        names: The new name of each speaker.
        stranger: Gives the new name of someone who is mentioned and does not speak. Without it, only the speakers'
            whole names are replaced.
    """

    def __init__(self, names: Mapping[str, str], stranger: Callable[[str], str] | None) -> None:
        self._exact, self._stranger = names, stranger
        self._whole: dict[str, str] = {}
        self._parts: dict[str, str] = {}
        for name, new in names.items():
            for form in (name, name.replace(" ", ""), name.replace(" ", "_"), name.strip("@~_ ")):
                self._whole.setdefault(form.lower(), new)
            for part in map(str.lower, _PART.findall(name) if stranger else ()):
                if self._parts.setdefault(part, new) != new:
                    self._parts[part] = SHARED_NAME
        self._first_names = {name.partition(" ")[0].lower() for name in names}
        self._lengths: dict[str, list[int]] = {part: [] for part in self._parts}
        for form in sorted(filter(None, self._whole), key=len, reverse=True):
            lengths = self._lengths.setdefault(_TOKEN.findall(form)[0], [])
            lengths += [len(form)] * (len(form) not in lengths)

    def edits(self, text: str) -> Iterator[Edit]:
        done = 0
        for token in _TOKEN.finditer(text):
            start, word = token.start(), token[0].lower()
            may_be_name = word in self._lengths or text[start - 1] in "@/"
            if may_be_name and start >= done and (found := self._name_at(text, start, word)):
                done = start + found[0]
                yield start, done, found[1]

    def _name_at(self, text: str, start: int, word: str) -> tuple[int, str] | None:
        """The length of the name that starts here, and what it becomes."""
        handle = _HANDLE.match(text, start)
        for length in self._lengths.get(word, ()):
            name = text[start : start + length]
            ends = _TOKEN.match(text, start + length - 1)
            is_whole = name.lower() in self._whole and ends and ends.end() == start + length
            if is_whole and (length >= len(handle[0]) if handle else _reads_as_name(name, text, start + length)):
                return length, self._exact.get(name) or self._whole[name.lower()]
        if self._stranger and handle and handle[0].lower() not in _EVERYONE and not is_code(text, start):
            return len(handle[0]), self._parts.get(handle[0].lower()) or self._stranger(handle[0])
        part = text[start : start + len(word)]
        if word in self._parts and (part[0].isupper() or word in self._first_names):
            return (len(part), self._parts[word]) if _reads_as_name(part, text, start + len(part)) else None
        return None


def _reads_as_name(name: str, text: str, end: int) -> bool:
    """With a speaker called Will, "ask Will" names him, and "I will" and "Will you" do not."""
    if name.isascii() and not any(map(str.isalpha, name)):
        return len(name) > 4
    if name.lower() not in _ORDINARY:
        return len(name) > 1 or name.isupper() or not name.isascii()
    is_given_name = name.lower() in ("will", "may") or name.lower() not in words.CLOSED
    return is_given_name and name[0].isupper() and not _QUESTION.match(text, end)
