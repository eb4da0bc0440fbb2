"""An evaluation as it is stored for a report, which then needs neither the model nor the data."""

import dataclasses
from typing import Any

from forumsum.conversations.types import Conversation

RESULT_FILE = "scored.json"
FORMAT = 1


@dataclasses.dataclass(frozen=True)
class StoredEvaluation:
    """Conversations with their references, and one system's summaries of them.

    Attributes:
        figures: What `forumsum eval --json` prints.
        seen: The indices of the conversations that are in the training data too.
    """

    conversations: list[Conversation]
    summaries: list[str]
    figures: dict[str, Any]
    seen: list[int] = dataclasses.field(default_factory=list)
    format: int = FORMAT
