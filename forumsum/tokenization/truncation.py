"""Truncates a conversation in the middle, because its first turn states the topic and its last the outcome."""

_MIN_LENGTH_FOR_BOTH_ENDS = 4


def truncate_middle(ids: list[int], separator_id: int, max_length: int) -> list[int]:
    """Keeps the first and the last turn, and as much as fits after the first and before the last.

    If those two turns alone are too long, each keeps its beginning, and is allowed at least half of `max_length`.

    Args:
        ids: The token ids of a conversation.
        separator_id: The id between turns.
        max_length: The greatest number of ids to return.
    """
    if len(ids) <= max_length:
        return ids
    turn_starts = [index + 1 for index, token_id in enumerate(ids) if token_id == separator_id]
    if not turn_starts or max_length < _MIN_LENGTH_FOR_BOTH_ENDS:
        return ids[:max_length]
    first_turn_length = turn_starts[0]
    last_turn_start = turn_starts[-1]
    last_turn_length = min(len(ids) - last_turn_start, max(max_length - first_turn_length, max_length // 2))
    remaining_length = max(max_length - first_turn_length - last_turn_length, 0)
    tail_start = next(start for start in turn_starts if last_turn_start - start <= remaining_length // 2)
    tail = ids[tail_start : last_turn_start + last_turn_length]
    head = ids[: max_length - len(tail) - 1]
    if head[-1:] != [separator_id]:
        head.append(separator_id)
    return head + tail
