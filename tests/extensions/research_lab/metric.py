def brevity(targets, predictions, conversations):
    """The characters that the summaries save, relative to their conversations."""
    source_length = sum(len(turn.text) for conversation in conversations for turn in conversation.turns)
    return {"brevity": source_length - sum(map(len, predictions))}
