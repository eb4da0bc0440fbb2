"""Pairs each prediction in a file with its references in others, and refuses files that do not match."""

import logging
from collections.abc import Sequence

from forumsum.errors import UserError
from forumsum.sources.problems import some_of
from forumsum.sources.summaries import Entry, SummaryFile

log = logging.getLogger(__name__)

_MAX_LISTED_IDS = 5


def pair_summaries(
    predictions: SummaryFile, references: Sequence[SummaryFile]
) -> tuple[list[str], list[tuple[str, ...]]]:
    """Returns the arguments of `rouge`. Files that have ids are joined by id, and the others by position.

    Raises:
        UserError: If the counts or ids differ, a reference is empty, or a file is scored against itself.
    """
    count = max(map(_count_entries, references))
    files = [_strip_trailing_blanks(file, count) for file in (predictions, *references)]
    files_with_ids = [file for file in files if file.has_ids]
    is_mixed = 0 < len(files_with_ids) < len(files)
    # Following the references where possible keeps the intervals the same however the predictions are ordered.
    anchor = files_with_ids[0] if is_mixed else files[1]
    predicted, *expected = (
        _align_by_id(file, anchor) if file.has_ids else _align_by_position(file, anchor) for file in files
    )

    reference_sets = [tuple(text for entry in row for text in entry.texts) for row in zip(*expected, strict=True)]
    if () in reference_sets:
        raise UserError(
            f"{references[0].name}, {expected[0][reference_sets.index(())].place}: the reference is empty. "
            "Write one, or remove the example from both sides."
        )
    _check_not_self_scored(files, predicted, expected)
    if is_mixed:
        log.info("%s has no ids, so it is paired by position.", next(file.name for file in files if not file.has_ids))
    empty = [entry for entry in predicted if not entry.texts]
    if empty:
        log.warning("Empty predictions score 0: %d in %s, first on %s.", len(empty), predictions.name, empty[0].place)
    return ["".join(entry.texts) for entry in predicted], reference_sets


def _check_not_self_scored(
    files: Sequence[SummaryFile], predicted: list[Entry], references: Sequence[list[Entry]]
) -> None:
    """Refuses predictions that all equal their references, if either column was inferred among several."""
    for file, entries in zip(files[1:], references, strict=True):
        column = files[0].inferred_column or file.inferred_column
        pairs = zip(predicted, entries, strict=True)
        if column and all("".join(prediction.texts) in reference.texts for prediction, reference in pairs):
            raise UserError(
                f"Every prediction in {files[0].name} equals its reference in {file.name}, so the inferred column "
                f"{column!r} is probably the wrong one. Give --prediction-column NAME and --reference-column NAME."
            )


def _count_entries(file: SummaryFile) -> int:
    """Counts up to the last entry that is not blank."""
    numbers = (number for number, entry in enumerate(file.entries, 1) if entry.texts or entry.id is not None)
    return max(numbers, default=1)


def _strip_trailing_blanks(file: SummaryFile, count: int) -> SummaryFile:
    """Blank lines past the last reference are an editor's, not predictions."""
    return file._replace(entries=file.entries[: max(count, _count_entries(file))])


def _align_by_position(file: SummaryFile, anchor: SummaryFile) -> list[Entry]:
    if len(file.entries) != len(anchor.entries):
        raise UserError(
            f"The numbers of summaries differ: {len(file.entries)} in {file.name} and {len(anchor.entries)} in "
            f"{anchor.name}. Give one line for each example (an empty line counts), or JSON Lines with ids in both."
        )
    return file.entries


def _align_by_id(file: SummaryFile, anchor: SummaryFile) -> list[Entry]:
    entries = {entry.id: entry for entry in file.entries}
    if entries.keys() != {entry.id for entry in anchor.entries}:
        differences = filter(None, [_describe_missing_ids(file, anchor), _describe_missing_ids(anchor, file)])
        raise UserError(f"The ids differ: {'; '.join(differences)}. Give both files the same examples.")
    return [entries[entry.id] for entry in anchor.entries]


def _describe_missing_ids(file: SummaryFile, other: SummaryFile) -> str:
    known = {entry.id for entry in other.entries}
    extra = [f"{entry.id!r} ({entry.place})" for entry in file.entries if entry.id not in known]
    return f"{other.name} lacks {some_of(extra[:_MAX_LISTED_IDS], len(extra))} of {file.name}" if extra else ""
