"""Writes CSV sheets: the answers for the lead to correct, or the unanswered items for outside annotators."""

import os
import sqlite3
from pathlib import Path
from typing import Any

from etils import epath

from forumsum.annotate.answers import LACKING, candidate_score, standing_answers
from forumsum.annotate.hints import hints_for
from forumsum.annotate.project import Project, conversation_of
from forumsum.conversations.transcript import format_transcript
from forumsum.errors import UserError
from forumsum.storage.atomic import write_atomic
from forumsum.text.spreadsheets import as_csv

_MAX_CELL_LENGTH = 10_000  # Excel's cells end at 32,767 characters, and it spills the rest into new rows.


def _build_answer_row(project: Project, batch: str, answer: sqlite3.Row) -> dict[str, Any]:
    conversation = conversation_of(answer)
    if project.kind == "annotate":
        hints = ", ".join(hints_for(answer["value"], conversation))
        own = {"batch": int(batch), "summary": answer["value"], "hints": hints}
        own |= {"score": answer["score"], "remark": answer["remark"]}
    else:
        own = {"domain": batch, "summary_a": answer["a"], "summary_b": answer["b"], "rating": int(answer["value"])}
        own |= {"candidate": "AB"[answer["candidate_is_b"]], "score": candidate_score(answer)}
    return {
        "key": answer["key"],
        "worker": answer["worker"],
        **own,
        "reject": "",
        "revision": answer["id"],
        "id": conversation.id,
        "conversation": format_transcript(conversation.turns)[:_MAX_CELL_LENGTH],
    }


def _build_unanswered_row(project: Project, item: sqlite3.Row) -> dict[str, Any]:
    """Omits the thread's id and the candidate's side, as the page does. A long thread continues in more columns."""
    row = {"key": item["key"], "worker": ""}
    if project.kind == "annotate":
        row["summary"] = ""
    else:
        row |= {"rating": "", "summary_a": item["a"], "summary_b": item["b"]}
    transcript = format_transcript(conversation_of(item).turns)
    for index, start in enumerate(range(0, len(transcript), _MAX_CELL_LENGTH)):
        column = f"conversation_{index + 1}" if index else "conversation"
        row[column] = transcript[start : start + _MAX_CELL_LENGTH]
    return row


def _list_answer_rows(project: Project) -> list[dict[str, Any]]:
    batches = project.rows("SELECT * FROM batches ORDER BY id")
    with project.transaction():
        answers = [(batch["name"], answer) for batch in batches for answer in standing_answers(project, batch["id"])]
    if not answers:
        raise UserError(f"{project.folder} has no answers yet. For a sheet to fill in, add --unanswered.")
    return [_build_answer_row(project, batch_name, answer) for batch_name, answer in answers]


def _list_unanswered_rows(project: Project) -> list[dict[str, Any]]:
    items = project.rows(
        f"""SELECT items.* FROM items JOIN batches ON batches.id = batch
        WHERE {LACKING} > 0 ORDER BY version DESC, items.id"""
    )
    if not items:
        raise UserError(f"Nothing in {project.folder} needs an answer. Run `forumsum {project.kind} add` first.")
    return [_build_unanswered_row(project, item) for item in items]


def write_sheet(project: Project, out: Path, *, unanswered: bool = False) -> int:
    """Writes a row for each answer or, with `unanswered`, for each item that needs one. Returns the row count."""
    if os.path.lexists(out):
        raise UserError(f"{out} exists, and may hold your corrections. Give a new name.")
    rows = _list_unanswered_rows(project) if unanswered else _list_answer_rows(project)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(epath.Path(out), as_csv([columns, *([row.get(column) for column in columns] for row in rows)]))
    return len(rows)
