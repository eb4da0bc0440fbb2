import json
import os
from pathlib import Path

import pytest
from commands import get_error_message, read_rows, run, run_successfully, write_rows
from invented_threads import saying, thread
from seqio_sandbox import sandbox  # noqa: F401

import forumsum
from forumsum.collect.corpus import labelled_texts, masked_shingles
from forumsum.collect.privacy import Privacy
from forumsum.conversations.transcript import format_transcript
from forumsum.conversations.types import Conversation, Turn
from forumsum.sources.reading import as_conversation

pytest.importorskip("apache_beam")


def rows_in(folder):
    return [row for shard in sorted(Path(folder).iterdir()) for row in read_rows(shard)]


def test_labelled_threads_and_their_copies_are_left_out_and_the_rest_is_cached(monkeypatch, tiny_bart):
    monkeypatch.setattr("forumsum.collect.corpus.SHARD_SIZE", 2)
    write_rows("labelled/train.jsonl", [thread(0, summary="So."), thread(1, summary="So.")])
    write_rows("labelled/test.jsonl", [thread(2, summary="So.")])
    write_rows("more.jsonl", [thread(3, turns=30)])
    unfit = [thread(10, turns=1), saying(thread(11), "<br>"), saying(thread(12), "bo@example.org")]
    copies = [thread(0, id="x", site="b.example"), saying(thread(1), "(edited)"), thread(2, turns=40), thread(3)]
    write_rows("a.jsonl", copies + unfit)
    write_rows("b/train.jsonl", [thread(13)])
    write_rows("b/test.jsonl", [thread(14)])
    result = run_successfully(
        "collect", "corpus", "a*", "b", "--exclude", "labelled", "more.jsonl", "--out", "c", "--json"
    )
    assert (json.loads(result.out), result.err) == ({"read": 9, "removed": {"labelled": 4}, "kept": 5}, "")
    assert rows_in("c") == [*unfit[:2], saying(thread(12), "[email]"), thread(13), thread(14)]
    assert len(os.listdir("c")) == 3
    assert "5 examples" in run_successfully("cache", "c", "--model", tiny_bart, "--out", "store").out
    os.mkdir("e")
    write_rows("d.jsonl", [thread(13), thread(15)])
    run_successfully("collect", "corpus", "d.jsonl", "--exclude", "store", "--out", "e")
    assert rows_in("e") == [thread(15)]


CHAT = [
    ("Ana Lee", "Bo, ring +44 7700 900123 today"),
    ("Bo", "Ana I mailed ana.lee@example.org and @cy_9 instead"),
    ("+44 7700 900456", "fine Bo, Ana has 07700 900456 now"),
    ("Ana Lee", "thanks Bo see @447700900456 there"),
]


@pytest.mark.parametrize("privacy", [Privacy(), Privacy(pseudonyms=True), Privacy(contacts=False, pseudonyms=True)])
def test_a_short_thread_is_known_whichever_side_was_masked(privacy):
    chat = as_conversation(CHAT, "1")
    grown = as_conversation(CHAT + [("Dee", turn["text"]) for turn in thread(0)["turns"]], "1")
    assert labelled_texts([privacy(chat)]).has_copy_of(masked_shingles(grown))
    assert labelled_texts([chat]).has_copy_of(masked_shingles(privacy(grown)))
    assert not labelled_texts([chat]).has_copy_of(masked_shingles(as_conversation(thread(0), "1")))


def test_a_thread_is_known_from_a_task_that_gives_one_text():
    chat = as_conversation(CHAT, "1")
    whole = Conversation("1", (Turn("", format_transcript(chat.turns)),))
    assert labelled_texts([whole]).has_copy_of(masked_shingles(chat))


def test_a_failure_leaves_no_folder():
    write_rows("a.jsonl", [thread(0)])
    Path("b.jsonl.gz").write_text("no gzip")
    command = ("collect", "corpus", "a.jsonl")
    assert "b.jsonl.gz cannot be decompressed" in get_error_message(
        *command, "b.jsonl.gz", "--exclude", "none", "--out", "c"
    )
    assert "no file or folder absent" in get_error_message(*command, "absent", "--exclude", "none", "--out", "c")
    assert "no corpus" in get_error_message(*command, "--exclude", "a.jsonl", "--out", "c")
    assert "also an input" in get_error_message(*command, "--exclude", "none", "--out", "a.jsonl")
    assert "is an input" in get_error_message("collect", "corpus", ".", "--exclude", "none", "--out", "c")
    assert "also an input" in get_error_message(*command, "--exclude", "absent", "--out", "a.jsonl")
    mistyped = run(*command, "--exclude=none", "--out=c", "--beam=--direct_num_workers=x")
    assert mistyped.err == "forumsum: Invalid Beam options: argument --direct_num_workers: invalid int value: 'x'\n"
    assert sorted(os.listdir()) == ["a.jsonl", "b.jsonl.gz"]


@pytest.mark.slow
def test_worker_processes_say_nothing_but_our_own_notices(capfd):
    write_rows("a.jsonl", [thread(0)])
    Path("b.jsonl").write_text(f"{json.dumps(thread(1))}\n{{broken\n")
    flags = "--beam=--direct_num_workers=1", "--beam=--direct_running_mode=multi_processing"
    assert run_successfully("collect", "corpus", "a.jsonl", "b.jsonl", "--exclude=none", "--out=c", *flags).err == ""
    assert rows_in("c") == [thread(0), thread(1)]
    (notice,) = capfd.readouterr().err.splitlines()
    assert notice.startswith(f"{os.path.abspath('b.jsonl')}: 1 row")


def test_every_split_of_a_registered_task_is_left_out():
    files = {
        split: write_rows(f"{split}.jsonl", [thread(n, summary="So.")]) for n, split in enumerate(["train", "test"])
    }
    forumsum.register_task("my_labelled_threads", files=files)
    write_rows("a.jsonl", map(thread, range(3)))
    run_successfully("collect", "corpus", "a.jsonl", "--exclude", "my_labelled_threads_narrated", "--out", "c")
    assert rows_in("c") == [thread(2)]
