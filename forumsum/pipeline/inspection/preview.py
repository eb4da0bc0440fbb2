"""The first examples of DATA, as the rows that `forumsum show` prints."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from forumsum.conversations.types import Conversation
from forumsum.conversations.views import lines_of
from forumsum.data.source import Source
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.inspection.model_inputs import ModelInputInspector, get_pretokenized_task_names

Row = dict[str, Any]


def preview_examples(
    data: Dataset, split: str | None, count: int, inspector: ModelInputInspector | None = None
) -> Iterator[Row]:
    """Streams the first `count` rows. The tasks of a mixture alternate.

    Args:
        data: The data to show.
        split: By default train, or else the first split.
        count: The maximum number of rows.
        inspector: Adds the model's inputs and targets to each row.
    """
    split = data.select_split(split, "train", *data.splits)
    streams = [_iterate_rows(data, source, split, count, inspector) for source in data.get_sources(split)]
    return itertools.islice(_interleave(streams), count)


def _interleave(streams: list[Iterator[Row]]) -> Iterator[Row]:
    while streams:
        stream = streams.pop(0)
        row = next(stream, None)
        if row is not None:
            yield row
            streams.append(stream)


def _limit_source(source: Source, count: int) -> Source:
    """Ends the source after `count` non-empty rows. The tokenizer would otherwise read thousands of rows ahead."""

    def read(split: str) -> Iterator[Conversation]:
        remaining = count
        for conversation in source.read(split):
            yield conversation
            remaining -= bool(conversation.turns)
            if not remaining:
                return

    return dataclasses.replace(source, read=read)


def _iterate_rows(
    data: Dataset, source: Source, split: str, count: int, inspector: ModelInputInspector | None
) -> Iterator[Row]:
    if inspector is None:
        yield from (_describe_conversation(source, split, conversation) for conversation in source.read(split))
        return
    is_pretokenized = source.name in get_pretokenized_task_names(data)
    objective = data.resolve_objective(inspector.objective)
    if objective:
        examples = inspector.iterate_masked_examples(_limit_source(source, count), split, objective)
    else:
        examples = inspector.iterate_examples(data, _limit_source(source, count), split)
    for example in examples:
        row = _describe_conversation(source, split, example.conversation)
        if objective:
            row["objective"] = objective.kind
        input_spans, target_spans = ([], []) if objective else inspector.find_truncated_text(data, source, example)
        for side, ids, truncated_count, spans in (
            ("input", example.inputs, example.inputs_cut, input_spans),
            ("target", example.targets, example.targets_cut, target_spans),
        ):
            row[f"{side}_text"] = inspector.format_ids(ids)
            row[f"{side}_pieces"] = [inspector.model.tokenizer.pieces[id] for id in ids]
            row[f"{side}_ids"] = ids
            row[f"{side}_cut"] = None if is_pretokenized else truncated_count
            row[f"{side}_cut_text"] = spans
        row["aliases"] = example.aliases
        yield row


def _describe_conversation(source: Source, split: str, conversation: Conversation) -> Row:
    summaries = conversation.summaries
    optional = {
        "summary": summaries[0] if summaries else "",
        "other_summaries": list(summaries[1:]),
        "site": conversation.site,
        "thread": conversation.thread,
        "split": split,
    }
    return {
        "id": conversation.id,
        "turns": [{"speaker": turn.speaker, "text": turn.text} for turn in conversation.turns],
        **{name: value for name, value in optional.items() if value},
        "task": source.name,
        "lines": lines_of(conversation, source.view, source.narrator) if conversation.turns else [],
    }
