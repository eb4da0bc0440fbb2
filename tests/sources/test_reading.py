import argparse
import dataclasses
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forumsum.cli.reading_flags import add_reading_flags, read_options
from forumsum.conversations.types import Conversation, Turn
from forumsum.errors import UserError
from forumsum.sources.options import ReadOptions
from forumsum.sources.reading import as_conversation, conversations_from_rows, read_conversations, splits_of

TEXT = "Ann: hi\nBob: bye"
TURNS = (Turn("Ann", "hi"), Turn("Bob", "bye"))
DICTS = [{"speaker": "Ann", "text": "hi"}, {"speaker": "Bob", "text": "bye"}]
POSTS = "id,Thread ID,author,body\n1,7,Ann,hi\n2,8,Cy,alone\n3,7,Bob,bye\n"


def from_rows(*rows, **options):
    return list(conversations_from_rows(rows, "rows", ReadOptions(**options)))


@pytest.mark.parametrize(
    "row",
    [
        {"conversation": TEXT, "text": "other"},
        {"text": TEXT, "comments": "checked", "source": "web"},
        {"source": TEXT, "comment": "checked"},
        {"dialogue": TEXT, "turns": "2"},
        {"text": TEXT, "author": "the annotator"},
        {"turns": DICTS},
        {"turns": json.dumps(DICTS)},
        {"turns": repr(DICTS)},
        {"turns": str(np.array(DICTS))},
        {"turns": str(np.array(["Ann: hi", "Bob: bye"]))},
        {"utterances": [["Ann", "hi"], ["Bob", "bye"]]},
        {"posts": [{"Author": {"id": 3, "name": "Ann"}, "Body": "hi"}, {"from": "Bob", "value": "bye"}]},
        {"messages": [{"role": "user", "name": "Ann", "content": [{"type": "text", "text": "hi"}]}, "Bob: bye"]},
        {"thread": {"title": "x", "posts": DICTS}},
        {"speaker": ["Ann", "Bob"], "text": ["hi", "bye"]},
        {"dialogue": TEXT.encode(), "id": np.int64(1)},
        {"dialog": np.array([b"Ann: hi", b"Bob: bye"], object), "id": np.array(b"1")},
        {"turns": {"speaker": np.array([b"Ann", b"Bob"], object), "text": np.array([b"hi", b"bye"], object)}},
    ],
)
def test_ways_to_hold_a_conversation(row):
    assert from_rows(row) == [Conversation("1", TURNS)]
    assert as_conversation(row, "1") == Conversation("1", TURNS)


@pytest.mark.parametrize(
    "cells",
    [
        {"summary": ["a", "", "b"]},
        {"summaries": np.array([b"a", b"b"], object)},
        {"references": "['a', 'b']"},
        {"summaries": [{"text": "a"}, {"summary": "b"}]},
        {"Summary 10": "b", "summary_2": "a", "summary3": None},
        {"summary": "a", "summary2": "b"},
    ],
)
def test_several_references(cells):
    assert from_rows({"dialogue": TEXT, **cells})[0].summaries == ("a", "b")


def test_flags_name_other_columns(load):
    parser = argparse.ArgumentParser()
    add_reading_flags(parser)
    flags = "--conversation-column said --summary-column gist --id-column key --site-column where"
    options = read_options(parser.parse_args(flags.split()))
    found = load("a.csv", "Export\nKey;Said;Gist;Where;text\nk;Ann: hi;s;x.org;no\n", **dataclasses.asdict(options))
    assert found == [Conversation("k", TURNS[:1], ("s",), "x.org")]
    turns = [{"who": "Ann", "role": "user", "text": "hi"}]
    assert from_rows({"turns": turns}, speaker_column="who")[0].turns == TURNS[:1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("dialogue,conversation\na,b", {}, "'dialogue' and 'conversation' .* --conversation-column"),
        ("text,summary,target\na,b,c", {}, "'summary' and 'target' .* --summary-column"),
        ("said,gist\na,b", {}, "no conversation column among 'said', 'gist'; name it with --conversation-column"),
        ("text,gist\na,b", {"summary_column": "gits"}, "--summary-column names 'gits'.* Did you mean gist"),
        ("id,thread,text,summary\n1,t,a,b", {}, "one post or a whole conversation"),
    ],
)
def test_ambiguity_names_the_flag(load, content, options, message):
    with pytest.raises(UserError, match=message):
        load("a.csv", content, **options)


@given(st.lists(st.sampled_from([None, "1", "2", "a", "a#2", "a#3", "2#2"]), min_size=1))
def test_ids_are_unique_and_no_row_is_lost(ids):
    found = from_rows(*({"id": id, "text": f"Ann: {index}"} for index, id in enumerate(ids)))
    assert [each.turns[0].text for each in found] == [str(index) for index in range(len(ids))]
    assert len({each.id for each in found}) == len(ids)
    assert all(each.id.startswith(id) for each, id in zip(found, ids, strict=True) if id)


def test_unusable_rows_are_reported_and_answered_in_order(load, caplog):
    rows = [{"text": " "}, {"text": TEXT, "summary": "s"}, {"id": "x", "turns": [{"a": 1}]}, 5, {"text": TEXT}, None]
    assert [each.id for each in load("a.jsonl", rows)] == ["2", "5"]
    (message,) = caplog.messages
    assert "Each of 2 rows has an empty conversation (line 1; line 6)" in message
    assert "among 'a' (line 3)" in message and "(line 4)" in message and "1 row has no summary (line 5)" in message
    answered = load("a.jsonl", rows, keep_empty=True)
    assert [(each.id, len(each.turns)) for each in answered] == list(zip("12x456", [0, 2, 0, 0, 2, 0], strict=True))


def test_the_report_is_bounded(load, caplog):
    load("a.jsonl", [{"text": TEXT}] + [{"text": ""}] * 1000 + [{f"key{index}": 1} for index in range(50)])
    assert "line 6 and 995 more" in caplog.text and "44 rows has another fault" in caplog.text
    assert "no summary" not in caplog.text and len(caplog.text) < 2000


def test_no_usable_row_is_an_error_before_any_answer(write):
    with pytest.raises(UserError, match=r"holds no conversation.*line 1; line 2"):
        next(read_conversations(write("a.jsonl", [{"text": ""}] * 2), keep_empty=True))


def test_rows_stream_and_a_reader_that_stops_early_still_hears_of_problems(caplog):
    found = conversations_from_rows(itertools.cycle([{"text": ""}, {"text": TEXT}]), "rows")
    assert next(found).id == "2"
    found.close()
    assert caplog.messages == ["rows: 1 row cannot be used. 1 row has an empty conversation (row 1)."]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (POSTS, {}),
        ("conversation,role,content\n7,Ann,hi\n8,Cy,alone\n7,Bob,bye", {}),
        ("id,speaker,text\n7,Ann,hi\n8,Cy,alone\n7,Bob,bye", {}),
        ("thread,text\n7,Ann: hi\n8,Cy: alone\n7,Bob: bye", {}),
        ("dialogue_id,speaker,dialogue\n7,Ann,hi\n8,Cy,alone\n7,Bob,bye", {}),
        ("topic_id,post_number,user,text\n7,10,Bob,bye\n8,1,Cy,alone\n7,9,Ann,hi", {}),
        (
            "a,b,c\n7,Ann,hi\n8,Cy,alone\n7,Bob,bye",
            {"thread_column": "a", "speaker_column": "b", "conversation_column": "c"},
        ),
    ],
)
def test_posts_are_grouped_by_thread(load, content, options):
    assert load("a.csv", content, **options) == [Conversation("7", TURNS), Conversation("8", (Turn("Cy", "alone"),))]


def test_threads_gather_summaries_and_keep_sites_apart(load, caplog):
    rows = "7,a.org,Ann,hi,s\n7,b.org,Cy,other,t\n7,,Bob,bye,s\n,a.org,Di,lost,\n7,a.org,Ed,,\n"
    assert load("a.csv", "thread,site,author,text,summary\n" + rows) == [
        Conversation("7", TURNS, ("s",), "a.org"),
        Conversation("7#2", (Turn("Cy", "other"),), ("t",), "b.org"),
    ]
    assert "nothing in 'thread' (line 5)" in caplog.text and "post with no text (line 6)" in caplog.text


def test_posts_without_threads(load, caplog):
    assert load("a.csv", "id,author,text\na,Ann,hi\nb,Bob,bye") == [Conversation("1", TURNS)]
    assert "--thread-column" in caplog.text
    labelled = load("a.csv", "id,author,text,summary\na,Ann,hi,s\nb,Bob,bye,t")
    assert labelled == [Conversation("a", TURNS[:1], ("s",)), Conversation("b", TURNS[1:], ("t",))]


def test_whole_conversations_that_share_a_thread_stay_apart():
    found = from_rows({"id": "a", "thread": "t", "turns": DICTS}, {"id": "b", "thread": "t", "turns": DICTS})
    assert found == [Conversation("a", TURNS, thread="t"), Conversation("b", TURNS, thread="t")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.csv", "id;thread_id;Summary\n8;7.0;a\n7;9;stray\n1;7;b\n"),
        ("s.jsonl", [{"id": 9, "summary": "stray"}, {"id": 7, "summary": ["a", "b"]}]),
        ("s.json", '{"7": ["a", "b"], "9": "stray"}'),
    ],
)
def test_summaries_join_by_id(write, load, caplog, name, content):
    assert [each.summaries for each in load("a.csv", POSTS, summaries=write(name, content))] == [("a", "b"), ()]
    assert "1 row has no summary (line 3)" in caplog.text and "1 row has an id that is not in" in caplog.text


def test_a_join_never_guesses(write, load):
    labels = write("s.jsonl", [{"id": 1, "summary": "s"}])
    with pytest.raises(UserError, match="line 2: the id '1' is used twice"):
        load("a.jsonl", [{"id": 1, "text": TEXT}] * 2, summaries=labels)
    with pytest.raises(UserError, match=r"No id in .*'1'.*'7'"):
        load("a.csv", POSTS, summaries=labels)
    found = load(
        "a.jsonl", [{"text": TEXT}, {"id": 1, "text": "Cy: mine"}], summaries=write("t.csv", "id,summary\n1,s")
    )
    assert [(each.id, each.summaries) for each in found] == [("row-1", ()), ("1", ("s",))]


def test_narrations_join_by_id(write, load, caplog):
    rows = [{"id": id, "text": TEXT} for id in "abc"]
    told = write("n.jsonl", [{"id": "b", "narration": ["Ann greets.", ""]}, {"id": "a", "narration": "They talk."}])
    assert [each.narration for each in load("a.jsonl", rows, narrations=told)] == [
        ("They talk.",),
        ("Ann greets.", ""),
        (),
    ]
    assert "has no narration in" in caplog.text
    with pytest.raises(UserError, match="3 parts for 2 turns"):
        load("a.jsonl", rows, narrations=write("n.jsonl", [{"id": "a", "narration": ["x", "y", "z"]}]))


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "val.jsonl", "test.jsonl"],
        ["samsum-train.json", "samsum_Valid.json", "samsumTest.json"],
        ["train/a.jsonl", "dev/a.jsonl", "test/train delay.jsonl"],
        ["data/train-00000-of-00001.json", "data/validation-00000-of-00001.json", "data/test-00000-of-00001.json"],
    ],
)
def test_a_folder_of_splits(write, tmp_path, caplog, names):
    for name in names:
        write(name, [{"id": name, "text": TEXT}])
    write("README.txt", "About")
    assert splits_of(tmp_path) == ("train", "validation", "test")
    assert [[each.id for each in read_conversations(tmp_path, split)] for split in splits_of(tmp_path)] == [
        [name] for name in names
    ]
    assert splits_of(tmp_path / names[0]) == () and not caplog.text
    with pytest.raises(UserError, match="Choose train or validation or test with --split"):
        read_conversations(tmp_path)


def test_shards_are_joined_but_copies_are_not(write, tmp_path, caplog):
    for shard in (10, 2):
        write(f"train-{shard}.jsonl", [{"text": f"Ann: {shard}"}])
    write("extra.csv", "text\nAnn: hi")
    assert [(each.id, each.turns[0].text) for each in read_conversations(tmp_path)] == [("1", "2"), ("2", "10")]
    assert "belong to no split are not read: extra.csv" in caplog.text
    write("train.csv", "text\nAnn: hi")
    with pytest.raises(UserError, match="could both be the train split"):
        read_conversations(tmp_path, "train")


def test_a_folder_of_transcripts(write, tmp_path, caplog):
    for name in ("train delay.txt", "b/chat.txt", ".hidden.txt", "photo.jpg"):
        write(name, TEXT)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    options = ReadOptions(summaries=write("labels.csv", "id,summary\nchat,s\n"))
    assert splits_of(tmp_path) == ()
    found = list(read_conversations(tmp_path, "test", options))
    assert found == [Conversation("chat", TURNS, ("s",)), Conversation("train delay", TURNS)]
    assert "photo.jpg" in caplog.text


@pytest.mark.parametrize(
    "value",
    [TEXT, TURNS, DICTS, [("Ann", "hi"), ("Bob", "bye")], iter(TEXT.split("\n")), Conversation("", TURNS)],
)
def test_python_values(value):
    assert as_conversation(value, "3") == Conversation("3", TURNS)


def test_python_values_keep_their_id_and_may_be_blank():
    assert as_conversation({"id": 9, "text": TEXT, "summary": "s"}, "3") == Conversation("9", TURNS, ("s",))
    assert as_conversation(DICTS[0], "3").turns == TURNS[:1]
    assert as_conversation(" ", "3") == as_conversation([], "3") == Conversation("3", ())


@pytest.mark.parametrize("value", [None, 5, {"said": TEXT}, [("a", "b", "c")], [("Ann", {"a": 1})]])
def test_python_values_that_are_no_conversation(value):
    with pytest.raises(UserError, match=r"^Conversation 3 "):
        as_conversation(value, "3")


@pytest.mark.parametrize("names", [["a.txt", "test.txt"], ["a.txt", "dev.txt", "train.txt"]])
def test_transcript_named_like_split_hides_no_other(write, tmp_path, names):
    for name in names:
        write(name, TEXT)
    assert splits_of(tmp_path) == ()
    assert [f"{each.id}.txt" for each in read_conversations(tmp_path)] == names


@pytest.mark.parametrize("name", ["test results.csv", "dev/b.csv"])
def test_table_named_like_split_hides_no_other(write, tmp_path, name):
    write("a.csv", "id,text\na,Ann: hi")
    write(name, "id,text\nb,Ann: hi")
    assert [each.id for each in read_conversations(tmp_path)] == ["a", "b"]
