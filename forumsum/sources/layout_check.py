"""Notices conversations that were probably misread because their format is unknown."""

import collections
import itertools
import logging
import re
from collections.abc import Iterable
from typing import NamedTuple

from forumsum.conversations.speaker_names import is_field_label
from forumsum.conversations.types import Conversation
from forumsum.errors import UserError

SAMPLE_SIZE = 1000
_MIN_LONG_CHARACTERS = 500
_MIN_MANY_TURNS = 12
_SCANNED_CHARACTERS = 4000

_INLINE_LABEL = re.compile(r"(?<![^\W_])([^\W\d][\w#]{0,30}(?: \d)?)(?:: |：|\] )")
_LINE_LABEL = re.compile(r"^[\W\d]{0,30}([^\W\d][\w.' ]{0,30}?)(?: ?[\t>|\]):(@]| [-–—=] |[\W\d]*$)", re.MULTILINE)
_SEPARATOR = re.compile(r"</?\w{1,12} ?/?>|\[[A-Z]{3}\]|__\w{1,12}__|\|+|#{3,}|;;|\t")
_SPEAKER_ADVICE = "Name the speaker's column with --speaker-column"
_OVERRIDE = "If this reading is right, pass --skip-layout-check."

log = logging.getLogger(__name__)


class Symptom(NamedTuple):
    """What is odd about a conversation. It `is_certain` if a plain document or a real thread would not show it."""

    description: str
    advice: str
    is_certain: bool = False


def diagnose_layout(conversation: Conversation) -> Symptom | None:
    turns = conversation.turns
    speakers = {turn.speaker for turn in turns}
    if len(turns) >= _MIN_MANY_TURNS and len(speakers) > 0.9 * len(turns) and not conversation.site:
        has_numbers = all(re.search(r"\d", speaker) for speaker in speakers if speaker)
        advice = f"{_SPEAKER_ADVICE}, or remove ids and times from the names, such as {turns[1].speaker!r}"
        return Symptom("with a new speaker in nearly every turn", advice, has_numbers)
    if len(turns) > 1:
        is_long = not any(speakers) and sum(len(turn.text) for turn in turns) >= _MIN_LONG_CHARACTERS
        return Symptom("as turns with no speakers", _SPEAKER_ADVICE) if is_long else None
    if not turns:
        return None
    text = turns[0].text[:_SCANNED_CHARACTERS]
    names = _find_recurring_names(f"{turns[0].speaker}: {text}" if turns[0].speaker else text)
    separators = collections.Counter(_SEPARATOR.findall(text)).most_common(1)
    has_separator = bool(separators) and separators[0][1] > 1
    if not (names or has_separator or len(text) >= _MIN_LONG_CHARACTERS):
        return None
    flag = f"--turn-separator {separators[0][0]!r}" if has_separator else "--turn-separator"
    description = "as one turn" if turns[0].speaker else "as one turn with no speaker"
    advice = f'Start each turn on a line of its own with "Name: ", or pass {flag}'
    if names:
        advice = f"{names[0]!r} and {names[1]!r} look like speakers. {advice}"
    return Symptom(description, advice, bool(names))


def _find_recurring_names(text: str) -> list[str]:
    """Two or more names that recur as labels, inside lines or at the start of a third of them."""
    line_count = sum(bool(line.strip()) for line in text.split("\n"))
    for pattern in (_INLINE_LABEL, _LINE_LABEL):
        counts = collections.Counter(pattern.findall(text))
        names = [name for name, count in counts.items() if count > 1 and not is_field_label(name)]
        if len(names) > 1 and 3 * sum(counts[name] for name in names) >= line_count:
            return names
    return []


class LayoutCheck:
    """Collects the symptoms of the first `SAMPLE_SIZE` conversations of one reading."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._count = 0
        self._symptoms: list[tuple[str, Symptom]] = []

    def add(self, conversation: Conversation, *, is_document: bool = False) -> None:
        """Of a text from a column such as "article", which `is_document`, only a certain symptom counts."""
        if self._count < SAMPLE_SIZE:
            self._count += 1
            symptom = diagnose_layout(conversation)
            if symptom and (symptom.is_certain or not is_document):
                self._symptoms.append((conversation.id, symptom))

    def warn(self) -> None:
        """Logs the most frequent symptom if it affects a tenth of the sample, or else the certain ones."""
        is_frequent = 10 * len(self._symptoms) >= self._count
        if symptoms := self._symptoms if is_frequent else self._get_certain():
            log.warning("%s", self._describe(symptoms))

    def raise_if_mostly_misread(self) -> None:
        if 2 * len(certain := self._get_certain()) > self._count:
            raise UserError(self._describe(certain))

    def _get_certain(self) -> list[tuple[str, Symptom]]:
        return [(id, symptom) for id, symptom in self._symptoms if symptom.is_certain]

    def _describe(self, symptoms: list[tuple[str, Symptom]]) -> str:
        ((description, count),) = collections.Counter(symptom.description for _, symptom in symptoms).most_common(1)
        id, symptom = next(pair for pair in symptoms if pair[1].description == description)
        share = "the conversation was"
        if self._count > 1:
            verb = "were" if count > 1 else "was"
            share = f"of the first {self._count:,} conversations, {count:,} (such as {id!r}) {verb}"
        return f"{self._origin}: {share} read {description}. {symptom.advice}. {_OVERRIDE}"


def check_training_layout(origin: str, conversations: Iterable[Conversation]) -> None:
    """Raises UserError if most of the first `SAMPLE_SIZE` conversations were certainly misread. Documents pass."""
    check = LayoutCheck(origin)
    for conversation in itertools.islice(conversations, SAMPLE_SIZE):
        check.add(conversation)
    check.raise_if_mostly_misread()
