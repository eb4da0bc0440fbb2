"""A project's folder: the instructions that its lead edits, and a SQLite database with everything else."""

import contextlib
import dataclasses
import secrets
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from forumsum.conversations.types import Conversation
from forumsum.errors import UserError
from forumsum.sources.files import open_text
from forumsum.storage.atomic import create_local_directory_atomic
from forumsum.storage.permissions import register_input

Kind = Literal["annotate", "compare"]

FORMAT = 1
DATABASE = "project.sqlite"
INSTRUCTIONS = "instructions.txt"

# An answer is never overwritten: a change is a new row. So a score always belongs to the text that was scored.
# Format 1 projects can hold Mechanical Turk answers, which have an `assignment` id. `items.exported` is not read.
_SCHEMA = """
CREATE TABLE project (format INTEGER NOT NULL, kind TEXT NOT NULL, team_token TEXT, lead_token TEXT, secret TEXT);
CREATE TABLE instructions (version INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, version INTEGER NOT NULL REFERENCES instructions,
    wanted INTEGER NOT NULL, sample INTEGER NOT NULL
);
CREATE TABLE items (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, batch INTEGER NOT NULL REFERENCES batches,
    draw REAL NOT NULL, exported INTEGER NOT NULL DEFAULT 0, candidate_is_b INTEGER, a TEXT, b TEXT,
    conversation TEXT NOT NULL, redrawn INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX items_by_batch ON items (batch);
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, item INTEGER NOT NULL REFERENCES items, worker TEXT NOT NULL, value TEXT NOT NULL,
    assignment TEXT NOT NULL, rejected_by TEXT, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX answers_by_item ON answers (item, worker);
CREATE INDEX answers_by_worker ON answers (worker, item);
CREATE TABLE scores (
    id INTEGER PRIMARY KEY, answer INTEGER NOT NULL UNIQUE REFERENCES answers, score INTEGER NOT NULL,
    remark TEXT NOT NULL, scorer TEXT NOT NULL
);
CREATE TABLE claims (worker TEXT PRIMARY KEY, item INTEGER NOT NULL REFERENCES items, until REAL NOT NULL);
CREATE VIEW standing AS
    SELECT *, (SELECT min(id) FROM answers WHERE item = a.item AND worker = a.worker) AS first_id FROM answers a
    WHERE rejected_by IS NULL AND id = (SELECT max(id) FROM answers WHERE item = a.item AND worker = a.worker);
"""


@dataclasses.dataclass(frozen=True)
class Project:
    """An open project, for one thread of control.

    An item is a thread to summarize or a pair to rate. Its `key` is random, and is all that a worker learns of it.
    A thread that is drawn again becomes a new item with the same `conversation`, and the old one is marked `redrawn`.
    The view `standing` holds each worker's last answer to each item, unless that was rejected.
    """

    folder: Path
    kind: Kind
    db: sqlite3.Connection

    def rows(self, query: str, *values: Any) -> list[sqlite3.Row]:
        return self.db.execute(query, values).fetchall()

    def row(self, query: str, *values: Any) -> Any:
        """The first row, or None."""
        return next(iter(self.rows(query, *values)), None)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block's changes are on disk when it ends, or none is. Other writers wait for it."""
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    def renew_tokens(self) -> None:
        """Makes the old links useless, and signs everyone out."""
        tokens = [secrets.token_hex(16) for _ in range(3)]
        self.db.execute("UPDATE project SET team_token = ?, lead_token = ?, secret = ?", tokens)

    def version(self) -> int:
        """Of the instructions as their file has them now. Changed ones are stored as a new version."""
        with open_text(self.folder / INSTRUCTIONS) as file:
            text = "\n".join(line.rstrip() for line in file).strip()
        if not text:
            raise UserError(f"{self.folder / INSTRUCTIONS} is empty. Write what the workers are to do.")
        latest = self.row("SELECT * FROM instructions ORDER BY version DESC")
        if latest is None or latest["text"].split() != text.split():
            latest = self.row("INSERT INTO instructions (text) VALUES (?) RETURNING *", text)
        return latest["version"]

    def add_batch(self, name: str, *, wanted: int = 1, sample: int = 0) -> sqlite3.Row:
        query = "INSERT INTO batches (name, version, wanted, sample) VALUES (?, ?, ?, ?) RETURNING *"
        return self.row(query, name, self.version(), wanted, sample)

    def add_item(self, batch: int, conversation: Conversation, *pair: Any) -> None:
        """`pair` is summary A, summary B, and whether the candidate wrote B."""
        bare = msgspec.json.encode(msgspec.structs.replace(conversation, summaries=(), narration=())).decode()
        key = f"k{secrets.token_hex(8)}"  # The letter keeps a spreadsheet from taking it for a number.
        self.db.execute(
            "INSERT INTO items (key, batch, draw, conversation, a, b, candidate_is_b) VALUES (?, ?, ?, ?, ?, ?, ?)",
            (key, batch, secrets.SystemRandom().random(), bare, *(pair or [None] * 3)),
        )


def conversation_of(item: sqlite3.Row) -> Conversation:
    return msgspec.json.decode(item["conversation"], type=Conversation)


def create_project(folder: Path, kind: Kind) -> None:
    with create_local_directory_atomic(folder) as draft:
        (draft / INSTRUCTIONS).write_bytes((Path(__file__).parent / "instructions" / f"{kind}.txt").read_bytes())
        (draft / DATABASE).touch(0o600)  # It holds the tokens, and which system is which.
        with contextlib.closing(sqlite3.connect(draft / DATABASE, isolation_level=None)) as db:
            db.executescript(f"BEGIN; {_SCHEMA}")
            db.execute("INSERT INTO project (format, kind) VALUES (?, ?)", (FORMAT, kind))
            Project(draft, kind, db).renew_tokens()
            db.commit()


@contextlib.contextmanager
def open_project(folder: Path, kind: Kind) -> Iterator[Project]:
    path = folder / DATABASE
    if not path.is_file():
        raise UserError(f"{folder} is not a project. Start one with `forumsum {kind} init {folder}`.")
    register_input(path)  # Sheets and releases copy threads out of the database.
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA foreign_keys = ON")
            project = Project(folder, kind, db)
            about = project.row("SELECT * FROM project")
            if about["format"] > FORMAT:
                raise UserError(
                    f"{path} has format {about['format']}, and this forumsum reads up to {FORMAT}. Upgrade forumsum."
                )
            if about["kind"] != kind:
                raise UserError(f"{folder} is a project of `forumsum {about['kind']}`. Use that command.")
            yield project
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} cannot be used: {error}.") from None
