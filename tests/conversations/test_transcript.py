import json

import py7zr
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forumsum.conversations.transcript import format_transcript, parse_transcript
from forumsum.conversations.types import Turn

CLEAN = (Turn("Ann", "hi there"), Turn("Bob", "bye"))


@pytest.mark.parametrize(
    "text",
    [
        "Ann: hi there\nBob: bye",
        "Ann: hi there\r\nBob: bye\r\n",
        "Ann: hi there\rBob: bye",
        "\n\nAnn:  hi there \n \nBob: bye\n\n",
        "Ann:hi there\nBob:bye",
        "Ann : hi there\nBob\t:\tbye",
        "Ann：hi there\nBob： bye",
        "Ann: hi there\n    Bob: bye",
        "Ann:\nhi there\n\nBob:\nbye",
        "**Ann:** hi there\n**Bob**: bye",
        "[10:32] Ann: hi there\n[10:33:05] Bob: bye",
        "10:32 Ann: hi there\n9:05 pm Bob: bye",
        "12/31/20, 10:32\u202fPM - Ann: hi there\n\u200e[31.12.2020, 22:33:01] Bob: bye",
        "2020-12-31T22:32:00Z Ann: hi there\n[11:50, 11/20/2018] Bob: bye",
        "Ann (10:32): hi there\nBob [2020-12-31 10:33]: bye",
        "[10:32] <Ann> hi there\n[10:33] <@Bob> bye",
    ],
)
def test_ways_to_write_the_same_turns(text):
    assert parse_transcript(text) == CLEAN


@pytest.mark.parametrize(
    "line",
    [
        "and a second line",
        "10:30 works",
        "10:30",
        "At 10:30 then",
        "Monday 9:15",
        "https://example.org/a:b",
        "See https://example.org",
        "mailto:bob@example.org",
        "localhost:8080",
        "example.org:443 is down",
        "John 3:16",
        r"C:\Users\ann",
        "std::vector",
        "here is the list: eggs",
        "The plan: eggs",
        "for example: eggs",
        "Ingredients:",
        "Thanks :)",
        "> Bob: quoted",
        "- eggs: 2",
        "  port: 80",
        '{"a": 1}',
        "好的，我觉得这样：明天",
    ],
)
def test_a_line_without_a_speaker_continues_the_message(line):
    assert parse_transcript(f"Ann: first\n{line}\nBob: bye") == (Turn("Ann", f"first\n{line}"), Turn("Bob", "bye"))


@pytest.mark.parametrize(
    "name",
    ["猫", "zőe_7", "#Person1#", "user 1", "Kay, Michael", "Mr. A. O’Neil", "a@b.org", "[deleted]", "42", "Will"],
)
def test_unusual_names(name):
    assert parse_transcript(f"Ann: hi\n{name}: at 10:30: ok") == (Turn("Ann", "hi"), Turn(name, "at 10:30: ok"))


def test_a_doubtful_name_counts_once_it_recurs():
    turns = parse_transcript("my best friend: hi\nAnn: yes\nmy best friend: bye\nAnn :(\nAnn:")
    assert [turn.speaker for turn in turns] == ["my best friend", "Ann", "my best friend", "Ann", "Ann"]
    assert [turn.text for turn in turns[3:]] == [":(", ""]


def test_text_without_speakers():
    document = "Prices rose at 10:30.\n\nNote: they fell later."
    assert parse_transcript(document) == (Turn("", document),)
    assert parse_transcript("Monday's call\nAnn: hi there\nBob: bye") == (Turn("", "Monday's call"), *CLEAN)
    assert parse_transcript(" \r\n") == ()


def test_only_a_line_end_starts_a_turn():
    assert parse_transcript("ana: ask bo: done </s> <n> ok") == (Turn("ana", "ask bo: done </s> <n> ok"),)


def test_format_gives_one_line_per_turn():
    turns = [Turn("Ann", " a\r\n\tb\xa0 c "), Turn("", "no one"), Turn("Mary\nAnn", "d"), Turn("Bob", "")]
    assert format_transcript(turns) == "Ann: a b c\nno one\nMary Ann: d\nBob:"


@given(st.lists(st.tuples(st.sampled_from(["Ann", "bo_2", "猫", "Mary Ann"]), st.text().filter(str.split)), min_size=1))
def test_round_trip_changes_only_white_space(pairs):
    text = format_transcript(Turn(*pair) for pair in pairs)
    assert parse_transcript(text) == tuple(Turn(name, " ".join(said.split())) for name, said in pairs)


@given(st.text("aB1 :：\n[]()*/<>"))
def test_parsing_loses_no_letter(text):
    kept = "".join(turn.speaker + turn.text for turn in parse_transcript(text))
    assert [letter for letter in kept if letter.isalpha()] == [letter for letter in text if letter.isalpha()]


@pytest.mark.parametrize("unit", ["a", " ", ":", "1:", "[", "a b ", "x\n", "1:11 "])
def test_a_long_run_of_near_labels_continues_the_message(unit):
    text = f"hi\n{unit * 50_000}!"
    assert parse_transcript(f"Ann: {text}") == (Turn("Ann", text),)


def test_samsum_means_are_the_papers(shared_data, tmp_path):
    with py7zr.SevenZipFile(shared_data / "samsum" / "corpus.7z") as archive:
        archive.extract(tmp_path, ["train.json"])
    chats = [parse_transcript(row["dialogue"]) for row in json.loads((tmp_path / "train.json").read_bytes())]
    chats = [turns for turns in chats if turns]
    words = sum(len(format_transcript(turns).split()) for turns in chats)
    speakers = sum(len({turn.speaker for turn in turns}) for turns in chats)
    means = [total / len(chats) for total in (words, sum(map(len, chats)), speakers)]
    assert means == pytest.approx([93.79, 11.17, 2.40], abs=0.01)


THREE_TURNS = (Turn("Ann Lee", "Shall we start?"), Turn("Bob", "Yes.\nAgenda: two items"), Turn("Ann Lee", "Good."))


@pytest.mark.parametrize(
    "template",
    [
        "10:0{index}:15 From  {name}  to  Everyone:\n\t{text}",
        "2024-05-01 10:0{index}:15 From {name} to Cy Park(Direct Message):\n\t{text}",
        "10:0{index}:15\t From {name} : {text}",
        "10:0{index}:15 Von  {name}  an  Alle:\n\t{text}",
        "00:0{index}:15\t{name}:\t{text}",
        "{name}   0:0{index}\n{text}\n",
        "{name} (00:0{index}):\n{text}\n",
        "{name} 1:0{index} PM\n{text}",
        "{name}, [01.05.2024 10:0{index}]\n{text}\n",
        "{name} — Today at 10:0{index} AM\n{text}",
        "[{name}] 10:0{index}:15\n{text}\n",
        "[Yesterday 10:0{index} AM] {name}\n{text}\n",
        "00:0{index}:15 {name}\n{text}\n",
        "{name}\n0:0{index}\n{text}\n",
        "0:0:{index}.0 --> 0:0:{index}.950\n{name}\n{text}",
        "[{name}] {text}",
        "[10:0{index}] [{name}] {text}",
        "[May 1, 2024 10:0{index}] {name}: {text}",
        "1 mai 2024 à 10:0{index} - {name}: {text}",
        "5/1/24, 1:0{index}:15 PM: {name}: {text}",
    ],
)
def test_turn_header_layouts(template):
    lines = (template.format(index=index, name=turn.speaker, text=turn.text) for index, turn in enumerate(THREE_TURNS))
    assert parse_transcript("\n".join(lines)) == THREE_TURNS


def test_header_layout_keeps_title_and_messages_ending_in_time():
    text = "Weekly call\n\nAnn  0:01\nWhen?\n\nBob  0:05\nAround 10:30\n\nAnn  0:09\nFine."
    expected = (Turn("", "Weekly call"), Turn("Ann", "When?"), Turn("Bob", "Around 10:30"), Turn("Ann", "Fine."))
    assert parse_transcript(text) == expected


@pytest.mark.parametrize(
    "document",
    [
        "Sources\n[1] A book\n[2] A paper",
        "[INFO] started\n[ERROR] failed\n[INFO] stopped",
        "The program\n9:00 Welcome\nIn the hall.\n10:00 Coffee\nOutside.",
        "0:01\nso today we are baking\n0:05\nand it is going to be good",
        "[docs](http://a.test) explain it\n[docs](http://b.test) too",
    ],
)
def test_document_resembling_layout_has_no_speakers(document):
    assert parse_transcript(document) == (Turn("", document),)


@pytest.mark.parametrize("label", ["Note", "P.S.", "EDIT 2", "ERROR", "Status", "Warning message", "ValueError"])
def test_field_label_stays_inside_turn(label):
    message = f"look\n{label}: one\n{label}: two"
    assert parse_transcript(f"Ann: {message}\nBob: bye") == (Turn("Ann", message), Turn("Bob", "bye"))


@pytest.mark.parametrize("name", ["Subject", "Adam Price", "System"])
def test_speaker_resembling_field_label(name):
    turns = (Turn("Interviewer", "Ready?"), Turn(name, "Yes.")) * 2
    assert parse_transcript(format_transcript(turns)) == turns


def test_pasted_fields_stay_inside_long_message():
    message = "It fails.\n" * 12 + "Package: tea\nVersion: 2\nFlavor: green\nOrigin: hills\nthen\nRunning under: Linux"
    assert parse_transcript(f"Ann: {message}\nbo_2: bye") == (Turn("Ann", message), Turn("bo_2", "bye"))


@pytest.mark.parametrize(
    "template", ["{0}: [00:00:03] {1}", "{0}: (00:03)\n{1}", "[00:01.000 --> 00:03.000]  {0}: {1}"]
)
def test_recording_offsets_are_removed(template):
    assert parse_transcript("\n".join(template.format(turn.speaker, turn.text) for turn in CLEAN)) == CLEAN


def test_typed_time_at_start_of_one_message_is_kept():
    assert parse_transcript("Ann: when?\nBob: (10:30) ok")[1] == Turn("Bob", "(10:30) ok")


@pytest.mark.parametrize(
    "fields", ["Duration: 54.6s", "Codename:   teapot", "It printed:\nBrewer: none", "Version: 2\nSuggests: milk"]
)
@pytest.mark.parametrize("reply", [Turn("Bob", "Try again, please."), Turn("Cy Park", "42")])
def test_unknown_field_stays_inside_long_message(fields, reply):
    message = "It fails.\n" * 12 + fields
    assert parse_transcript(f"Ann Lee: {message}\n{format_transcript([reply])}") == (Turn("Ann Lee", message), reply)
