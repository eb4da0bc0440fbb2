"""Stable hashes that identify a conversation across files, splits and runs, and seeded shuffle keys."""

import hashlib

import numpy as np
from jaxtyping import UInt64

from forumsum.conversations.types import Conversation

Hashes = UInt64[np.ndarray, " examples"]


def _hash_string(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def hash_text(conversation: Conversation) -> int:
    """Hashes the speakers and their words, ignoring case and whitespace. Runs store it, so it must not change."""
    text = "".join([f"{turn.speaker}:{turn.text}" if turn.speaker else turn.text for turn in conversation.turns])
    return _hash_string("".join(text.lower().split()))


def hash_thread(conversation: Conversation) -> int:
    """Hashes the thread that the conversation was taken from. Returns 0 if it has none."""
    return _hash_string(f"{conversation.site}\n{conversation.thread}") if conversation.thread else 0


def compute_shuffle_keys(values: Hashes, seed: int) -> Hashes:
    """Returns keys that sort `values` into a seeded order (SplitMix64). NumPy's shuffles vary by version."""
    x = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)
