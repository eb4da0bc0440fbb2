"""ForumSum (Khalman, Zhao and Saleh, 2021), from the user's own copy, or a data set that they built in its manner."""

from pathlib import Path

from forumsum.data.builder import ConversationBuilder, Splits
from forumsum.data.registry import register_task
from forumsum.sources.options import ReadOptions
from forumsum.sources.reading import read_conversations, splits_of


class Forumsum(ConversationBuilder):
    """Any file or directory that the readers accept. Data without splits becomes the train split."""

    name = "forumsum_forumsum"
    TAKES_OPTIONS = True
    HOW_TO_GET = (
        "No public copy of ForumSum is known: ask its authors for one, build your own with `forumsum collect` and "
        "`forumsum annotate`, or use any file or directory that `forumsum show` reads."
    )

    def read(self, source: Path, options: ReadOptions) -> Splits:
        return {split: read_conversations(source, split, options) for split in splits_of(source) or ("train",)}


register_task("forumsum", builder=Forumsum, licence="that of your copy")
