"""Less common forms of the supported exports, which must not be misread without a notice."""

import collections
import json

import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from forumsum import Turn
from forumsum.errors import UserError
from forumsum.sources.forums.mail_text import extract_body
from forumsum.sources.reading import read_conversations

TURNS = (Turn("Ann Lee", "Is 3 < 4 > 2?"), Turn("bo the builder", "Yes."), Turn("Ann Lee", "Good."))
CUE_TIME = "00:00:0{index}.000 --> 00:00:0{index}.900\n"


def format_turns(template, turns=TURNS):
    return "".join(template.format(index=index, name=turn.speaker, text=turn.text) for index, turn in enumerate(turns))


@pytest.mark.parametrize(
    ("name", "header", "template"),
    [
        ("zoom.vtt", "WEBVTT\n\n", CUE_TIME + "{name}: {text}\n\n"),
        ("webex.vtt", "WEBVTT\n\n", '{index} "{name}" (123)\n' + CUE_TIME + "{text}\n\n"),
        ("meet.vtt", "WEBVTT\n\n", CUE_TIME + "({name})\n{text}\n\n"),
        ("meet.sbv", "", "0:00:0{index}.000,0:00:0{index}.900\n{name}: {text}\n\n"),
        ("group.txt", "1/5/24, 9:00 - Cy added you\n" * 9, "1/5/24, 10:0{index} - {name}: {text}\n"),
        ("group.txt", "1/5/24, 9:00 - Cy nennt die Gruppe „A: B“\n", "1/5/24, 10:0{index} - {name}: {text}\n"),
        ("group.txt", "1/5/24, 9:00 - Cy a choisi « A: B »\n", "1/5/24, 10:0{index} - {name}: {text}\n"),
    ],
)
def test_export_gives_same_turns(load, name, header, template):
    assert load(name, header + format_turns(template))[0].turns == TURNS


def test_unidentified_voice_starts_a_turn(load):
    turns = (Turn("Ann", "Hi."), Turn("", "Hello."))
    text = "WEBVTT\n\n" + format_turns(CUE_TIME + "<v {name}>{text}</v>\n\n", turns)
    assert load("a.vtt", text)[0].turns == (turns[0], Turn("Unknown", "Hello."))


@pytest.mark.parametrize("text", ["<immediately>", "<comedian voice>", "<medium rare>", "<vomits>"])
def test_whatsapp_keeps_typed_angle_brackets(load, text):
    chat = f"1/5/24, 10:00 - Ann: {text}\n1/5/24, 10:01 - Bo: <Multimedia omitido>\n"
    assert load("a.txt", chat)[0].turns == (Turn("Ann", text),)


def test_terminal_title_and_hyperlink_codes_are_removed(load):
    text = "\x1b]0;title\x07Ann: hi\nBo: \x1b]8;;http://a.test\x1b\\link\x1b]8;;\x1b\\"
    assert load("a.txt", text)[0].turns == (Turn("Ann", "hi"), Turn("Bo", "link"))


@pytest.mark.parametrize(
    "content",
    [{"text": [{"type": "bold", "text": "Hi"}, {"type": "plain", "text": " there"}]}, {"transcript": "Hi there"}],
)
def test_turn_text_from_spans_or_transcript_key(load, content):
    row = {"utterances": [{"speaker": "Ann", **content}]}
    assert load("a.json", json.dumps(row))[0].turns == (Turn("Ann", "Hi there"),)


@pytest.mark.parametrize("column", ["thread_ts", "CallSid", "meeting_id"])
def test_thread_column_with_one_blank_groups_posts(load, column):
    table = f"{column},speaker,text\na,Ann,hi\n,Bo,yo\nb,Cy,x\nc,Di,y\nc,Cy,z\n"
    assert [(each.id, len(each.turns)) for each in load("a.csv", table)] == [("a", 2), ("b", 1), ("c", 2)]


@pytest.mark.parametrize(("column", "has_notice"), [("subject", True), ("group", True), ("date", False)])
def test_unused_column_that_divides_table_is_reported(load, caplog, column, has_notice):
    assert len(load("a.csv", f"{column},speaker,text\na,Ann,hi\na,Bo,yo\nb,Cy,x\nb,Di,y\n")) == 1
    assert ("--thread-column" in caplog.text) == has_notice


@pytest.fixture(params=["parquet", "arrow"])
def load_table(request, tmp_path):
    def read_speakers(names, columns):
        path = tmp_path / f"a.{request.param}"
        write_table = pyarrow.parquet.write_table if request.param == "parquet" else pyarrow.feather.write_feather
        write_table(pyarrow.table(columns, names=names), path)
        return ["".join(turn.speaker for turn in each.turns) for each in read_conversations(path)]

    return read_speakers


def test_columnar_file_keeps_numeric_and_map_columns(load_table):
    posts = [[1.0, 1.0, 2.0, 2.0], [2.0, 1.0, 1.0, 2.0], list("ABCD"), list("wxyz")]
    assert load_table(["meeting_id", "turn", "speaker", "text"], posts) == ["BA", "CD"]
    assert load_table(["utterances", "speakers"], [[["x", "y"]], [[0, 1]]]) == ["01"]
    map_type = pyarrow.list_(pyarrow.map_(pyarrow.string(), pyarrow.string()))
    assert load_table(["turns"], [pyarrow.array([[[("speaker", "A"), ("text", "x")]]], map_type)]) == ["A"]


def test_columnar_file_with_duplicate_names(load_table):
    assert load_table(["dialogue", "", ""], [["A: x"], ["y"], ["z"]]) == ["A"]
    with pytest.raises(UserError, match="two columns are named 'dialogue'"):
        load_table(["dialogue", "dialogue"], [["A: x"], ["B: y"]])


@pytest.mark.parametrize(
    "attribution",
    [
        "ср, 1 мая 2024 г. в 10:00, Ann Lee <\nann@a.test>:",
        "2024-05-01 10:00 GMT+02:00 Ann Lee <ann@a.test>\nwrote:",
        "2024년 5월 1일 (수) 오전 10:00, Ann <ann@a.test>님이 작성:",
        "1. 5. 2024 v 10:00 odesílatel Ann <ann@a.test> napsal:",
        "W dniu 1.05.2024 o 10:00, Ann pisze:",
    ],
)
def test_attribution_is_removed_with_its_quotation(attribution):
    body = f"Yes.\n\n{attribution}\n> Tea?"
    assert extract_body(body, "Bo", collections.Counter(), is_reply=True, keep_quotes=False) == "Yes."
