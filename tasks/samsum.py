"""SAMSum (Gliwa et al., 2019): messenger-style chats with summaries, both written by linguists."""

from pathlib import Path

import msgspec

from forumsum.conversations.transcript import parse_transcript
from forumsum.conversations.types import Conversation
from forumsum.data.builder import ConversationBuilder, Splits
from forumsum.data.registry import register_task
from forumsum.errors import UserError
from forumsum.sources.options import ReadOptions
from forumsum.storage.archives import find_file


class _Row(msgspec.Struct):
    id: str
    dialogue: str
    summary: str


class Samsum(ConversationBuilder):
    """Every row of SAMSum, the one that has no dialogue included."""

    name = "forumsum_samsum"
    FILES = "train.json"
    URL = "https://arxiv.org/src/1911.12237v2/anc/corpus.7z"
    SHA256 = "a97674c66726f66b98a08ca5e8868fb8af9d4843f2b05c4f839bc5cfe91e8899"

    def read(self, source: Path, options: ReadOptions) -> Splits:
        files = {"train": "train.json", "validation": "val.json", "test": "test.json"}
        return {split: _read_conversations(find_file(source, name)) for split, name in files.items()}


def _read_conversations(path: Path) -> list[Conversation]:
    try:
        rows = msgspec.json.decode(path.read_bytes(), type=list[_Row])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path.name} does not have SAMSum's published format: {error}. Use corpus.7z.") from error
    return [Conversation(row.id, parse_transcript(row.dialogue), (row.summary.strip(),)) for row in rows]


register_task("samsum", builder=Samsum, licence="CC BY-NC-ND 4.0")
