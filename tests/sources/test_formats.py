import csv
import io
import json
import sys
import tarfile

import py7zr
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forumsum.conversations.types import Conversation, Turn
from forumsum.errors import UserError
from forumsum.sources import json_rows
from forumsum.sources.reading import read_conversations
from forumsum.sources.rows import MAX_CHARACTERS, MAX_DEPTH, MAX_TURNS

ROWS = [
    {"id": "1", "dialogue": 'Zoë: at 10:30, "ok"?\nBob: yes; see\nhttps://x.org', "summary": "They meet, at 10:30."},
    {"id": "2", "dialogue": "Mary Ann: it’s €5", "summary": "NA"},
]
EXPECTED = [
    Conversation(
        "1", (Turn("Zoë", 'at 10:30, "ok"?'), Turn("Bob", "yes; see\nhttps://x.org")), ("They meet, at 10:30.",)
    ),
    Conversation("2", (Turn("Mary Ann", "it’s €5"),), ("NA",)),
]
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def table(header=tuple(ROWS[0]), rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


SAVED = {
    "plain.csv": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "windows.csv": table(delimiter=";").replace("\n", "\r\n"),
    "excel_unicode.txt": table(delimiter="\t").encode("utf-16"),
    "tabs.TSV": table(delimiter="\t"),
    "bars.csv": table(delimiter="|", quoting=csv.QUOTE_ALL),
    "names.csv": table([" ID", "Dialogue ", "TARGET"]),
    "titles.csv": 'Dialogue,,\nExported "today; by: Ann\n,,\n' + table(),
    "sep.csv": "sep=;\n" + table(delimiter=";"),
    "gaps.csv": "\n" + table().replace("\n2,", "\n\n,,\n  \nid,dialogue,summary\n2,") + ",,\n",
    "spaces.csv": table().replace('1,"', '1.0, "').replace("Mary Ann", "Mary\xa0Ann"),
    "debris.csv": table().replace("NA", "\x1b[32mNA\x1b[0m\0"),
    "index.csv": table(["", *ROWS[0]], [{"": index, **row} for index, row in enumerate(ROWS)]),
    "lines.jsonl": "\n\n".join(LINES),
    "lines.json": "\r\n".join(LINES).encode("utf-16"),
    "commas.jsonl": f"// rows\n{LINES[0]},\n{LINES[1][:-1]},}}",
    "numbers.jsonl": [{**ROWS[0], "id": 1, "score": float("nan")}, {**ROWS[1], "id": 2.0}],
    "array.jsonl": json.dumps(ROWS),
    "array.json": json.dumps(ROWS, indent=2),
    "fenced.json": f"```json\n{json.dumps(ROWS, indent=2)}\n```",
    "objects.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "named.json": json.dumps({"conversations": ROWS}),
    "by_id.json": json.dumps({row["id"]: {"dialogue": row["dialogue"], "summary": row["summary"]} for row in ROWS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "pandas_split.json": json.dumps({"columns": list(COLUMNS), "data": [list(row.values()) for row in ROWS]}),
    "no_ending": "\n".join(LINES),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_equals_a_clean_one(load, caplog, name):
    assert load(name, SAVED[name]) == EXPECTED
    assert not caplog.text


def test_parquet(tmp_path, load):
    rows = [{**row, "embedding": [0.5] * 8} for row in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=1)
    assert list(read_conversations(tmp_path / "a.parquet")) == EXPECTED
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        load("b.parquet", (tmp_path / "a.parquet").read_bytes()[:-20])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n".join(LINES), EXPECTED),
        (json.dumps(ROWS, indent=1), EXPECTED),
        (table(), EXPECTED),
        ("[10:30] Ann: hi\n\nBob: id, text", [Conversation("1", (Turn("Ann", "hi"), Turn("Bob", "id, text")))]),
        ("{Ann} left.", [Conversation("1", (Turn("", "{Ann} left."),))]),
    ],
)
def test_standard_input(monkeypatch, text, expected):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert list(read_conversations("-")) == expected


@pytest.mark.parametrize(
    "content",
    [
        {"messages": [{"role": "Ann", "content": "hi"}, {"role": "Bob", "content": "bye"}]},
        [{"role": "Ann", "content": "hi"}, {"role": "Bob", "content": "bye"}],
        {"turns": ["Ann: hi", "Bob: bye"], "summaries": ["", ""]},
    ],
)
def test_json_that_is_one_conversation(load, content):
    assert load("a.json", json.dumps(content, indent=1)) == [Conversation("1", (Turn("Ann", "hi"), Turn("Bob", "bye")))]


WORDS = st.text(st.sampled_from('aé猫😂 ,;"\t\n\\{}[]1')).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=4), st.sampled_from(",;\t"), st.integers(1, 40))
def test_round_trips(tmp_path_factory, pairs, delimiter, chunk):
    rows = [{"turns": [{"speaker": "Ann", "text": text}], "summary": summary} for text, summary in pairs]
    cells = [{**row, "turns": json.dumps(row["turns"])} for row in rows]
    files = {
        "trip.json": json.dumps(rows, indent=chunk % 2 or None),
        "trip.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
        "trip.csv": table(rows[0], cells, delimiter=delimiter),
        "trip_repr.csv": table(rows[0], rows, delimiter=delimiter),
    }
    expected = [Conversation(str(n), (Turn("Ann", text),), (summary,)) for n, (text, summary) in enumerate(pairs, 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_CHUNK", chunk)
        for name, content in files.items():
            path = tmp_path_factory.getbasetemp() / name
            path.write_bytes(content.encode())
            assert list(read_conversations(path)) == expected


def test_a_tsv_file_that_quotes_nothing(load):
    (found,) = load("a.tsv", 'dialogue\tsummary\nAnn: a 5" nail\\nBob: C:\\new\t"Fine" says Bob.\n')
    assert found.turns == (Turn("Ann", 'a 5" nail'), Turn("Bob", "C:\\new"))
    assert found.summaries == ('"Fine" says Bob.',)


@pytest.mark.parametrize("last", ["3,Cy: c,z", '3,"Cy: c",z'])
def test_an_unclosed_quote_is_an_error_at_its_line(load, last):
    with pytest.raises(UserError, match=r"a.csv, line 4: a quote in this row is not closed"):
        load("a.csv", f'Title\nid,dialogue,summary\n1,Ann: a,x\n2,"Bob: b,y\n{last}\n')


def test_stray_quotes_that_close_each_other_are_reported(load, caplog):
    load("a.csv", 'id,dialogue,summary\n1,"Ann: a,x\n2,Bob: b,y\n3,Cy: 5",z\n')
    assert "look for a quote that is not closed (line 2)" in caplog.text


def test_rows_with_too_many_or_too_few_cells(load, caplog):
    found = load("a.csv", 'id,dialogue,summary\na,"Ann: a\nBob: b",x\nb,Ann: one, two,y\nc,Ann: c\n', keep_empty=True)
    assert [(each.id, len(each.turns), each.summaries) for each in found] == [
        ("a", 2, ("x",)),
        ("b", 0, ()),
        ("c", 1, ()),
    ]
    assert "put quotes around text that holds ',' (line 4)" in caplog.text
    assert "several lines needs quotes (line 5)" in caplog.text


def test_a_broken_json_line_does_not_stop_the_rest(load, caplog):
    assert load("a.jsonl", f'{{"id": \n{LINES[0]}\n{LINES[0][:20]}\n{LINES[1]}') == EXPECTED
    assert "Each of 2 rows is not valid JSON (line 1; line 3)" in caplog.text


def test_half_an_emoji_becomes_a_replacement_character(load):
    assert load("a.jsonl", [{"text": "Ann: a\ud83d"}] * 2)[0].turns == (Turn("Ann", "a\ufffd"),)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[\n{"text": "a"},\n{"text": b}\n]', "line 3: not valid JSON"),
        ("a.json", '[\n{"text": "a"}\n', "The list never ends"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), "several tables, such as 'train' and 'test'"),
        ("a.csv", "", "It has no rows"),
        ("a.csv", "id,dialogue\n", "It has no rows"),
        ("a.csv", "text,text\na,b\n", "two columns are named 'text'"),
        ("a.txt", " \n", "holds no conversation"),
        ("a.html", "<!DOCTYPE html>", "Found no conversation .* thread page"),
        ("a.xml", "<?xml version='1.0'?><a/>", "is HTML or XML"),
        ("a.xlsx", b"PK\3\4", "cannot be read as a workbook"),
        ("a.pkl", b"\x80\4N.", "a pickle"),
    ],
)
def test_files_that_are_refused(load, name, content, message):
    with pytest.raises(UserError, match=message):
        load(name, content)


def nested(depth):
    return f'{{"text": "Ann: hi", "extra": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.jsonl", lambda: f'{LINES[0]}\n{LINES[1]}\n{{"text": "{"a" * MAX_CHARACTERS}"}}', "line 3: .* characters"),
        ("a.json", lambda: f'[\n{{"text": "{"a" * MAX_CHARACTERS}"}}]', "line 2: .* characters"),
        ("a.csv", lambda: 'text\n"' + ("a" * 999 + "\n") * (MAX_CHARACTERS // 999), "line 2: .* characters"),
        ("a.txt", lambda: "a" * (MAX_CHARACTERS + 1), "10,000,000 characters"),
        ("a.txt", lambda: "Ann: a\n" * (MAX_TURNS + 1), "100,000 turns"),
        ("a.jsonl", lambda: f"{LINES[0]}\n{nested(MAX_DEPTH + 1)}", "line 2: .* nested 100 deep"),
        ("a.jsonl", lambda: f"{LINES[0]}\n{nested(100_000)}", "line 2: .* nested 100 deep"),
        ("a.json", lambda: "[" * 1_000_000, "nested 100 deep"),
    ],
)
def test_input_past_a_limit_is_refused(load, name, make, message):
    with pytest.raises(UserError, match=message):
        load(name, make())


def test_input_within_the_limits_is_read(load):
    assert len(load("a.jsonl", f"{nested(MAX_DEPTH)}\n" * 2)) == 2
    assert len(load("a.csv", "text\nAnn: " + "a" * 1_000_000)[0].turns[0].text) == 1_000_000


def test_line_pairs(write, load):
    target = write("a.target", "x\ny\nz\n\n")
    found = load("a.source", "Ann: hi</s>Bob: a: b </s>\n\nAn article.", keep_empty=True)
    assert found == [
        Conversation("1", (Turn("Ann", "hi"), Turn("Bob", "a: b")), ("x",)),
        Conversation("2", ()),
        Conversation("3", (Turn("", "An article."),), ("z",)),
    ]
    assert list(read_conversations(target, keep_empty=True)) == found
    with pytest.raises(UserError, match=r"a.source has 2 lines and .*a.target has 3"):
        load("a.source", "Ann: hi\nBob: hi\n")


def test_convosumm_emails_keep_their_senders(shared_data, tmp_path):
    with tarfile.open(shared_data / "convosumm_email" / "convosumm_email.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    threads = list(read_conversations(tmp_path, "validation"))
    assert len(threads) == 50
    assert [turn.speaker for turn in threads[0].turns[:2]] == ["Elliotte Rusty Harold", "John Boyer"]
    assert not any(turn.speaker in ("", "Name") for thread in threads for turn in thread.turns)


def test_samsum_as_csv_equals_the_original(shared_data, tmp_path):
    with py7zr.SevenZipFile(shared_data / "samsum" / "corpus.7z") as archive:
        archive.extract(tmp_path, ["val.json"])
    original = list(read_conversations(tmp_path / "val.json"))
    assert len(original) == 818
    assert list(read_conversations(shared_data / "samsum" / "samsum-validation.csv")) == original
