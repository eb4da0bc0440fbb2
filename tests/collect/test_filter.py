import functools
import hashlib
import http.server
import itertools
import json
import random
import tarfile
import threading

import pytest
from commands import get_error_message, read_rows, run_successfully, write_rows
from invented_threads import saying, thread

from forumsum.collect import word_list
from forumsum.collect.artifacts import find_artifact
from forumsum.collect.contacts import mask_contacts


@pytest.fixture(autouse=True)
def _work_in_a_folder_with_no_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(word_list, "URL", (tmp_path / "absent").as_uri())
    (tmp_path / "words.txt").write_text("ass\nrotten egg\n")


def filtered(rows, *flags):
    write_rows("in.jsonl", rows)
    words = ("collect", "filter", "in.jsonl", "--out", "kept.jsonl", "--rejects", "rejects.jsonl")
    printed = run_successfully(*words, "--word-list", "words.txt", *flags).out
    return read_rows("kept.jsonl"), read_rows("rejects.jsonl"), printed


def ids(rows):
    return {row["id"] for row in rows}


def test_each_filter_removes_its_own_and_is_counted():
    good = [saying(thread(0), "a class with `<br>`"), thread(1, turns=12)]
    bad = {
        "speakers": thread(2) | {"turns": [turn | {"speaker": "Ana"} for turn in thread(2)["turns"]]},
        "turns": thread(3, turns=3),
        "artifacts": saying(thread(4), "<br>"),
        "offensive": saying(thread(5), "Rotten egg!"),
        "near_duplicate": thread(1, id="younger"),
    }
    kept, rejects, printed = filtered([*bad.values(), *good, good[0] | {"id": "again", "summary": "So."}], "--json")
    assert kept == [good[1], good[0] | {"id": "again", "summary": "So."}]
    notes = {"offensive": {"found": "rotten egg"}, "near_duplicate": {"copy_of": "t1"}}
    assert rejects == [
        *(row | {"reason": reason} | notes.get(reason, {}) for reason, row in bad.items()),
        good[0] | {"reason": "duplicate", "copy_of": "again"},
    ]
    removed = dict.fromkeys(bad, 1) | {"duplicate": 1, "sample": 0}
    assert json.loads(printed) == {"read": 8, "removed": removed, "kept": 2}


def test_the_counts_for_people_and_an_empty_result():
    kept, _, printed = filtered([thread(0, turns=2)])
    assert kept == []
    assert {"1  read", "1  removed: fewer than 4 turns", "0  kept"} <= set(printed.splitlines())


def test_the_sample_is_seeded_per_site_drawn_from_the_fit_and_blind_to_order():
    rows = [thread(number, turns=4 if number % 3 else 2, words=5) for number in range(450)]
    rows += [thread(number, site="b.example") for number in range(500, 510)]
    rows += [row | {"id": f"copy of {row['id']}"} for row in rows[::7]]
    kept = filtered(rows)[0]
    assert [sum(row["site"] == site for row in kept) for site in ("a.example", "b.example")] == [200, 10]
    assert ids(filtered(random.Random(0).sample(rows, len(rows)))[0]) == ids(kept)
    assert ids(filtered(rows, "--seed", "1")[0]) != ids(kept)
    assert ids(filtered(rows, "--per-site", "50")[0]) < ids(kept)
    assert len(filtered(rows, "--per-site", "0")[0]) == 310


def test_rejects_hide_what_the_kept_hide(tmp_path):
    said = "Ana is ana@example.org, +44 7700 900123"
    rows = [saying(thread(n, turns=n), said, id=f"{n}@example.org", summary=said) for n in (2, 4)]
    rows += [rows[1] | {"id": "x@example.org"}, saying(thread(5), '<a href="mailto:ana@example.org">')]
    kept, rejects, _ = filtered(rows, "--pseudonyms")
    assert (len(kept), len(rejects)) == (1, 3)
    assert kept[0]["summary"] == rejects[0]["summary"] == "Alex1 is [email], [phone]"
    assert rejects[1]["copy_of"] == kept[0]["id"]
    assert not any(secret in json.dumps(kept + rejects) for secret in ("Ana", "@", "900123"))
    assert filtered(rows[1:2], "--keep-contacts")[0] == rows[1:2]


def test_no_output_takes_the_place_of_an_input_or_is_left_half_written(tmp_path):
    write_rows("in/a.jsonl", [thread(0)])
    (tmp_path / "kept.jsonl").write_text(old_row := '{"id":"old","turns":[]}')
    command = ("collect", "filter", "--word-list", "words.txt")
    assert "also an input" in get_error_message(*command, "in/a.jsonl", "--out", "in/a.jsonl")
    assert "also an input" in get_error_message(*command, "in/a.jsonl", "--out", "kept.jsonl", "--rejects", "words.txt")
    assert "is an input" in get_error_message(*command, "in", "--out", "in/a.jsonl")
    assert "Name it kept.jsonl" in get_error_message(*command, "in", "--out", "kept.csv.gz")
    assert all("Name a file" in get_error_message(*command, "in", "--out", out) for out in ("-", "new/"))
    assert "two files" in get_error_message(*command, "in", "--out", "kept.jsonl", "--rejects", "./kept.jsonl")
    assert "does not exist" in get_error_message(*command, "in", "absent.jsonl", "--out", "kept.jsonl")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "kept.jsonl", "words.txt"]
    assert (tmp_path / "kept.jsonl").read_text() == old_row
    assert read_rows("in/a.jsonl") == [thread(0)]


@pytest.mark.parametrize(
    "content",
    ["\ufeffass\r\n\r\nrotten egg \r\n".encode(), "# mine\nass\nrotten egg".encode("utf-16"), b'["ass", "rotten egg"]'],
)
def test_word_lists_as_people_save_them(tmp_path, content):
    (tmp_path / "list").write_bytes(content)
    assert word_list.read_entries("list") == ["ass", "rotten egg"]


def test_an_empty_word_list_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("\n")
    write_rows("in.jsonl", [thread(0)])
    assert "no words" in get_error_message(
        "collect", "filter", "in.jsonl", "--out", "kept.jsonl", "--word-list", "words.txt"
    )


def test_the_makers_list_is_checked_and_fetched_once(tmp_path, monkeypatch):
    write_rows("in.jsonl", [thread(0), saying(thread(1), "ass")])
    command = ("collect", "filter", "in.jsonl", "--out", "kept.jsonl")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(word_list, "URL", f"http://127.0.0.1:{server.server_port}/words.txt")
        assert get_error_message(*command).endswith("pass it with --word-list.")
        monkeypatch.setattr(word_list, "SHA256", hashlib.sha256((tmp_path / "words.txt").read_bytes()).hexdigest())
        run_successfully(*command)
        server.shutdown()
    run_successfully(*command)
    assert ids(read_rows("kept.jsonl")) == {"t0"}


def test_the_pinned_hash_is_that_of_the_papers_list(shared_data):
    assert hashlib.sha256((shared_data / "ldnoobw" / "en").read_bytes()).hexdigest() == word_list.SHA256


def test_the_patterns_seldom_hit_a_forum_full_of_code(shared_data):
    with tarfile.open(shared_data / "forums" / "discourse" / "urho3d_topics.tar.xz") as archive:
        for member in itertools.islice((member for member in archive if member.isfile()), 400):
            archive.extract(member, "topics", filter="data")
    run_successfully("collect", "import", "topics", "--out", "threads.jsonl")
    texts = ["\n".join(turn["text"] for turn in row["turns"]) for row in read_rows("threads.jsonl")]
    assert sum("<" in text for text in texts) > 80
    assert sum(bool(find_artifact(text)) for text in texts) <= 2
    assert not any("[phone]" in mask_contacts(text) for text in texts)
