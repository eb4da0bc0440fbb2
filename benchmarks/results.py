"""The results file: one JSON line for each measurement, appended as soon as it is made."""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def append_record(output_directory: Path, record: Record) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    with (output_directory / "results.jsonl").open("a") as file:
        file.write(json.dumps(record) + "\n")


def read_records(output_directory: Path, benchmark: str) -> dict[str, Record]:
    """Returns the latest record of `benchmark` for each contender, including those of earlier invocations."""
    path = output_directory / "results.jsonl"
    records = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {record["contender"]: record for record in records if record["benchmark"] == benchmark}
