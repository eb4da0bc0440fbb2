"""Writes the file that a user names as a step's output, and never over an input or a foreign file."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import msgspec
from etils import epath

from forumsum.conversations.types import Conversation
from forumsum.errors import UserError
from forumsum.sources.files import COMPRESSIONS, STDIN, PathLike, as_path, decompressed, stem_and_suffix
from forumsum.storage.atomic import open_replacements
from forumsum.storage.output_checks import check_output
from forumsum.storage.paths import is_inside, is_remote, is_same_file, resolve_path

_ROW_START = re.compile(rb'\{"id":"(?:[^"\\]|\\.)*","turns":\[(?:\]|\{"speaker":")')
_SNIFFED_BYTES = 1 << 16


def row_of(conversation: Conversation) -> dict[str, Any]:
    """The JSON object that `read_conversations` reads back as this conversation."""
    summaries = conversation.summaries
    turns = [{"speaker": turn.speaker, "text": turn.text} for turn in conversation.turns]
    optional = {
        "summary": summaries[0] if len(summaries) == 1 else summaries,
        "site": conversation.site,
        "thread": conversation.thread,
        "narration": conversation.narration,
    }
    return {"id": conversation.id, "turns": turns} | {key: value for key, value in optional.items() if value}


def write_conversations(path: PathLike, conversations: Iterable[Conversation], inputs: Iterable[PathLike] = ()) -> int:
    """Streams conversations into a JSON Lines file, as `open_outputs` does, and returns their number."""
    return write_rows(path, map(row_of, conversations), inputs)


def write_rows(path: PathLike, rows: Iterable[dict[str, Any]], inputs: Iterable[PathLike] = ()) -> int:
    count, encode = 0, msgspec.json.Encoder().encode
    with open_outputs([path], inputs) as (file,):
        for row in rows:
            file.write(encode(row) + b"\n")
            count += 1
    return count


@contextlib.contextmanager
def open_outputs(paths: Sequence[PathLike], inputs: Iterable[PathLike] = ()) -> Iterator[list[IO[bytes]]]:
    """Yields a JSON Lines stream for each of `paths`, compressed as its suffix says. They replace `paths` together.

    Raises:
        UserError: Before the block, if a path is a directory, a device, a table's name, one of the files in `inputs`,
            or an existing file that `row_of` did not produce.
    """
    input_paths = list(map(resolve_path, inputs))
    targets = [_check_target(path, input_paths) for path in paths]
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
    with open_replacements(targets) as files, contextlib.ExitStack() as streams:
        yield [
            streams.enter_context(_wrap_compression(path, file, "wb")) for path, file in zip(paths, files, strict=True)
        ]


def _wrap_compression(path: PathLike, file: IO[bytes], mode: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    wrap = COMPRESSIONS.get(os.path.splitext(path)[1].lower())
    return wrap(file, mode) if wrap else contextlib.nullcontext(file)


def _check_target(path: PathLike, inputs: Sequence[PathLike]) -> epath.Path:
    target = resolve_path(path if is_remote(path) else os.path.realpath(as_path(path)))
    is_device = path == STDIN or (os.path.exists(target) and not os.path.isfile(target))
    if is_device or target.is_dir() or os.fspath(path).endswith("/"):
        raise UserError(f"{path} is a folder or a device. Name a file to write, such as threads.jsonl.")
    if (named := stem_and_suffix(path))[1] in (".csv", ".tsv", ".tab", ".parquet", ".xlsx"):
        raise UserError(f"{path} would hold JSON Lines, and not be read as such. Name it {named[0]}.jsonl.")
    if target.exists():
        same_inputs = [input_path for input_path in inputs if is_same_file(target, input_path)]
        check_output(path, same_inputs, is_replaceable=_is_earlier_output(path))
    return target


def _is_earlier_output(path: PathLike) -> bool:
    """Whether the file is empty, or starts with a row in exactly the encoding that this module writes."""
    try:
        with as_path(path).open("rb") as file, decompressed(file, os.fspath(path)) as stream:
            start = stream.read(_SNIFFED_BYTES)
    except UserError:
        return False
    return not start or bool(_ROW_START.match(start))


def folder_around(out: PathLike, inputs: Iterable[PathLike]) -> PathLike | None:
    """The input in which `out` lies, if there is one."""
    return next((path for path in inputs if is_inside(out, path)), None)
