import json
import shutil

import pytest
from seqio_sandbox import read_all, sandbox, write_chats  # noqa: F401

from forumsum import Turn, UserError
from forumsum.cli.main import main
from forumsum.data.catalog import open_sources

pytestmark = pytest.mark.slow

THREAD = """<?xml version="1.0" encoding="UTF-8"?>
<Thread><ThreadID>{0}</ThreadID><Title>Help</Title>
<InitPost><UserID>ana</UserID><Date>2008</Date><Class>Question</Class>
<icontent>Q&A at the café&nbsp;{0}?\x0b</icontent></InitPost>
<post><userid>bo</userid><Class>Solution</Class>Try <b>this</b> one.</post></Thread>"""


def write_site(directory, ids):
    for part in ("threads", "summaries/one", "summaries/two"):
        (directory / part).mkdir(parents=True)
    for key in ids:
        (directory / f"threads/page{key}.xml").write_text(THREAD.format(key))
        (directory / f"summaries/one/{key}.txt").write_text(f"First on {key}.\n")
        (directory / f"summaries/two/annotator2_{key}").write_text(f"Second\non {key}.")


def test_sites_are_separated_in_shared_archive(tmp_path, capsys):
    write_site(tmp_path / "both/Ubuntu", range(100, 110))
    write_site(tmp_path / "both/TripAdvisor_NYC", range(200, 204))
    (tmp_path / "both/Ubuntu/threads/unlabelled.xml").write_text(THREAD.format(999))
    (tmp_path / "both/Ubuntu/threads/broken.xml").write_text("<Thread><Post>")
    shutil.make_archive("both", "gztar", ".", "both")
    assert main(["prepare", "ubuntu", "--from", "both.tar.gz"]) == 0
    notices = capsys.readouterr().err
    assert "broken.xml is not well-formed" in notices
    assert "no summary: 1 of 11" in notices
    assert main(["prepare", "nyc", "--from", "both"]) == 0
    ubuntu = read_all("ubuntu")
    nyc = read_all("nyc")
    assert [len(rows) for rows in (*ubuntu.values(), *nyc.values())] == [5, 5, 2, 2]
    (thread,) = [each for rows in nyc.values() for each in rows if each.id == "201"]
    assert thread.turns == (Turn("ana", "Help\nQ&A at the café 201?"), Turn("bo", "Try this one."))
    assert (thread.summaries, thread.site) == (("First on 201.", "Second on 201."), "tripadvisor.com")
    assert main(["prepare", "nyc", "--from", "both/Ubuntu"]) == 1


def test_summaries_from_table(tmp_path, capsys):
    write_site(tmp_path / "site", [100, 101])
    assert main(["prepare", "nyc", "--from", "site/threads"]) == 1
    assert "Found 2 threads and no summary" in capsys.readouterr().err
    (tmp_path / "labels.csv").write_text("id,summary\n100,One.\n101,Two.\n")
    assert main(["prepare", "nyc", "--from", "site/threads", "--summaries", "labels.csv"]) == 0
    assert {each.id: each.summaries for (each,) in read_all("nyc").values()} == {"100": ("One.",), "101": ("Two.",)}


def test_forumsum_error_explains_how_to_get_data():
    with pytest.raises(UserError, match="forumsum prepare forumsum --from PATH\nNo public copy"):
        open_sources("forumsum_narrated")


def test_forumsum_is_rebuilt_when_flag_changes(tmp_path):
    row = {"id": "a", "log": "Ana: hi\nBo: hello", "short": "Hi.", "long": "Ana greets Bo.", "site": "example.org"}
    (tmp_path / "mine.jsonl").write_text(json.dumps(row))
    for column in ("short", "long"):
        flags = ["--conversation-column", "log", "--summary-column", column]
        assert main(["prepare", "forumsum", "--from", "mine.jsonl", *flags]) == 0
        ((split, (conversation,)),) = read_all("forumsum").items()
        assert (split, conversation.summaries, conversation.site) == ("train", (row[column],), "example.org")


def test_forumsum_keeps_splits_of_zip(tmp_path):
    write_chats(tmp_path / "copy/train.jsonl", 3)
    write_chats(tmp_path / "copy/dev.jsonl", 2)
    assert main(["prepare", "forumsum", "--from", shutil.make_archive("copy", "zip", ".", "copy")]) == 0
    assert {split: len(rows) for split, rows in read_all("forumsum").items()} == {"train": 3, "validation": 2}


def test_encoding_flag_applies_to_thread_files(tmp_path):
    write_site(tmp_path / "Ubuntu", range(100, 104))
    (tmp_path / "Ubuntu/threads/page100.xml").write_text(THREAD.format(100), encoding="cp1252")
    assert main(["prepare", "ubuntu", "--from", "Ubuntu", "--encoding", "cp1252"]) == 0
    assert ["café" in each.turns[0].text for rows in read_all("ubuntu").values() for each in rows] == [True] * 4
