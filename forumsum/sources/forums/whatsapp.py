"""WhatsApp's exported chats, from Android and iOS, in any locale.

In an import, a short chat is one conversation, and a long one is cut wherever it fell silent.
"""

import collections
import datetime
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from forumsum.conversations.speaker_names import is_field_label
from forumsum.conversations.timestamps import CLOCK, DATE, DIRECTION_MARKS, WORDS
from forumsum.conversations.types import Turn
from forumsum.errors import UserError
from forumsum.sources.cells import text_of
from forumsum.sources.forums.file import HEAD, ForumFile
from forumsum.sources.forums.posts import Found
from forumsum.sources.problems import Problems

SHORT_CHAT = 200
SILENCE = datetime.timedelta(hours=6)

_MARK = "\u200e"  # iOS puts it before whatever no person typed.
_ORDERS = (
    rf"(?P<date>{DATE})(?P<before>{WORDS})(?P<clock>{CLOCK})(?P<after>{WORDS})",
    rf"(?P<before>{WORDS})(?P<clock>{CLOCK})(?P<after>{WORDS})(?P<date>{DATE}){WORDS}",
)
_STAMPS = [
    re.compile(rf"^[{DIRECTION_MARKS}]*{start}{order}{end}", re.MULTILINE)
    for start, end in ((rf"\[[{DIRECTION_MARKS}]*", r"\] "), ("", " [-–] "), ("", ": "))
    for order in _ORDERS
]
_UNSTAMPED_TURN = re.compile(r"^[^\W\d][^:\n]{0,30}: ", re.MULTILINE)
# A colon inside quotation marks is part of a notice, such as a new group name.
_SAID = re.compile(
    r'((?:[^:：\n"“„«「]|["“„«「][^:：\n"“”»」]{0,40}["“”»」]){1,100})(?::(?!\d\d|//)|：) ?(.*)', re.DOTALL
)
_MEDIA = (
    r"\b(?:(?:multi)?m[eéií]di(?!um|tat|ocr|c)|medya|omit|omis)|меди|меді|weggelaten|pominię"
    "|وسائط|מדיה|मीडिया|媒[体體]|メディア|미디어"
)
_ATTACHED = "file attached|Datei angehängt|archivo adjunto|fichier joint|arquivo anexado|file allegato|файл добавлен"
# Android does not mark its placeholders, so only wording that nobody types is one. A caption may follow.
_PLACEHOLDER = re.compile(
    rf"(?:<(?=[^<>\n]*(?i:{_MEDIA}))[^<>\n=]{{4,40}}>"
    rf"|{_MARK}?(?:[A-Z]{{3}}-\d{{8}}-WA\d+\.\w* \([^()\n]{{1,30}}\)|[^\n]{{1,200}}\.\w{{2,5}} \((?:{_ATTACHED})\)))$"
    r"|(?:This message was deleted|You deleted this message|Missed (?:voice|video) call)\.?\Z"
    rf"|{_MARK}(?:<[^<>\n]*>|.*)",
    re.MULTILINE,
)
_APPENDED = re.compile(r" ?(?:\u200e<[^<>\n]{1,100}>|\u200e\w+ omitted|<This message was edited>)$")
_NUMBER = re.compile(r"\d+")
_NOON = 12 * 60
_DAY_MONTH_YEAR = ((0, 1, 2), (1, 0, 2), (2, 1, 0))


class _Message(NamedTuple):
    stamp: re.Match[str]
    speaker: str
    lines: list[str]

    def to_turn(self) -> Turn:
        return Turn(self.speaker, "\n".join(self.lines))


def recognises(name: str, head: str) -> bool:
    return _select_stamp(head) is not None


def parse_turns(text: str, problems: Problems) -> list[Turn]:
    return [message.to_turn() for message in _parse_messages(text, problems.removed)]


def read(file: ForumFile) -> Iterator[Found]:
    messages = _parse_messages(file.read_text(), file.problems.removed)
    if len(messages) <= SHORT_CHAT:
        yield file.make_piece(message.to_turn() for message in messages)
        return
    times = _parse_times([message.stamp for message in messages], file.origin)
    silences = (later - earlier > SILENCE for earlier, later in itertools.pairwise(times))
    numbered = zip(itertools.accumulate(silences, initial=1), messages, strict=True)
    for number, part in itertools.groupby(numbered, lambda pair: pair[0]):
        yield file.make_piece((message.to_turn() for _, message in part), number)


def _select_stamp(head: str) -> re.Pattern[str] | None:
    """The timestamp that starts the text and most of its turns, in a chat and not in a log."""
    head = text_of(head)
    for pattern in _STAMPS:
        if pattern.match(head):
            matches = [_SAID.match(head, stamp.end()) for stamp in pattern.finditer(head)]
            speakers = [match[1] for match in matches if match]
            # The export of a large group may have more system notices than messages.
            name_count = sum(not is_field_label(name) for name in set(speakers))
            is_chat = 2 * len(speakers) >= len(matches) or 1 < name_count == len(set(speakers)) < len(speakers)
            if is_chat and len(matches) > len(_UNSTAMPED_TURN.findall(pattern.sub("\t", head))):
                return pattern
    return None


def _parse_messages(text: str, removed: collections.Counter[str]) -> list[_Message]:
    pattern = _select_stamp(text[:HEAD])
    stamps = list(pattern.finditer(text)) if pattern else []
    messages: list[_Message] = []
    for stamp, end in itertools.zip_longest(stamps, [stamp.start() for stamp in stamps[1:]]):
        body = text[stamp.end() : end].strip()
        said = _SAID.match(body)
        if not said:
            if messages and "\n" in body:  # A notice has one line, so this was pasted into the previous message.
                messages[-1].lines.append(text[stamp.start() : end].strip())
            else:
                removed["system notices"] += 1
            continue
        words = said[2].strip()
        if placeholder := _PLACEHOLDER.match(words):
            words = words[placeholder.end() :]
        words, appended_count = _APPENDED.subn("", words)
        removed["placeholders"] += bool(placeholder) + appended_count
        speaker = " ".join(said[1].strip(f"~{DIRECTION_MARKS}").split())
        if lines := list(filter(None, map(str.strip, words.splitlines()))):
            messages.append(_Message(stamp, speaker, lines))
    return messages


def _parse_times(stamps: list[re.Match[str]], origin: str) -> list[datetime.datetime]:
    """In the order of day, month and year under which every date exists and time jumps about the least."""
    offsets = [datetime.timedelta(minutes=minutes) for minutes in _parse_clocks(stamps)]
    readings = []
    for order in _DAY_MONTH_YEAR:
        try:
            dates = {text: _parse_date(text, order) for text in {stamp["date"] for stamp in stamps}}
        except ValueError:
            continue
        readings.append([dates[stamp["date"]] + offset for stamp, offset in zip(stamps, offsets, strict=True)])
    if not readings:
        raise UserError(f"{origin} has dates that fit no one order of day, month and year. Export the chat again.")
    return min(readings, key=lambda times: sum(abs(b - a).total_seconds() for a, b in itertools.pairwise(times)))


def _parse_date(text: str, order: tuple[int, int, int]) -> datetime.datetime:
    numbers = _NUMBER.findall(text)
    day, month, year = (int(numbers[index]) for index in order)
    if day > 31:
        raise ValueError(text)
    # Adding the days admits the Persian calendar, whose second month has 31.
    return datetime.datetime(year if year > 99 else 2000 + year, month, 1) + datetime.timedelta(days=day - 1)


def _parse_clocks(stamps: list[re.Match[str]]) -> list[int]:
    """Minutes since midnight. Which day periods are after noon is inferred from their order within a day."""
    clocks = [60 * int(hour) + int(minute) for hour, minute, *_ in (_NUMBER.findall(each["clock"]) for each in stamps)]
    if max(clocks) >= 13 * 60 or min(clocks) < 60:
        return clocks
    clocks = [clock % _NOON for clock in clocks]
    periods = [stamp["before"] + stamp["after"] for stamp in stamps]
    has_two_periods = len(set(periods)) == 2
    afternoon = {period for period in set(periods) if re.search(r"(?i)\bp\.?\s?m\b", period)}
    for earlier, later in itertools.pairwise(range(len(stamps))):
        is_next_period = periods[earlier] != periods[later] and stamps[earlier]["date"] == stamps[later]["date"]
        if is_next_period and (has_two_periods or clocks[later] < clocks[earlier] or periods[earlier] in afternoon):
            afternoon.add(periods[later])
    return [clock + _NOON * (period in afternoon) for clock, period in zip(clocks, periods, strict=True)]
