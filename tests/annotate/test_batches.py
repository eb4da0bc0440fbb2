import contextlib
import sqlite3
from pathlib import Path

import pytest
from commands import get_error_message, read_file_contents, read_rows, run_successfully, write_rows
from projects import Worker, finish, read_csv, read_sheet, report, status, write_threads, writing_project

from forumsum.annotate.project import DATABASE


def released(project, out, *flags):
    run_successfully("annotate", "release", project, "--out", out, *flags)
    return {row["id"]: file.stem for file in out.glob("*.jsonl") for row in read_rows(file)}


def test_batches_take_each_thread_once_even_after_it_has_grown(tmp_path):
    project = writing_project(tmp_path, 330)
    out = run_successfully("annotate", "add", project, tmp_path / "a.jsonl", "--batches=5").out
    assert out.splitlines() == ["batch 2: 180 threads, instructions version 1"]
    assert [batch["threads"] for batch in status(project)] == [150, 180]
    grown = [row | {"turns": row["turns"] * 2} for row in read_rows(tmp_path / "a.jsonl")]
    assert "already" in get_error_message("annotate", "add", project, write_rows(tmp_path / "grown.jsonl", grown))


def test_near_copies_are_drawn_once_so_that_no_thread_is_in_two_splits(tmp_path):
    def thread(id, topic, speaker="Ana", replies=()):
        texts = [" ".join(f"{topic}{n}" for n in range(20)), *replies]
        return {"id": id, "site": speaker, "turns": [{"speaker": speaker, "text": text} for text in texts]}

    first = [thread("1", "pump"), thread("2", "pump", replies=["Oil it."]), thread("3", "kiln")]
    later = [thread("4", "kiln", "Speaker 1", ["Fire it."]), thread("5", "loom")]
    run_successfully("annotate", "init", tmp_path / "work")
    for rows in (first, later):
        run_successfully("annotate", "add", tmp_path / "work", write_rows(tmp_path / "threads.jsonl", rows))
    assert [batch["threads"] for batch in status(tmp_path / "work")] == [2, 1]


@pytest.mark.slow
def test_a_pilots_threads_are_drawn_again_and_keep_their_ids_and_splits(tmp_path):
    project = writing_project(tmp_path, 20, "--sample=2")
    finish(project, 5)
    pilot = released(project, tmp_path / "pilot")
    assert "has no thread whose last batch failed" in get_error_message("annotate", "redraw", project)
    (project / "instructions.txt").write_text("Be brief.")
    assert "has no thread" in get_error_message("annotate", "redraw", project, "--since=1")
    for score, summary in ((2, "Poor."), (5, "Final.")):
        assert "20 threads, instructions version 2" in run_successfully("annotate", "redraw", project, "--sample=2").out
        assert "has no thread" in get_error_message("annotate", "redraw", project)
        Worker(project, "Wilhelmina").answer_all(summary)
        finish(project, score)
    lenient = released(project, tmp_path / "lenient", "--since=1")
    assert pilot == released(project, tmp_path / "final") == lenient
    assert {row["summary"] for row in read_rows(tmp_path / "final/train.jsonl")} == {"Final."}
    assert read_rows(tmp_path / "lenient/train.jsonl")[0]["summary"] == ["Final.", "Marisol oils the pump."]


def test_an_unwritten_thread_that_is_drawn_again_is_offered_once(tmp_path):
    project = writing_project(tmp_path, 5)
    (project / "instructions.txt").write_text("Be brief.")
    run_successfully("annotate", "redraw", project, "--size=3")
    finish(project, 5)
    assert [(each["written"], each["verdict"]) for each in status(project, "--since=1")] == [(2, "kept"), (3, "kept")]


def test_ids_are_unique_where_a_file_has_numbered_its_own_repeats(tmp_path):
    project = writing_project(tmp_path, 1)
    rows = [{"id": "t0", "dialogue": f"Ana: {text}"} for text in ("Kilns", "Looms")]
    run_successfully("annotate", "add", project, write_rows(tmp_path / "b.jsonl", rows))
    finish(project, 5)
    assert len(released(project, tmp_path / "set")) == 3


@pytest.mark.slow
def test_a_release_keeps_only_final_instructions_and_good_scores(tmp_path):
    project = writing_project(tmp_path, 15, "--size=3")
    finish(project, 5)
    (project / "instructions.txt").write_text("Be brief.")
    for score in (3, 4):
        run_successfully("annotate", "add", project, tmp_path / "a.jsonl", "--size=3")
        finish(project, score)
        (project / "instructions.txt").write_bytes("Be  brief.\r\n".encode("utf-16"))
    run_successfully("annotate", "add", project, tmp_path / "a.jsonl", "--size=3")
    Worker(project, "Ana").answer_all("I asked a user.")
    run_successfully("annotate", "add", project, tmp_path / "a.jsonl")
    batches = status(project)
    verdicts = ["earlier instructions", "score under 4", "kept", "not yet scored", "not yet written"]
    assert [batch["verdict"] for batch in batches] == verdicts
    assert batches[3]["hints"] == {"first person": 3, "no name": 3}
    assert "3 2 3/3 0 3/3 4.00 kept" in " ".join(run_successfully("annotate", "status", project).out.split())
    assert len(released(project, tmp_path / "strict")) == 3
    assert len(released(project, tmp_path / "lenient", "--since=1", "--min-score=3")) == 9
    card = (tmp_path / "strict/README.md").read_text()
    assert "| 3 | version 2 | 3 | 3 | 4.00 | kept |" in card
    assert "    Be brief." in card
    assert not any(b"wilhelmina" in content.lower() for content in read_file_contents(tmp_path / "strict").values())
    assert "No batch can be released" in get_error_message(
        "annotate", "release", project, "--out", tmp_path / "x", "--min-score=5"
    )
    assert not (tmp_path / "x").exists()


@pytest.mark.slow
def test_splits_and_ids_stay_when_batches_are_added(tmp_path):
    project = writing_project(tmp_path, 30, "--sample=2")
    finish(project, 5)
    before = released(project, tmp_path / "one")
    other_forum = write_threads(tmp_path / "b.jsonl", range(25, 40), text="Other words.")
    run_successfully("annotate", "add", project, other_forum, "--sample=2")
    finish(project, 5)
    after = released(project, tmp_path / "two")
    assert before.items() < after.items()
    assert (len(after), set(before.values())) == (45, {"train", "validation", "test"})
    assert "not an empty directory" in get_error_message("annotate", "release", project, "--out", tmp_path / "one")


def test_a_release_that_fails_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError("No space left on device")

    project = writing_project(tmp_path, 1)
    finish(project, 5)
    monkeypatch.setattr("forumsum.annotate.release.write_conversations", full_disk)
    assert "No space" in get_error_message("annotate", "release", project, "--out", tmp_path / "out/set")
    assert not any((tmp_path / "out").iterdir())


def test_a_skipped_thread_leaves_the_sample_and_a_changed_summary_is_scored_again(tmp_path):
    project = writing_project(tmp_path, 3)
    ana, lead = Worker(project, "Ana"), Worker(project, "Lee", token="lead_token")
    ana.post(ana.next(), skip="")
    written = ana.answer_all("Marisol asks.")
    assert len(lead.answer_all(5, "/score", remark="Too bare")) == 2
    (batch,) = status(project)
    assert (batch["written"], batch["skipped"], batch["remarks"]) == (2, 1, ["Too bare"] * 2)
    assert len(released(project, tmp_path / "set")) == 2
    ana.post(written[0], answer="Something else.")
    assert status(project)[0]["verdict"] == "not yet scored"


def restore(folder, kind):
    folder.mkdir()
    with contextlib.closing(sqlite3.connect(folder / DATABASE)) as db:
        db.executescript((Path(__file__).parent / f"format-1-{kind}.sql").read_text())
    return folder


def test_databases_of_format_1_open(tmp_path):
    work, duel = restore(tmp_path / "work", "annotate"), restore(tmp_path / "duel", "compare")
    assert [(batch["written"], batch["score"]) for batch in status(work)] == [(1, 5)]
    finish(work, 4)
    assert set(released(work, tmp_path / "set")) == {"t0", "t1"}
    run_successfully("compare", "sheet", duel, "--out", tmp_path / "ratings.csv")
    (row,) = read_csv(tmp_path / "ratings.csv")
    assert (row["summary_b"], row["rating"], report(duel)["threads"]["score"]) == ("Oak 0.", "6", 2)


def test_stored_turk_summaries_open_and_exported_threads_are_offered(tmp_path):
    project = restore(tmp_path / "work", "turk-annotate")
    (batch,) = status(project)
    assert (batch["threads"], batch["written"], batch["scored"], batch["score"]) == (4, 2, 2, 4)
    rows = read_sheet("annotate", project, tmp_path / "sheet.csv")
    assert [(row["worker"], row["summary"]) for row in rows] == [("a1", "Marisol asks."), ("a2", "Marisol oils it.")]
    assert len(Worker(project, "Ana").answer_all("Marisol asks.")) == 2  # One was rejected, and one never answered.
    finish(project, 5)
    assert len(released(project, tmp_path / "set")) == 4
    assert "4, of which 2 came through Mechanical Turk" in (tmp_path / "set/README.md").read_text()


def test_stored_turk_ratings_give_the_same_report(tmp_path):
    project = restore(tmp_path / "duel", "turk-compare")
    column = report(project)["threads"]
    assert (column["ratings"], column["raters"], column["fully_rated"], column["score"]) == (4, 3, 1, 1.75)
    assert len(Worker(project, "Ana", "compare").answer_all(4)) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("UPDATE project SET format = 2", "Upgrade forumsum"),
        ("UPDATE project SET kind = 'compare'", "a project of `forumsum compare`"),
        ("DROP TABLE project", "cannot be used"),
    ],
)
def test_other_databases_are_refused(tmp_path, change, message):
    project = restore(tmp_path / "work", "annotate")
    with contextlib.closing(sqlite3.connect(project / DATABASE)) as db:
        db.executescript(change)
    assert message in get_error_message("annotate", "status", project)
    assert "not an empty directory" in get_error_message("annotate", "init", project)
    assert "forumsum annotate init" in get_error_message("annotate", "status", tmp_path)
