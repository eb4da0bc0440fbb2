"""Captions and the exports of WhatsApp, Messenger and Telegram."""

import datetime
import json

import pytest

from forumsum import Turn
from forumsum.sources.forums.reading import read_threads
from forumsum.sources.reading import read_conversations

TURNS = (Turn("Zoë Adam", "Tea at 5:30? My treat."), Turn("Bo", "Yes & cake"), Turn("Zoë Adam", "Good."))
CUE_TIMES = [f"00:00:0{second}.000 --> 00:00:0{second}.900" for second in range(4)]
INLINE = ["Zoë Adam: Tea at 5:30?", "My treat.", "Bo: Yes &amp; <i>cake</i>", "Zoë Adam: Good."]
VOICES = ["<v Zoë Adam>Tea at\n5:30?</v>", "<v Zoë Adam>My treat.</v>", "<v.loud Bo>Yes &amp; cake\n<v Zoë Adam>Good."]


def format_cues(texts):
    return "".join(f"{index + 1}\n{CUE_TIMES[index]}\n{text}\n\n" for index, text in enumerate(texts))


CALLS = {
    "inline.vtt": "WEBVTT\n\nNOTE made by a test\n\n" + format_cues(INLINE),
    "voices.vtt": "\ufeffWEBVTT\r\n\r\n" + format_cues(VOICES).replace("\n", "\r\n"),
    "inline.srt": format_cues(INLINE).replace(".000", ",000").replace(".900", ",900").replace("&amp;", "&"),
    "captions.txt": "WEBVTT\n\n" + format_cues(INLINE),
    "chat.txt": "".join(f"10:00:00 From {turn.speaker} to Everyone:\n\t{turn.text}\n" for turn in TURNS),
}


@pytest.mark.parametrize("name", CALLS)
def test_call_transcript_as_file_directory_and_import(write, tmp_path, name):
    path = write(name, CALLS[name])
    for conversations in (read_conversations(path), read_conversations(tmp_path), read_threads([path])):
        assert [(each.id, each.turns) for each in conversations] == [(name.partition(".")[0], TURNS)]


def test_invalid_cue_is_reported(load, caplog):
    load("a.vtt", CALLS["inline.vtt"] + "00:09 -> 00:10\nBo: lost\n")
    assert "no valid cue" in caplog.text


def test_rolling_captions_give_each_line_once(load):
    cues = ["good<00:00:00.500><c> morning</c>", "good morning", "good morning\nto<00:00:02.500><c> you</c>"]
    assert load("a.vtt", "WEBVTT\n\n" + format_cues(cues))[0].turns == (Turn("", "good morning to you"),)


@pytest.mark.parametrize(
    "stamp",
    [
        "01.05.24, 7:10 abends - ",
        "1/5/24, 7:10\u202fp.\u00a0m. - ",
        "[2024/5/1 晚上7:10:02] ",
        "2024年5月1日 19:10 - ",
        "2024. 5. 1. 오후 7:10 - ",
        "[1.5.2024 klo 19.10.02] ",
        "2024-05-01, 19 h 10 - ",
        "19:10, 01/05/2024 - ",
        "1.05.24 г., 19:10 ч. - ",
        "1/5/24, शाम 7:10 - ",
        "\u200f١\u200f/٥\u200f/٢٠٢٤، ٧:١٠ م - ",
        "۱۴۰۳/۲/۳۱،\u200f ۱۹:۱۰ - ",
        "5/1/24, 7:10:02 PM: ",
        "01.05.24 19:10:02: ",
    ],
)
def test_whatsapp_timestamp_locales(write, stamp):
    path = write("a.txt", f"{stamp}Bo joined\n" + "".join(f"{stamp}{turn.speaker}: {turn.text}\n" for turn in TURNS))
    assert [each.turns for each in (*read_conversations(path), *read_threads([path]))] == [TURNS, TURNS]


def test_name_after_timestamp_is_not_day_period(load):
    (conversation,) = load("a.txt", "5/1/24 7:10 Ann: Plan: tea\n5/1/24 7:11 Bo: Yes\n5/1/24 7:12 Ann: Good")
    assert conversation.turns == (Turn("Ann", "Plan: tea"), Turn("Bo", "Yes"), Turn("Ann", "Good"))


@pytest.mark.parametrize("periods", [("上午", "下午"), ("ص", "م")])
def test_long_whatsapp_chat_is_split_by_inferred_day_period(write, periods):
    starts = [datetime.datetime(2020, 3, 1, 23), datetime.datetime(2020, 3, 2, 11, 30)]
    times = [start + datetime.timedelta(minutes=minute) for start in starts for minute in range(120)]
    path = write(
        "a.txt", "".join(f"{time:%Y/%m/%d} {periods[time.hour >= 12]}{time:%I:%M} - Ana: hi\n" for time in times)
    )
    assert [len(each.turns) for each in read_threads([path])] == [120, 120]


def test_messenger_parts_merge_oldest_first(write, tmp_path, caplog):
    def garble(text):
        return text.encode().decode("latin-1")

    turns = (*TURNS, Turn("Bo", "👍"), TURNS[2])
    messages = [
        {"sender_name": garble(turn.speaker), "timestamp_ms": time, "content": garble(turn.text)}
        for time, turn in enumerate(turns)
    ]
    messages.append({"sender_name": "Bo", "timestamp_ms": 9, "photos": [{"uri": "1.jpg"}]})
    for number, part in enumerate([messages[3:], messages[:3]], 1):
        write(f"inbox/zoe_1/message_{number}.json", json.dumps({"participants": [], "messages": part[::-1]}))
    assert [(each.id, each.turns) for each in read_conversations(tmp_path)] == [("zoe_1", turns)]
    assert "turns with no text: 1" in caplog.text


def test_encrypted_messenger_export(load):
    messages = [{"senderName": turn.speaker, "text": turn.text, "timestamp": time} for time, turn in enumerate(TURNS)]
    export = {"participants": ["Bo"], "threadName": "Bo_1", "messages": messages}
    assert [each.turns for each in load("Bo_1.json", json.dumps(export))] == [TURNS]


def make_telegram_chat(id):
    messages = [
        {"id": index, "type": "message", "from": turn.speaker, "text": [turn.text[:2], {"text": turn.text[2:]}]}
        for index, turn in enumerate(TURNS)
    ]
    messages += [{"id": 8, "type": "service", "actor": "Bo", "text": ""}, {"id": 9, "from": None, "text": ""}]
    return {"name": "Tea", "type": "private_group", "id": id, "messages": messages}


def test_telegram_chat(load, caplog):
    assert [each.turns for each in load("result.json", json.dumps(make_telegram_chat(1)))] == [TURNS]
    assert "system notices: 1, turns with no text: 1" in caplog.text


def test_telegram_account_with_many_contacts(load):
    export = {
        "about": "",
        "contacts": {"list": [{"first_name": "Bo"}] * 5000},
        "chats": {"list": [make_telegram_chat(1)]},
        "left_chats": {"list": [make_telegram_chat(2)]},
    }
    found = load("result.json", json.dumps(export))
    assert [(each.id, each.turns) for each in found] == [("telegram/1", TURNS), ("telegram/2", TURNS)]


@pytest.mark.parametrize(
    ("template", "preamble"), [("```text\n{}```\n", ()), ("Our chat\n{}", (Turn("", "Our chat"),))]
)
def test_whatsapp_below_title_or_in_code_fence(load, template, preamble):
    chat = "".join(f"5/1/24, 7:10:02 PM: {turn.speaker}: {turn.text}\n" for turn in TURNS)
    assert load("a.txt", template.format(chat))[0].turns == preamble + TURNS


def test_decomposed_accents_name_same_speaker(load):
    assert {turn.speaker for turn in load("a.txt", "Zo\u00eb: hi\nZoe\u0308: bye")[0].turns} == {"Zo\u00eb"}
