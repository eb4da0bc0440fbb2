"""NYC (Bhatia et al., 2014): 100 threads of TripAdvisor's New York forum, each summarized by two people."""

from forumsum.data.registry import register_task
from forumsum.tasks._forum_xml import ForumXml


class Nyc(ForumXml):
    """Threads of tripadvisor.com, half in train and half in validation."""

    name = "forumsum_nyc"
    SITE = "tripadvisor.com"


register_task("nyc", builder=Nyc, licence="unknown; ask its authors")
