"""Computes everything that `forumsum stats` reports, in one pass over the data."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from forumsum.conversations.statistics import Statistics, count_speakers
from forumsum.conversations.types import Conversation
from forumsum.conversations.views import lines_of
from forumsum.data.source import Source
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.inspection.duplicates import DuplicateFinder
from forumsum.pipeline.inspection.model_inputs import ModelInputInspector, get_pretokenized_task_names
from forumsum.progress import progress
from forumsum.tokenization.preprocessor import Example

_SPLIT_ORDER = {"train": 0, "validation": 1, "test": 2}
_PROGRESS_STEP = 1000
_RATIO_KEYS = (
    "cut_input_tokens",
    "cut_conversations",
    "cut_summaries",
    "unknown_input_tokens",
    "unknown_target_tokens",
    "aliased_speakers",
)


class _TokenStatistics:
    """Counts truncated and unknown tokens under a model's vocabulary and lengths."""

    def __init__(self, inspector: ModelInputInspector) -> None:
        self._inspector = inspector
        self._counts: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._conversation_count = 0
        self._input_token_count = 0

    def add(self, example: Example, is_pretokenized: bool) -> None:
        unknown_id = self._inspector.model.tokenizer.unknown_id
        untruncated_length = len(example.inputs) + example.inputs_cut
        self._conversation_count += 1
        self._input_token_count += untruncated_length
        for name, ids in (("unknown_input_tokens", example.inputs), ("unknown_target_tokens", example.targets)):
            self._add_ratio(name, 0 if unknown_id is None else ids.count(unknown_id), len(ids))
        if not is_pretokenized:
            self._add_ratio("cut_input_tokens", example.inputs_cut, untruncated_length)
            self._add_ratio("cut_conversations", example.inputs_cut > 0, 1)
            self._add_ratio("cut_summaries", example.targets_cut > 0, bool(example.targets))
            self._add_ratio("aliased_speakers", len(example.aliases), count_speakers(example.conversation))

    def _add_ratio(self, name: str, count: int, total: int) -> None:
        self._counts[name] += count
        self._totals[name] += total

    def as_dict(self, data: Dataset, source: Source) -> dict[str, Any]:
        input_length, target_length = self._inspector.resolve_text(data, source).lengths
        result: dict[str, Any] = {
            "name": self._inspector.model.name,
            "input_length": input_length,
            "target_length": target_length,
            "input_tokens": self._input_token_count / self._conversation_count if self._conversation_count else None,
        }
        for name in _RATIO_KEYS:
            count = self._counts[name]
            total = self._totals[name]
            result[name] = {"count": count, "of": total, "share": count / total} if total else None
        return result


class DatasetStatistics:
    """Reads one split, or all if `split` is None. Each row of a mixture counts once, regardless of its rate."""

    def __init__(self, data: Dataset, split: str | None = None, inspector: ModelInputInspector | None = None) -> None:
        self.statistics = Statistics()
        self._data = data
        self._inspector = inspector
        self._split = data.select_split(split) if split else ""
        self._split_sizes: Counter[str] = Counter()
        self._duplicates = DuplicateFinder()
        self._token_statistics = _TokenStatistics(inspector) if inspector else None
        with progress("Reading", None) as self._advance:
            for name in self._get_splits():
                for source in data.get_sources(name):
                    self._read_source(source, name)

    @property
    def label(self) -> str:
        """The data's name, with the split if one was selected."""
        return f"{self._data.name} {self._split}".rstrip()

    def as_dict(self) -> dict[str, Any]:
        """Returns what `forumsum stats --json` prints."""
        return {
            "data": self._data.name,
            "split": self._split or None,
            **self.statistics.as_dict(),
            "splits": {name: self._split_sizes[name] for name in self._get_splits() if name},
            "duplicates": [dataclasses.asdict(overlap) for overlap in self._duplicates.overlaps()],
            "model": self._token_statistics.as_dict(self._data, self._data.sources[0])
            if self._token_statistics
            else None,
        }

    def _get_splits(self) -> list[str]:
        if self._split or not self._data.splits:
            return [self._split]
        return sorted(self._data.splits, key=lambda name: _SPLIT_ORDER.get(name, len(_SPLIT_ORDER)))

    def _read_source(self, source: Source, split: str) -> None:
        if self._inspector is None or self._token_statistics is None:
            for conversation in source.read(split):
                self._add_conversation(source, split, conversation)
            return
        is_pretokenized = source.name in get_pretokenized_task_names(self._data)
        non_empty_source = dataclasses.replace(source, read=functools.partial(self._read_non_empty, source))
        for example in self._inspector.iterate_examples(self._data, non_empty_source, split):
            self._add_conversation(source, split, example.conversation)
            self._token_statistics.add(example, is_pretokenized)

    def _read_non_empty(self, source: Source, split: str) -> Iterator[Conversation]:
        """Counts the empty conversations, which the preprocessor never yields."""
        for conversation in source.read(split):
            if conversation.turns:
                yield conversation
            else:
                self._add_conversation(source, split, conversation)

    def _add_conversation(self, source: Source, split: str, conversation: Conversation) -> None:
        lines = []
        if conversation.turns:
            lines = lines_of(conversation, source.view, source.narrator)
            id = f"{source.name}/{conversation.id}" if len(self._data.sources) > 1 else conversation.id
            self._duplicates.add(split, id, conversation)
        self.statistics.add(conversation, lines)
        self._split_sizes[split] += 1
        if self.statistics.examples % _PROGRESS_STEP == 0:
            self._advance(_PROGRESS_STEP)
