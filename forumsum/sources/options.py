"""What a user can say about their files where the usual names do not apply."""

import dataclasses

from forumsum.configuration.validation import reject_unknown_settings


@reject_unknown_settings
@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a table or a forum's files. A column that is left empty is recognised by its name.

    A column may be a dotted path into nested values, such as "queries.0.answer".

    Attributes:
        conversation_column: The conversation or, in a table of posts, the text of the post.
        summary_column: The reference summary, or a list of them.
        id_column: The id of a conversation.
        thread_column: Groups a table of posts into conversations.
        speaker_column: The author of a post, in a table of posts or in a list of turns.
        site_column: The forum that a conversation comes from.
        summaries: A file of summaries, joined to the conversations by id.
        narrations: A file of rows {"id", "narration"}, joined by id. A narration is a text, or a list of one per turn.
        keep_quotes: Leave quoted replies in a forum's posts.
        keep_private: Also read a forum's private messages and hidden posts.
        encoding: The codec of files that are neither UTF-8 nor marked by a BOM, such as "windows-1252".
        turn_separator: What stands between the turns of a transcript, in place of a line end.
        skip_layout_check: Accept conversations that look misread, such as a long one with a single turn.
    """

    conversation_column: str = ""
    summary_column: str = ""
    id_column: str = ""
    thread_column: str = ""
    speaker_column: str = ""
    site_column: str = ""
    summaries: str = ""
    narrations: str = ""
    keep_quotes: bool = False
    keep_private: bool = False
    encoding: str = ""
    turn_separator: str = ""
    skip_layout_check: bool = False
