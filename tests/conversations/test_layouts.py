"""Turn headers of meeting apps, and lines that only resemble them."""

import pytest

from forumsum.conversations.transcript import parse_transcript
from forumsum.conversations.types import Turn


def format_turns(template, turns):
    lines = (template.format(index=index, name=turn.speaker, text=turn.text) for index, turn in enumerate(turns))
    return "\n".join(lines)


@pytest.mark.parametrize(
    "template",
    [
        "{name}   0:0{index} {text}",
        "{name}    00:00:0{index}    {text}",
        "10:0{index}\t{name}\t{text}",
        "[01/05/2024 10:0{index}] {name}\n{text}\n",
        "AL\n\n{name}\n0 minutes {index} seconds0:0{index}\n{name} 0 minutes {index} seconds\n{text}",
    ],
)
def test_header_layout(template):
    turns = (Turn("Ann Lee", "Ready?"), Turn("2cool", "Yes."), Turn("Ann Lee", "Good."))
    assert parse_transcript(format_turns(template, turns)) == turns


@pytest.mark.parametrize("template", ["10:00:0{index} From {name} To Everyone:\n\t{text}", "00:01:00\t{name}:\t{text}"])
@pytest.mark.parametrize("turn_count", [1, 3])
def test_zoom_chat_accepts_any_display_name(template, turn_count):
    turns = (Turn("bo the builder", "Hi.\nPlan: tea"), Turn("Yahoo! Jo", "Yes."), Turn("Ann", "Good."))[:turn_count]
    assert parse_transcript(format_turns(template, turns)) == turns


def test_name_that_resembles_zoom_prefix():
    turns = (Turn("Van Dam", "Hi."), Turn("Ann", "Bye."))
    assert parse_transcript(format_turns("10:00:0{index} {name}: {text}", turns)) == turns


def test_title_above_speakers_who_speak_once():
    turns = (Turn("Ann", "Hi."), Turn("Bob", "Bye."))
    assert parse_transcript("Sync\n" + format_turns("{name}   0:0{index}\n{text}", turns)) == (Turn("", "Sync"), *turns)


def test_sound_event_is_no_speaker():
    assert parse_transcript("[vet] hi\n[laughs] so\n[owner] bye") == (
        Turn("vet", "hi\n[laughs] so"),
        Turn("owner", "bye"),
    )
    captions = "[Music]\nwelcome back\n[Applause]\nthank you"
    assert parse_transcript(captions) == (Turn("", captions),)
