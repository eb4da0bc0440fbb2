"""WebVTT, SRT and SBV captions from meeting apps and speech recognizers. A speaker's adjacent cues are one turn."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from forumsum.conversations.transcript import parse_transcript
from forumsum.conversations.types import Turn
from forumsum.errors import UserError
from forumsum.sources.forums.file import ForumFile
from forumsum.sources.forums.posts import Found
from forumsum.sources.problems import Problems

_START = re.compile(
    r"[\s\ufeff]*+(?:(?P<vtt>WEBVTT)\b|(?P<srt>\d+\s+\d+:\d\d:\d\d[,.]\d+ *--> *\d)"
    r"|(?P<sbv>\d+:\d\d:\d\d\.\d{3},\d+:\d\d:\d\d\.))"
)
_LITERAL_BRACKET = re.compile(r"<(?!/?[a-zA-Z]|\d+:\d)")
_WEBEX_IDENTIFIER = re.compile(r'\d+ "(.+)"')
# Zoom writes "Name: text" in each cue, and Google Meet writes "(Name)" on a line above the text.
_ZOOM_LABEL = re.compile(r"([^\n:]{1,60}):\s(.*)", re.DOTALL)
_MEET_LABEL = re.compile(r"^\(([^\n]{1,60})\)\n", re.MULTILINE)
_UNKNOWN_SPEAKER = "Unknown"
_VOICE_START = re.compile(r"(?=<v[ .])")
_WORD_TIME = re.compile(r"<\d\d:\d\d")
_TURN_MARK = re.compile(r"^(?:>>|-) ?(?=[^\n:]{1,60}:\s)", re.MULTILINE)


def recognises(name: str, head: str) -> bool:
    return bool(_START.match(head))


def read(file: ForumFile) -> Iterator[Found]:
    yield file.make_piece(parse_turns(file.read_text(), file.origin, file.problems))


def parse_turns(text: str, origin: str, problems: Problems) -> list[Turn]:
    import webvtt

    start = _START.match(text)
    try:
        captions = webvtt.from_string(text.lstrip(), format=(start and start.lastgroup) or "srt")
    except webvtt.WebVTTError as error:
        raise UserError(f"{origin} cannot be read as captions ({error}). Export it again.") from None
    for issue in captions.parse_issues:
        problems.reject("is no valid cue", origin, issue.line)
    cues = [
        webvtt.Caption(text=_LITERAL_BRACKET.sub("&lt;", part), identifier=cue.identifier)
        for cue in captions.captions
        for part in _VOICE_START.split(cue.raw_text)
        if part
    ]
    return _merge_adjacent(
        _parse_labelled_cues(cues) or _parse_cue_lines(cues, is_rolling=bool(_WORD_TIME.search(text)))
    )


def _parse_labelled_cues(cues: list[Any]) -> list[Turn]:
    """The cues as turns if the exporter marks their speakers, and otherwise an empty list."""
    if any(cue.voice for cue in cues):
        # Teams writes "<v >" for a speaker that it has not identified.
        names = [cue.voice or (_UNKNOWN_SPEAKER if cue.raw_text.startswith("<v ") else "") for cue in cues]
        return [Turn(name, cue.text) for name, cue in zip(names, cues, strict=True)]
    texts = [cue.text for cue in cues]
    identifiers = [_WEBEX_IDENTIFIER.match(cue.identifier or "") for cue in cues]
    if any(identifiers):
        return [Turn(match[1] if match else "", text) for match, text in zip(identifiers, texts, strict=True)]
    if len(cues) > 1 and all(map(_MEET_LABEL.match, texts)):
        parts = _MEET_LABEL.split("\n".join(texts))
        pairs = zip(parts[1::2], parts[2::2], strict=True)
        return [Turn(name, text.rstrip().removesuffix("\n-")) for name, text in pairs]
    labels = [None if "\n" in text else _ZOOM_LABEL.match(_TURN_MARK.sub("", text)) for text in texts]
    if len(cues) > 1 and sum(map(bool, labels)) >= 0.9 * len(cues):
        return [Turn(*match.groups()) if match else Turn("", text) for match, text in zip(labels, texts, strict=True)]
    return []


def _parse_cue_lines(cues: list[Any], *, is_rolling: bool) -> list[Turn]:
    lines = [line.strip() for cue in cues for line in cue.text.splitlines() if line.strip()]
    if is_rolling:  # Rolling captions show each line in several cues.
        lines = [line for line, _ in itertools.groupby(lines)]
    return list(parse_transcript(_TURN_MARK.sub("", "\n".join(lines))))


def _merge_adjacent(cues: list[Turn]) -> list[Turn]:
    """A cue without a speaker continues the turn before it."""
    turns: list[tuple[str, list[str]]] = []
    for cue in cues:
        if words := cue.text.split():
            if not turns or cue.speaker not in ("", turns[-1][0]):
                turns.append((cue.speaker, []))
            turns[-1][1].extend(words)
    return [Turn(speaker, " ".join(words)) for speaker, words in turns]
