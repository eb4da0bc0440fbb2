"""The files of `forumsum eval --out`, which replace an earlier evaluation's together and never another file."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec
from etils import epath

from forumsum.evaluation import result_file
from forumsum.evaluation.result_file import StoredEvaluation
from forumsum.evaluation.scoring import Evaluation
from forumsum.storage.atomic import replace_files
from forumsum.storage.output_checks import check_output

PREDICTIONS_FILE = "predictions.jsonl"
SCORES_FILE = "scores.json"


def _find_previous_outputs(output_directory: epath.Path) -> set[str]:
    """Returns the names of a valid scored.json and of the other files whose content agrees with it."""
    unreadable = contextlib.suppress(OSError, ValueError, msgspec.MsgspecError)
    previous = None
    names: set[str] = set()
    with unreadable:
        previous = msgspec.json.decode((output_directory / result_file.RESULT_FILE).read_bytes(), type=StoredEvaluation)
    if previous is None:
        return names
    names.add(result_file.RESULT_FILE)
    with unreadable:
        scores = msgspec.json.decode((output_directory / SCORES_FILE).read_bytes(), type=dict)
        if all(scores.get(key) == value for key, value in previous.figures.items()):
            names.add(SCORES_FILE)
    with unreadable:
        rows = msgspec.json.Decoder(dict).decode_lines((output_directory / PREDICTIONS_FILE).read_bytes())
        has_own_keys = all(row.keys() == {"id", "summary"} for row in rows)
        if has_own_keys and [row["summary"] for row in rows] == previous.summaries:
            names.add(PREDICTIONS_FILE)
    return names


def check_output_directory(output_directory: epath.Path, inputs: Sequence[str | None]) -> None:
    """Raises a UserError if an output would replace one of `inputs`, or a file that no evaluation wrote."""
    previous_outputs = _find_previous_outputs(output_directory)
    for name in (PREDICTIONS_FILE, SCORES_FILE, result_file.RESULT_FILE):
        check_output(output_directory / name, inputs, is_replaceable=name in previous_outputs)


def write_evaluation(
    output_directory: epath.Path, evaluation: Evaluation, metadata: dict[str, Any], scores: dict[str, Any]
) -> None:
    """Writes all three files or none. `metadata` names the model and the data, and `scores` is scores.json."""
    check_output_directory(output_directory, ())  # Files may have appeared during decoding.
    documents = {result_file.RESULT_FILE: evaluation.to_stored(**metadata), SCORES_FILE: scores}
    contents = {
        output_directory / name: msgspec.json.format(msgspec.json.encode(document)) + b"\n"
        for name, document in documents.items()
    }
    contents[output_directory / PREDICTIONS_FILE] = msgspec.json.Encoder().encode_lines(evaluation.prediction_rows)
    replace_files(contents)
