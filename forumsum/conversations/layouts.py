"""Transcripts whose turns start with another header than "Name:". A layout counts only where its header repeats."""

import re
from collections import Counter

from forumsum.conversations.speaker_names import NEVER_A_NAME, is_field_label, looks_like_name
from forumsum.conversations.timestamps import LOOSE_TIMESTAMP, TIMESTAMP
from forumsum.conversations.types import Turn

_NAME = r"(?P<name>\d{0,4}[^\W\d][^\n:：\[\]]{0,59}?)"
_SPACE = r"[^\S\n]{0,8}"
_END = rf"{_SPACE}$"
_RANGE = r"[\d:.,]{5,12} --> [\d:.,]{5,12}"
_STAMP = rf"(?:{_RANGE}|{TIMESTAMP}|[\[(]{LOOSE_TIMESTAMP}[\])])"
_ZOOM_HEADERS = [
    # "09:00:15 From Ann to Everyone:". Older versions pad with two spaces in every language.
    rf"{TIMESTAMP}\s{{1,3}}\w[^\WA-Z]{{0,4}}  (?P<name>[^\n:]{{1,60}}?)(?:  \w{{1,5}}  [^\n:]{{1,90}}:| :)",
    rf"{TIMESTAMP}\s{{1,3}}(?:From|Von|De|Da|Van) {{1,2}}(?P<name>[^\n:]{{1,60}}?)"
    r"(?: {1,2}(?:[Tt]o|[Aa]n|a|à|À|[Pp]ara|[Aa]an) {1,2}[^\n:]{1,90})? ?:",
    rf"{TIMESTAMP}\t(?P<name>[^\n\t]{{1,60}}):\t",
]
_TIMED_HEADERS = [
    # Otter, Teams, Slack and Telegram: "Ann  0:03". Discord: "Ann — Today at 10:32".
    rf"\[?{_NAME}\]?(?P<gap>,?[^\S\n]{{1,8}}(?:[-–|] )?){_STAMP}:?{_END}",
    rf"{_NAME}(?P<gap> — ){LOOSE_TIMESTAMP}{_END}",
    rf"{_STAMP}(?P<gap>{_SPACE}(?:[-–|] )?){_NAME}{_END}",
    rf"{_NAME}{_SPACE}\n{_STAMP}{_END}",
    rf"{_STAMP}{_SPACE}\n{_NAME}{_END}",
    # The text follows on the same line. Teams and Rev: "Ann   0:03 text". LINE: time, name and text between tabs.
    rf"{_NAME}(?P<gap> {{2,8}}|\t){_STAMP}(?=[^\S\n]++\S)",
    rf"{_STAMP}\t(?P<name>[^\n\t]{{1,60}})\t",
    # Teams' transcript pane: "Ann 0 minutes 3 seconds", optionally below the initials, the name and the time.
    rf"(?:(?:[A-Z]{{1,3}}\n\n?)?[^\n]{{1,60}}\n\d[^\n]{{0,40}}\d:\d\d\n)?{_NAME}"
    rf"(?: \d\d? (?:hour|minute|second)s?){{1,3}}{_END}",
]
_BRACKET_HEADERS = [
    rf"(?:{_STAMP}{_SPACE})?\[{_NAME}\](?![(\[]):?",
    r"<[@+]?(?P<name>[^\W\d][^\s<>/]{0,39})>(?= )",
]
_ZOOM_LAYOUTS = [re.compile(f"^{header}", re.MULTILINE) for header in _ZOOM_HEADERS]
_TIMED_LAYOUTS = _ZOOM_LAYOUTS + [re.compile(f"^{header}", re.MULTILINE) for header in _TIMED_HEADERS]
_BRACKET_LAYOUTS = [re.compile(f"^ ?{header}", re.MULTILINE) for header in _BRACKET_HEADERS]
_TIMED_LINE = re.compile(rf"^{TIMESTAMP}\s", re.MULTILINE)
_TIME_HINT = re.compile(r":\d")
_BRACKET_HINT = re.compile(r"\n ?[\[<]|\d\]? ?\[")
_PLAIN_LABEL = re.compile(r"^([^\W\d][^\n:]{0,40}): ", re.MULTILINE)
_ZERO_OFFSET = re.compile(r"(?<![\d:])00?:\d\d")
_MAX_PREAMBLE_LINES = 30


def parse_layout(text: str) -> tuple[Turn, ...]:
    """The turns under the layout with the most headers, or none. Lines of `text` end in "\\n"."""
    layouts = [
        *(_TIMED_LAYOUTS if _TIME_HINT.search(text) else ()),
        *(_BRACKET_LAYOUTS if _BRACKET_HINT.search(text) else ()),
    ]
    headers = max((_find_headers(layout, text) for layout in layouts), key=len, default=[])
    if not headers:
        return ()
    ends = [header.start() for header in headers[1:]] + [len(text)]
    turns = [Turn("", text[: headers[0].start()].strip())]
    for header, end in zip(headers, ends, strict=True):
        lines = (line.removeprefix("\t").rstrip() for line in text[header.end() : end].splitlines())
        turns.append(Turn(" ".join(header["name"].split()), "\n".join(lines).strip()))
    return tuple(turn for turn in turns if turn.speaker or turn.text)


def _find_headers(layout: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """The matches of `layout` that start a turn, or none if the text does not have this layout."""
    matches = list(layout.finditer(text))
    is_zoom_chat = layout in _ZOOM_LAYOUTS and bool(matches) and matches[0].start() == 0
    if is_zoom_chat and len(matches) >= 0.9 * len(_TIMED_LINE.findall(text)):
        return matches  # The header is unambiguous, so any display name is valid.
    if len(matches) < 2:
        return []
    name_counts = Counter(match["name"] for match in matches)
    usual_gap = Counter(match.groupdict().get("gap") for match in matches).most_common(1)[0][0]
    headers: list[re.Match[str]] = []
    for match in matches:
        name = match["name"]
        if NEVER_A_NAME.search(name) or not looks_like_name(name) or is_field_label(name):
            continue
        # A message such as "Around 10:30" has the shape of a header too.
        follows_header = bool(headers) and not text[headers[-1].end() : match.start()].strip()
        if name_counts[name] > 1 or (match.groupdict().get("gap") == usual_gap and not follows_header):
            headers.append(match)
    if len(headers) < max(2, 0.6 * len(matches)):
        return []
    preamble = text[: headers[0].start()].strip()
    # An agenda has this layout too, but no recurring name, and its times are not offsets into a recording.
    is_dialogue = any(name_counts[header["name"]] > 1 for header in headers) or _ZERO_OFFSET.search(headers[0][0])
    if preamble and (not is_dialogue or preamble.count("\n") >= _MAX_PREAMBLE_LINES):
        return []
    labels = [name for name in _PLAIN_LABEL.findall(text) if looks_like_name(name) and not is_field_label(name)]
    is_plain_transcript = len(labels) >= len(headers) and bool(preamble)
    return [] if is_plain_transcript else headers
