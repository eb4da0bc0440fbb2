"""Hands items to workers, and keeps what they answer."""

import re
import sqlite3
import time
import unicodedata

from forumsum.annotate.project import Kind, Project
from forumsum.sources.rows import Unusable

SKIPPED = ""
"""The answer for a thread that cannot be summarized."""
MAX_SUMMARY = 5000
RATINGS = {
    "1": "A is much better",
    "2": "A is better",
    "3": "A is slightly better",
    "4": "About the same",
    "5": "B is slightly better",
    "6": "B is better",
    "7": "B is much better",
}
CLAIM_SECONDS = 30 * 60

LACKING = "iif(redrawn, 0, wanted - (SELECT count(*) FROM standing WHERE item = items.id))"
"""SQL for the number of answers that an item still needs, where `items` and `batches` are joined."""

_NEXT = f"""
SELECT items.id, key FROM items JOIN batches ON batches.id = batch
WHERE items.id NOT IN (SELECT item FROM answers WHERE worker = ?1)
    AND {LACKING} > (SELECT count(*) FROM claims WHERE item = items.id AND worker != ?1 AND until > ?2)
ORDER BY items.id IS (SELECT item FROM claims WHERE worker = ?1) DESC, version DESC, items.id LIMIT 1
"""


def worker_name(name: str) -> str:
    """One spelling for "Ana", "ana " and "ANA", who must not rate a pair three times."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def checked(kind: Kind, answer: str) -> str:
    """The answer as it is kept. A summary is one paragraph."""
    answer = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", answer)).split())
    if not answer:
        raise Unusable("has no summary" if kind == "annotate" else "has no rating")
    if len(answer) > MAX_SUMMARY:
        raise Unusable(f"has an answer of more than {MAX_SUMMARY:,} characters")
    if kind == "compare" and (answer := answer.removesuffix(".0")) not in RATINGS:
        raise Unusable("has a rating that is not a whole number from 1 to 7")
    return answer


def candidate_score(answer: sqlite3.Row) -> int:
    """From -3 to 3, whichever side the candidate was shown on."""
    for_b = int(answer["value"]) - 4
    return for_b if answer["candidate_is_b"] else -for_b


def claim_next(project: Project, worker: str) -> str | None:
    """The key of the worker's next item, which nobody takes from them for a while. None where nothing is left."""
    with project.transaction():
        item = project.row(_NEXT, worker, time.time())
        if item is None:
            return None
        project.rows("REPLACE INTO claims VALUES (?, ?, ?)", worker, item["id"], time.time() + CLAIM_SECONDS)
        return item["key"]


def history(project: Project, item: int, worker: str) -> list[sqlite3.Row]:
    """Each version of the worker's answer, oldest first."""
    return project.rows("SELECT * FROM answers WHERE item = ? AND worker = ? ORDER BY id", item, worker)


def record(project: Project, item: int, worker: str, value: str) -> None:
    """Call it in a transaction. A late answer is kept too, even if someone else has given one since."""
    earlier = history(project, item, worker)
    if earlier and earlier[-1]["rejected_by"]:
        raise Unusable("changes an answer that was rejected")
    if not earlier or earlier[-1]["value"] != value:
        query = "INSERT INTO answers (item, worker, value, assignment) VALUES (?, ?, ?, ?)"
        project.rows(query, item, worker, value, earlier[0]["assignment"] if earlier else "")
    project.rows("DELETE FROM claims WHERE item = ? AND worker = ?", item, worker)


def standing_answers(project: Project, batch: int) -> list[sqlite3.Row]:
    """A batch's answers with their items and scores, by item and then in the order in which they first came."""
    return project.rows(
        """SELECT standing.*, batch, key, conversation, a, b, candidate_is_b, score, remark
        FROM items JOIN standing ON item = items.id LEFT JOIN scores ON answer = standing.id
        WHERE batch = ? ORDER BY items.id, first_id""",
        batch,
    )
