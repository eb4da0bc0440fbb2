import re

import pytest
from commands import get_error_message, run, run_successfully
from projects import Worker, add_domain, read_csv, read_sheet, report, status, write_csv, writing_project

AWKWARD = ['=HYPERLINK("x","y")', "-1;=2", "'tis 007", "007", '@Zoë 🙂 agrees, "fully".']


def sheet(project, out, *flags):
    return read_sheet("annotate", project, out, *flags)


def fill_sheet(project, out, summaries):
    rows = sheet(project, out, "--unanswered")
    return [row | {"worker": "Ana", "summary": summary} for row, summary in zip(rows, summaries, strict=True)]


def imported(project, path):
    return run_successfully("annotate", "import", project, path).out.strip().removeprefix(f"{path}: ")


def test_unanswered_sheet_round_trip(tmp_path):
    project = writing_project(tmp_path, 3)
    bo = Worker(project, "Bo")
    bo.post(bo.next(), answer="On the page.")
    rows = sheet(project, tmp_path / "tasks.csv", "--unanswered")
    assert [list(row) for row in rows] == [["key", "worker", "summary", "conversation"]] * 2
    assert "no answer" in get_error_message("annotate", "import", project, tmp_path / "tasks.csv")
    rows[0] |= {"worker": "Ana", "summary": "In the sheet."}
    filled = write_csv(tmp_path / "filled.csv", rows)
    assert imported(project, filled) == "1 new, 1 unanswered"
    assert imported(project, filled) == "1 unanswered, 1 unchanged"
    assert [row["summary"] for row in sheet(project, tmp_path / "all.csv")] == ["On the page.", "In the sheet."]
    assert bo.answer_all("The last.") == [f"/task/{rows[1]['key']}"]
    assert "needs an answer" in get_error_message(
        "annotate", "sheet", project, "--unanswered", "--out", tmp_path / "none.csv"
    )


@pytest.mark.parametrize("command", ["annotate", "compare"])
def test_each_verbs_help_has_an_example_that_the_verb_accepts(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(f"forumsum.cli.{command}.run_verb", lambda args, kind: None)
    verbs = re.findall(r"^    (\w+) ", run_successfully(command, "--help").out, re.MULTILINE)
    assert len(verbs) >= 6
    for verb in verbs:
        example = re.search(r"example:\n  forumsum (.*)", run_successfully(command, verb, "--help").out)[1].split()
        assert example[:2] == [command, verb]
        run_successfully(*example)


def test_a_folder_output_follows_a_link_and_never_replaces_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    monkeypatch.chdir(tmp_path / "disk")
    assert "the current directory" in get_error_message("annotate", "init", ".")
    monkeypatch.chdir(tmp_path)
    run_successfully("annotate", "init", "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "disk/instructions.txt").exists()


def test_unanswered_sheet_holds_a_long_thread_in_cells_that_excel_accepts(tmp_path):
    text = "word" * 14_000
    project = writing_project(tmp_path, 1, text=text)
    (row,) = sheet(project, tmp_path / "tasks.csv", "--unanswered")
    cells = [cell for column, cell in row.items() if column.startswith("conversation")]
    assert "".join(cells) == f"Marisol: Case 0. {text}\nbo_7: Oil"
    assert max(map(len, cells)) <= 32_767


def test_sheet_in_a_legacy_encoding_needs_the_encoding_flag(tmp_path):
    project = writing_project(tmp_path, 1)
    filled = write_csv(tmp_path / "filled.csv", fill_sheet(project, tmp_path / "tasks.csv", ["Zoë pays 5 €."]))
    filled.write_bytes(filled.read_text("utf-8").encode("windows-1252"))
    assert "--encoding" in get_error_message("annotate", "import", project, filled)
    run_successfully("annotate", "import", project, filled, "--encoding=windows-1252")
    assert [row["summary"] for row in sheet(project, tmp_path / "sheet.csv")] == ["Zoë pays 5 €."]


def test_invalid_rows_are_reported_and_valid_rows_are_imported(tmp_path):
    project = writing_project(tmp_path, 4)
    rows = fill_sheet(project, tmp_path / "tasks.csv", ["Two\nlines.", "Stray.", "Anonymous.", "\x1b[32mFine.\x1b[0m"])
    rows[1]["key"] = "k0"
    rows[2]["worker"] = ""
    filled = write_csv(tmp_path / "filled.csv", [row | {"conversation": ""} for row in rows])
    filled.write_text(filled.read_text() + "k1,x\n")
    err = run_successfully("annotate", "import", project, filled).err
    for expected in ("this project (line 4)", "no worker (line 5)", "header (line 7)"):
        assert expected in err
    assert [row["summary"] for row in sheet(project, tmp_path / "sheet.csv")] == ["Two lines.", "Fine."]


def test_truncated_file_changes_nothing_and_does_not_stop_the_next(tmp_path):
    project = writing_project(tmp_path, 3)
    rows = fill_sheet(project, tmp_path / "tasks.csv", ["Fine."] * 3)
    truncated = write_csv(tmp_path / "truncated.csv", rows[:2])
    truncated.write_bytes(truncated.read_bytes()[:-5])
    foreign = write_csv(tmp_path / "foreign.csv", [{"Input.key": rows[0]["key"], "WorkerId": "A1"}])
    result = run("annotate", "import", project, truncated, foreign, write_csv(tmp_path / "whole.csv", rows[2:]))
    assert "truncated.csv, line 4" in result.err
    assert "key, worker and summary" in result.err
    assert (result.status, status(project)[0]["written"]) == (1, 1)


@pytest.mark.parametrize("drops_apostrophe", [False, True])
def test_the_sheet_holds_no_formula_and_comes_back_unchanged(tmp_path, drops_apostrophe):
    project = writing_project(tmp_path, len(AWKWARD), text="\n=1")
    worker = Worker(project, "=cmd")
    for text in AWKWARD:
        worker.post(worker.next(), answer=text)
    rows = sheet(project, tmp_path / "sheet.csv")
    assert not any(re.search(r"(^|[;\n])[=+\-@]", cell) for row in rows for cell in row.values())
    if drops_apostrophe:
        rows = [{name: cell.removeprefix("'") for name, cell in row.items()} for row in rows]
    rows = [row | {"summary": row["summary"].replace("ë", "e\u0308")} for row in rows]
    assert imported(project, write_csv(tmp_path / "saved.csv", rows, delimiter=";")) == "5 unchanged"
    assert "exists" in get_error_message("annotate", "sheet", project, "--out", tmp_path / "saved.csv")


def test_the_sheet_corrects_and_rejects_but_does_not_undo_later_work(tmp_path):
    project = writing_project(tmp_path, 3)
    ana = Worker(project, "Ana")
    addresses = ana.answer_all("First.")
    rows = sheet(project, tmp_path / "sheet.csv")
    rows[0]["summary"], rows[1]["reject"] = "Corrected.", "x"
    ana.post(addresses[2], answer="Second.")
    assert imported(project, write_csv(tmp_path / "sheet.csv", rows)) == "1 corrected, 1 rejected, 1 unchanged"
    assert [row["summary"] for row in sheet(project, tmp_path / "after.csv")] == ["Corrected.", "Second."]
    assert ana.post(addresses[1], answer="Again.").status_code == 400
    assert (ana.next(), Worker(project, "Bo").next()) == (None, addresses[1])


def test_a_new_sheet_restores_an_earlier_rating_and_a_mistyped_name_is_no_new_rater(tmp_path):
    project = add_domain(tmp_path, 1)
    ana = Worker(project, "Ana", "compare")
    ana.post(*ana.answer_all(4), answer=7)
    run_successfully("compare", "sheet", project, "--out", tmp_path / "sheet.csv")
    (row,) = read_csv(tmp_path / "sheet.csv")
    edited = write_csv(tmp_path / "sheet.csv", [row | {"rating": 4}, row | {"worker": "Anna"}])
    assert "do not belong together" in run_successfully("compare", "import", project, edited).err
    assert (report(project)["threads"]["ratings"], report(project)["threads"]["score"]) == (1, 0)
