"""Ubuntu (Bhatia et al., 2014): 100 threads of ubuntuforums.org, each summarized by two people."""

from forumsum.data.registry import register_task
from forumsum.tasks._forum_xml import ForumXml


class Ubuntu(ForumXml):
    """Threads of ubuntuforums.org, half in train and half in validation."""

    name = "forumsum_ubuntu"
    SITE = "ubuntuforums.org"


register_task("ubuntu", builder=Ubuntu, licence="unknown; ask its authors")
