"""Model-written pages in the markup of each forum engine, and of some that the reader does not know."""

from typing import NamedTuple

TITLE = "Sourdough will not rise"
SPEAKERS = ("Ana María", "bo_77", "Chen")
_WORDS = ["flour", "water", "salt", "starter", "oven", "proof", "crumb", "crust", "rye", "spelt", "steam"]
_QUOTED = "an earlier remark that somebody repeats"
_SIGNED = "Baking since the last century, ask me about my tins"
_DATE = "12 March 2019, 10:41"


class Markup(NamedTuple):
    address: str
    page: str
    post: str
    quote: str


ENGINES = {
    "XenForo 2": Markup(
        "/threads/sourdough.412/page-{page}",
        '<h1 class="p-title-value"><span class="label">Help</span> {title}</h1>{posts}',
        '<article class="message message--post" data-content="post-{id}"><h4 class="message-name">'
        '<a class="username">{name}</a></h4><time>{date}</time><article class="message-body js-selectToQuote">'
        '<div class="bbWrapper">{text}</div></article><aside class="message-signature"><div class="bbWrapper">{sig}'
        "</div></aside></article>",
        '<blockquote class="bbCodeBlock--quote"><div class="bbCodeBlock-title">Di said:</div>{}</blockquote>',
    ),
    "XenForo 1": Markup(
        "/index.php?threads/sourdough.412/page-{page}",
        '<div class="titleBar"><h1>{title}</h1></div><ol>{posts}</ol>',
        '<li id="post-{id}" class="message" data-author="{name}"><div class="messageContent"><article>'
        '<blockquote class="messageText SelectQuoteContainer">{text}</blockquote></article></div>'
        '<div class="baseHtml signature">{sig}</div></li>',
        '<div class="bbCodeBlock bbCodeQuote"><aside><div class="attribution">Di said:</div><blockquote>{}</blockquote>'
        "</aside></div>",
    ),
    "vBulletin 5 and 6": Markup(
        "/forum/baking/412-sourdough/page{page}",
        '<h1 class="main-title">{title}</h1><ul>{posts}</ul>',
        '<li class="b-post" data-node-id="{id}"><div class="author"><strong><a>{name}</a></strong></div>'
        '<div class="js-post__content-text">{text}</div><div class="post-signature">{sig}</div></li>',
        '<div class="bbcode_container"><div class="bbcode_quote">Originally posted by Di {}</div></div>',
    ),
    "vBulletin 4": Markup(
        "/showthread.php?412-Sourdough/page{page}",
        '<h1>Thread: <span class="threadtitle">{title}</span></h1><ol>{posts}</ol>',
        '<li id="post_{id}"><div class="username_container"><a class="username"><strong>{name}</strong></a></div>'
        '<div class="postbody"><div class="content"><div id="post_message_{id}"><blockquote class="postcontent">{text}'
        '</blockquote></div></div><blockquote class="signature">{sig}</blockquote></div></li>',
        '<div class="bbcode_container"><div class="bbcode_quote">Originally Posted by Di {}</div></div>',
    ),
    "vBulletin 3": Markup(
        "/showthread.php?t=412&page={page}",
        '<table><tr><td class="navbar"><strong>{title}</strong></td></tr></table>{posts}',
        '<table id="post{id}"><tr><td><div id="postmenu_{id}"><a class="bigusername">{name}</a> is offline</div></td>'
        '<td><div id="post_message_{id}">{text}</div><div>__________________<br>{sig}</div></td></tr></table>',
        '<div><div class="smallfont">Quote:</div><table><tr><td class="alt2">Posted by Di {}</td></tr></table></div>',
    ),
    "Invision 4 and 5": Markup(
        "/topic/412-sourdough/page/{page}/",
        '<h1 class="ipsType_pageTitle">{title}</h1>{posts}',
        '<article id="elComment_{id}"><h3 class="cAuthorPane_author"><a>{name}</a> <span>17</span></h3>'
        '<div data-role="commentContent">{text}<span data-excludequote>Edited by {name}</span></div>'
        '<div data-role="memberSignature">{sig}</div></article>',
        '<blockquote class="ipsQuote"><div class="ipsQuote_citation">Di said:</div>{}</blockquote>',
    ),
    "Invision 2 and 3": Markup(
        "/index.php?showtopic=412&st={start}",
        '<h1 class="ipsType_pagetitle">{title}</h1>{posts}',
        '<div id="post_id_{id}"><span class="author vcard">{name}</span><div class="post_body">'
        '<div class="post entry-content">{text}<p class="edit">Edited by {name}</p></div>'
        '<div class="signature">{sig}</div></div></div>',
        '<p class="citation">Di said:</p><div class="blockquote"><div class="quote">{}</div></div>',
    ),
    "Vanilla": Markup(
        "/discussion/412/sourdough/p{page}",
        '<div class="PageTitle"><h1>{title}</h1></div><ul>{posts}</ul>',
        '<li class="Item ItemComment" id="Comment_{id}"><span class="Author"><a class="Username">{name}</a></span>'
        '<div class="Message userContent">{text}</div><div class="Signature UserSignature">{sig}</div></li>',
        '<blockquote class="Quote"><div class="QuoteAuthor">Di said:</div>{}</blockquote>',
    ),
    "SMF 2": Markup(
        "/index.php?topic=412.{start}",
        '<h3><span id="top_subject">Topic: {title} (Read 51 times)</span></h3>{posts}',
        '<div class="post_wrapper"><div class="poster"><h4><a>{name}</a></h4></div><div class="keyinfo"><h5>Re: {title}'
        '</h5></div><div class="post"><div class="inner" id="msg_{id}">{text}</div></div>'
        '<div class="signature">{sig}</div></div>',
        '<div class="quoteheader">Quote from: Di</div><blockquote class="bbc_standard_quote">{}</blockquote>',
    ),
    "SMF 1": Markup(
        "/index.php/topic,412.{start}.html",
        '<form id="quickModForm"><table>{posts}</table></form>',
        '<tr><td><a name="msg{id}"></a><table><tr><td rowspan="2"><b>{name}</b></td><td><div id="subject_{id}">{title}'
        '</div><div class="post">{text}</div></td></tr><tr><td><div class="signature">{sig}</div></td></tr></table>',
        '<div class="quoteheader">Quote from: Di</div><div class="quote">{}</div>',
    ),
    "phpBB 3": Markup(
        "/viewtopic.php?f=3&t=412&start={start}",
        '<h2 class="topic-title">{title}</h2>{posts}',
        '<div id="p{id}" class="post"><div class="postbody"><p class="author">by <span class="username">{name}</span>'
        ' {date}</p><div class="content">{text}</div><div id="sig{id}" class="signature">{sig}</div></div></div>',
        "<blockquote><div><cite>Di wrote:</cite>{}</div></blockquote>",
    ),
    "phpBB 3, subsilver2": Markup(
        "/viewtopic.php?t=412&start={start}",
        '<div id="pageheader"><h2>{title}</h2></div>{posts}',
        '<table class="tablebg"><tr><td><a name="p{id}"></a><b class="postauthor">{name}</b></td></tr><tr><td>'
        '<div class="postbody">{text}</div><div class="postbody">_________________<br>{sig}</div></td></tr></table>',
        '<div class="quotetitle">Di wrote:</div><div class="quotecontent">{}</div>',
    ),
    "phpBB 2": Markup(
        "/viewtopic.php?t=412&postdays=0&start={start}",
        '<a class="maintitle">{title}</a><table class="forumline">{posts}</table>',
        '<tr><td><span class="name"><a name="{id}"></a><b>{name}</b></span></td><td><table><tr><td>'
        '<span class="postbody">{text}<br>_________________<br>{sig}</span><span class="gensmall">Last edited</span>'
        "</td></tr></table></td></tr>",
        '</span><table><tr><td><b>Di wrote:</b></td></tr><tr><td class="quote">{}</td></tr></table>'
        '<span class="postbody">',
    ),
    "schema.org questions and answers": Markup(
        "/questions/412/sourdough?page={page}",
        '<div itemscope itemtype="https://schema.org/Question"><h1 itemprop="name">{title}</h1>{posts}</div>',
        '<div id="comment-{id}" itemscope itemtype="https://schema.org/Comment"><div itemprop="text">{text}</div>'
        '<div itemprop="author" itemscope><i hidden itemprop="name">{name}</i> - <span>{name}</span></div></div>',
        "<blockquote>{}</blockquote>",
    ),
}

_BLOCKQUOTE = "<blockquote>Di wrote: {}</blockquote>"
UNKNOWN = {
    "cards": Markup(
        "/talk/sourdough?page={page}",
        "<h1>{title}</h1>{posts}",
        '<section class="x1"><a href="/people/{id}">{name}</a><time>{date}</time><div class="x2"><p>{text}</p>'
        '<div class="x3"><a href="/r">Reply</a> <a href="/l">Like</a></div></div><p class="sig">{sig}</p></section>',
        _BLOCKQUOTE,
    ),
    "a row for the author and a row for the text": Markup(
        "/412000/sourdough/{page}",
        "<h2>{title}</h2><table>{posts}</table>",
        '<tr><td><a name="{id}"></a><a href="/412000/sourdough#{id}">Re: {title}</a> by <a class="user" href="/x{id}">'
        "{name}</a>: {date}</td></tr><tr><td><div>{text}</div></td></tr>",
        _BLOCKQUOTE,
    ),
    "no classes and no links": Markup(
        "/cgi-bin/board.pl?read=412&page={page}",
        "<h1>{title}</h1><table>{posts}</table>",
        "<tr><td><b>{name}</b><br><small>{date}</small></td><td>{text}</td></tr>",
        _BLOCKQUOTE,
    ),
    "the name below the text": Markup(
        "/viewthread-8-412-{page}.html",
        "<h1>{title}</h1>{posts}",
        '<div class="entry"><div class="entry-text">{text}</div><div class="by"><span class="author">{name}</span>'
        " {date}</div></div>",
        _BLOCKQUOTE,
    ),
    "names as headings that link anywhere": Markup(
        "/talk/412/{page}",
        "<h1>{title}</h1>{posts}",
        '<div class="forum-row"><div class="post-sidebar"><img src="/avatars/1.png"><h4><a href="/{id}">{name}</a></h4>'
        "</div><div>{text}</div></div>",
        _BLOCKQUOTE,
    ),
    "replies inside replies": Markup(
        "/d/sourdough/page/{page}",
        "<h1>{title}</h1>{posts}",
        '<div class="c"><span class="author">{name}</span> <time>{date}</time><div class="md">{text}</div>'
        '<div class="children">',
        _BLOCKQUOTE,
    ),
}


def said(number):
    words = (_WORDS[(number * step + step // 3 + number // 11 * (step % 4)) % 11] for step in range(1, 13))
    return f"Loaf {number} had {' '.join(words)} in it."


def turns(numbers):
    return [(SPEAKERS[number % 3], said(number)) for number in numbers]


def page_of(markup, numbers, page=1, *, site="http://forum.test", title=TITLE, head="", foot=""):
    """Every third post quotes. Without a site, the page does not give its address."""
    posts = "".join(
        markup.post.format(
            id=9000 + number,
            name=SPEAKERS[number % 3],
            text=markup.quote.format(_QUOTED) * (number % 3 == 1) + said(number),
            sig=_SIGNED,
            date=_DATE,
            title=title,
        )
        for number in numbers
    )
    canonical = f'<link rel="canonical" href="{site}{address_of(markup, page)}">' if site else ""
    return (
        f"<!DOCTYPE html><html><head>{head}<title>{title} - Page {page} - Bread Board</title>{canonical}</head><body>"
        '<nav><a href="/">Bread Board</a></nav><div class="sidebar">Our new flour shop is open on weekdays.</div>'
        f"{foot}{markup.page.format(title=title, posts=posts)}</body></html>"
    )


def address_of(markup, page):
    return markup.address.format(page=page, start=15 * (page - 1))
