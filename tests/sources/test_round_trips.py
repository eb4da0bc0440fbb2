"""A conversation that is written in any format, with the format's own writer where Python has one, reads back."""

import csv
import html
import io
import json
import re
from email.generator import BytesGenerator
from email.headerregistry import Address
from email.message import EmailMessage
from xml.sax.saxutils import quoteattr

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forumsum import Turn
from forumsum.sources.reading import read_conversations

WESTERN = ["tea", "é", "it’s", "€5", '"', "'", ",", ";", "|", "\\", "&amp;", "<b>", "{", "]", "=41", "10:30", "a_b"]
OTHER = ["猫", "😂", "Привет", "שלום"]
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
UNICODE = ["utf-8", "utf-8-sig", "utf-16"]


def conversations(words):
    """Each line starts with plain words, so that no format takes it for a speaker, a quote or markup."""
    middles = st.lists(st.sampled_from(words), min_size=1).map(" ".join)
    lines = st.builds("{} it is {}.".format, st.sampled_from(["So", "From"]), middles)
    texts = st.lists(lines, min_size=1, max_size=3).map("\n".join)
    return st.lists(st.builds(Turn, st.sampled_from(["Zoë", "bo_2", "Mary Ann"]), texts), min_size=1, max_size=4)


def transcript(turns):
    return "".join(f"{turn.speaker}: {turn.text}\n" for turn in turns)


def table(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def row(turns):
    return {"id": "a", "turns": [{"speaker": turn.speaker, "text": turn.text} for turn in turns]}


def as_json(value, **style):
    return json.dumps(value, ensure_ascii=False, **style) + "\n"


def paragraphs(text):
    return "".join(f"<p>{html.escape(line)}</p>\n" for line in text.split("\n"))


def discourse(turns):
    posts = [
        {"id": number, "post_number": number, "username": turn.speaker, "cooked": paragraphs(turn.text)}
        for number, turn in enumerate(turns, 1)
    ]
    return as_json({"post_stream": {"posts": posts[::-1]}, "id": 7, "title": ""}, indent=1)


def stack_exchange(turns):
    rows = [
        f'<row Id="{number}" PostTypeId="{min(number, 2)}" ParentId="1" OwnerDisplayName={quoteattr(turn.speaker)} '
        f"Body={quoteattr(paragraphs(turn.text))} />\n"
        for number, turn in enumerate(turns, 1)
    ]
    return f"<posts>\n{''.join(rows[::-1])}</posts>\n"


def reddit(turns):
    def body(text):
        return html.escape(re.sub(r"[\\&<\]_|]", r"\\\g<0>", text).replace("\n", "\n\n"), quote=False)

    thread = {"link_id": "t3_a", "parent_id": "t3_a"}
    return "".join(
        as_json({"id": f"c{time}", "author": turn.speaker, "body": body(turn.text), "created_utc": time, **thread})
        for time, turn in enumerate(turns)
    )


def slack(turns):
    messages = [
        {"ts": f"{time}.000100", "username": turn.speaker, "text": html.escape(turn.text, quote=False)}
        for time, turn in enumerate(turns, 8)
    ]
    return as_json(messages, indent=4)


TABLES = {
    "a.txt": transcript,
    "a.jsonl": lambda turns: as_json(row(turns)),
    "a.json": lambda turns: as_json([row(turns)], indent=1),
    "a.csv": lambda turns: table([("id", "dialogue"), ("a", transcript(turns))], ";"),
    "posts.tsv": lambda turns: table([("thread", "author", "text"), *(("a", t.speaker, t.text) for t in turns)], "\t"),
    "chat.txt": lambda turns: "".join(f"31/12/20, 10:00 - {transcript([turn])}" for turn in turns),
}
DUMPS = {"7.json": discourse, "Posts.xml": stack_exchange, "RC_2020-01": reddit, "2020-01-01.json": slack}


@pytest.fixture(scope="module")
def read_back(tmp_path_factory):
    folder = tmp_path_factory.mktemp("round-trips")

    def turns_in(name, content):
        (folder / name).write_bytes(content)
        (conversation,) = read_conversations(folder / name)
        return list(conversation.turns)

    return turns_in


@pytest.mark.parametrize("name", TABLES | DUMPS)
@settings(max_examples=25)
@given(data=st.data(), line_end=LINE_ENDS)
def test_text_formats(read_back, name, data, line_end):
    encoding = data.draw(st.sampled_from(UNICODE))
    turns = data.draw(conversations(WESTERN + OTHER))
    content = (TABLES | DUMPS)[name](turns).replace("\n", line_end).encode(encoding)
    assert read_back(name, content) == turns


@settings(max_examples=25)
@given(conversations(WESTERN + OTHER))
def test_parquet(read_back, turns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row(turns)]), file)
    assert read_back("a.parquet", file.getvalue()) == turns


@settings(max_examples=25)
@given(conversations(WESTERN + OTHER), LINE_ENDS, st.sampled_from(UNICODE))
def test_line_pairs(read_back, turns, line_end, encoding):
    turns = [Turn(turn.speaker, turn.text.replace("\n", " ")) for turn in turns]
    line = transcript(turns).replace("\n", " </s> ") + line_end
    assert read_back("a.source", line.encode(encoding)) == turns


@settings(max_examples=25)
@given(
    conversations(WESTERN + OTHER),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "gb18030"]),
    st.sampled_from(["8bit", "base64", "quoted-printable"]),
    st.sampled_from(["plain", "html"]),
)
def test_mbox(read_back, turns, line_end, charset, transfer, kind):
    file = io.BytesIO()
    for number, turn in enumerate(turns):
        mail = EmailMessage()
        mail["From"], mail["Message-ID"] = Address(turn.speaker, "a", "a.test"), f"<{number}@a.test>"
        mail["Date"], mail["References"] = f"1 Jan 2019 10:0{number} +0000", "<0@a.test>"
        text = paragraphs(turn.text) if kind == "html" else turn.text
        mail.set_content(text, subtype=kind, charset=charset, cte=transfer)
        mail.set_unixfrom("From a@a.test Tue Jan  1 10:00:00 2019")
        BytesGenerator(file, mangle_from_=True).flatten(mail, unixfrom=True, linesep=line_end)
    assert read_back("a.mbox", file.getvalue()) == turns
