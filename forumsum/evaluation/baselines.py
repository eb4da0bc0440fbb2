"""Extractive baselines, which need no model and put its scores in context."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from forumsum.conversations.transcript import format_transcript, parse_transcript
from forumsum.conversations.types import Conversation, Turn
from forumsum.metrics.bootstrap import compute_paired_p_values, get_thread_groups, resample_means
from forumsum.metrics.rouge import Scores, score_conversations
from forumsum.metrics.rouge_pairs import MEASURES
from forumsum.text.sentences import split_sentences

_LEADING_LABEL = re.compile(r"([^:\n]{1,200}):\s+(?=\S)")


def _is_plain_text(turns: Sequence[Turn]) -> bool:
    return len(turns) == 1 and not turns[0].speaker


def _parse_input(text: str) -> tuple[Turn, ...]:
    """Parses a T5X task's input, whose turns are on lines of their own or separated by " | "."""
    turns = parse_transcript(text if "\n" in text else text.replace(" | ", "\n"))
    return turns if len(turns) > 1 else (Turn("", text),)


def _is_task_prefix(label: str, remainders: Sequence[tuple[Turn, ...]]) -> bool:
    """Distinguishes "summarize:" from a first speaker, given the turns after it in each input that it starts."""
    if any(turn.speaker == label for turns in remainders for turn in turns):
        return False
    if all(map(_is_plain_text, remainders)):
        return len(remainders) > 1
    return sum(bool(turns[0].speaker) for turns in remainders) > len(remainders) / 2


def _recover_turns(conversations: Sequence[Conversation]) -> list[Sequence[Turn]]:
    """Returns each conversation's turns. A T5X task gives one text, with its prefix, which is parsed here."""
    recovered: list[Sequence[Turn]] = [conversation.turns for conversation in conversations]
    remainders_by_label: dict[str, dict[int, tuple[Turn, ...]]] = defaultdict(dict)
    for index, conversation in enumerate(conversations):
        if _is_plain_text(conversation.turns):
            text = conversation.turns[0].text
            recovered[index] = _parse_input(text)
            if match := _LEADING_LABEL.match(text):
                remainders_by_label[match[1]][index] = _parse_input(text[match.end() :])
    for label, remainders in remainders_by_label.items():
        if _is_task_prefix(label, list(remainders.values())):
            for index, turns in remainders.items():
                recovered[index] = turns
    return recovered


def _split_units(turns: Sequence[Turn]) -> Sequence[Turn]:
    """A document has sentences where a conversation has turns."""
    return [Turn("", sentence) for sentence in split_sentences(turns[0].text)] if _is_plain_text(turns) else turns


def _format_longest_turn(turns: Sequence[Turn]) -> str:
    return format_transcript([max(turns, key=lambda turn: len(turn.text.split()))]) if turns else ""


def generate_baselines(conversations: Sequence[Conversation]) -> dict[str, list[str]]:
    """Returns each baseline's summaries: the first three turns, and the turn with most words, with speakers' names."""
    units = [_split_units(turns) for turns in _recover_turns(conversations)]
    return {
        "lead-3": [format_transcript(turns[:3]) for turns in units],
        "longest turn": [_format_longest_turn(turns) for turns in units],
    }


def compare_with_baselines(system: Scores, conversations: Sequence[Conversation]) -> dict[str, dict[str, Any]]:
    """Returns each baseline's `Scores.as_dict()`, and under "p" the paired p-values of its difference from `system`."""
    groups = get_thread_groups(conversations)
    system_means = resample_means(system.per_example, groups=groups)
    results = {}
    for name, summaries in generate_baselines(conversations).items():
        scores = score_conversations(summaries, conversations, system.multi_reference)
        p_values = compute_paired_p_values(system_means, resample_means(scores.per_example, groups=groups))
        results[name] = scores.as_dict() | {"p": dict(zip(MEASURES, p_values.tolist(), strict=True))}
    return results
