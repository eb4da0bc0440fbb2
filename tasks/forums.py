"""The forum corpus of the ForumSum paper's section 4.4. The paper's own is not public: `collect corpus` builds one."""

from forumsum.data.registry import register_task
from forumsum.data.seqio.loaders import ExternalCorpusLoader

register_task(
    "forums", files=ExternalCorpusLoader("forumsum_forums"), objective="gap-sentences", licence="that of your corpus"
)
