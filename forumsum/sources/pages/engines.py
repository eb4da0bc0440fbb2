"""The forum engines whose markup is known, as CSS selectors. The first whose `body` matches reads the page.

No selector uses :is(), which lexbor mismatches before a combinator.
"""

from typing import NamedTuple


class Engine(NamedTuple):
    """Names only what themes leave alone. Where `speaker` or `title` finds nothing, the general rules apply.

    Attributes:
        body: The element around a post's text.
        quotes: Quoted replies that are neither a blockquote nor have "quote" in their class.
        noise: What the engine puts inside the body, and the author did not write.
    """

    name: str
    body: str
    speaker: str
    title: str
    quotes: str = ""
    noise: str = ""


ENGINES = (
    Engine(
        "XenForo 2",
        body="article.message-body .bbWrapper",
        speaker=".message-name .username",
        title="h1.p-title-value",
        noise=".bbCodeBlock--code > .bbCodeBlock-title",
    ),
    Engine(
        "XenForo 1",
        body=".messageContent blockquote.messageText",
        speaker=".messageUserInfo .username",
        title=".titleBar h1",
        noise=".quoteExpand, .bbCodeCode > .type",
    ),
    Engine(
        "vBulletin 5 and 6",
        body=".js-post__content-text",
        speaker=".author strong",
        title="h1.main-title",
        quotes=".bbcode_container:has(.bbcode_quote)",
        noise=".bbcode_description",
    ),
    Engine(
        "vBulletin 4",
        body="[id^=post_message_] > .postcontent",
        speaker=".username_container .username",
        title=".threadtitle",
        noise=".bbcode_description",
    ),
    Engine(
        "vBulletin 3",
        body="div[id^=post_message_]",
        speaker=".bigusername, div[id^=postmenu_]:not([id$=_menu])",
        title="td.navbar > strong",
        quotes="div:has(> .smallfont + table)",
        noise=".smallfont:has(+ pre)",
    ),
    Engine(
        "Invision 4 and 5",
        body="[data-role=commentContent]",
        speaker=".cAuthorPane_author a, .cAuthorPane_author strong, .ipsEntry__username",
        title="h1.ipsType_pageTitle, h1.ipsPageHeader__title",
        noise="[data-excludequote], .ipsEdited",
    ),
    Engine(
        "Invision 2 and 3",
        body=".post_body > .post.entry-content, div.postcolor",
        speaker=".author.vcard, .normalname",
        title="h1.ipsType_pagetitle, .main_topic_title",
        quotes="p.citation",
        noise=".edit",
    ),
    Engine(
        "Vanilla",
        body=".ItemDiscussion .Message, .ItemComment .Message, li.Comment .Message",
        speaker=".Author .Username",
        title=".PageTitle h1",
    ),
    Engine(
        "SMF 2",
        body=".post > .inner[id^=msg_]",
        speaker=".poster h4",
        title=".display_title #top_subject, .keyinfo h5",
    ),
    Engine(
        "SMF 1",
        body="form#quickModForm td > div.post",
        speaker="td[rowspan] > b",
        title="div[id^=subject_]",
    ),
    Engine(
        "phpBB 3",
        body=".postbody div.content",
        speaker=".author .username, .author .username-coloured, .author > strong",
        title="h2.topic-title, #page-body > h2",
        noise=".codebox > p, .codebox > dt, .inline-attachment",
    ),
    Engine(
        "phpBB 3, subsilver2",
        body=".tablebg td > div.postbody:first-of-type",
        speaker=".postauthor",
        title="#pageheader h2",
        noise=".codetitle",
    ),
    Engine(
        "phpBB 2",
        body=".forumline td:has(> span.postbody)",
        speaker="span.name",
        title="a.maintitle",
        quotes="table:has(td.quote)",
        noise="td > span.gensmall, tr:has(+ tr > td.code)",
    ),
    Engine(
        "schema.org questions and answers",
        body="[itemtype$='schema.org/Question']:has([itemscope] [itemprop=text]:not(meta)) [itemprop=text]:not(meta)",
        speaker="[itemprop=author] a",
        title="h1[itemprop=name]",
    ),
)

HIDDEN_POSTS = (
    ".message--deleted, article.message:has(.messageNotice--deleted, .messageNotice--moderated), li.message.deleted,"
    " li.message:has(.deletedNotice, .moderatedNotice), article.ipsModerated, .approvebg, .approvebg2,"
    " .post:has(form.mcp_approve), .postbody > [id^=post_content][style*=none],"
    " .topic-post.whisper, .topic-post.post-hidden, .topic-post.deleted, .post.unapproved_post, .post.deleted_post"
)
"""Deleted and unapproved posts, which are on a page that a moderator saved."""

PRIVATE_PAGES = (
    "html[data-template=conversation_view], #content.conversation_view, body#phpbb .post.pm, #personal_messages,"
    " body[data-pagemodule=messaging], body.Section-Conversation, form[action*='private.php'] [id^=post_message_],"
    " #showpm, [id=post_message_], body.archetype-private_message"
)

OTHER_PAGES = (
    "html[data-template]:not([data-template^=thread_view], [data-template=conversation_view])[data-app=public],"
    " #phpbb.section-index, #phpbb.section-viewforum, #phpbb.section-search, #phpbb.section-memberlist,"
    " #phpbb.section-posting, #content.forum_list, #content.forum_view, #content.member_view, #content.search_results,"
    " body[data-pagecontroller]:not([data-pagecontroller=topic], [data-pagemodule=messaging]),"
    " body.Section-DiscussionList, body.Section-CategoryList, body.Section-Profile, body.Section-ActivityList,"
    " #messageindex, #boardindex_table"
)
"""Pages that their engine marks as something other than a thread, though they may show posts."""
