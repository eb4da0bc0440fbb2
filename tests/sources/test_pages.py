import codecs
import itertools
import re
import runpy
from pathlib import Path

import pytest
from forum_pages import ENGINES, TITLE, UNKNOWN, address_of, page_of, said, turns
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from forumsum.errors import UserError
from forumsum.sources.forums.posts import merge
from forumsum.sources.pages import engines
from forumsum.sources.pages.reader import read_page

MARKUPS = ENGINES | UNKNOWN
PHPBB, CARDS = ENGINES["phpBB 3"], UNKNOWN["cards"]
every_markup = pytest.mark.parametrize("markup", MARKUPS.values(), ids=MARKUPS)


def read(html, keep_quotes=False):
    return read_page(html if isinstance(html, bytes) else html.encode(), "page.html", keep_quotes)


def spoken(piece):
    return [(post.speaker, post.text) for post in piece.posts]


@pytest.mark.slow
def test_the_saved_pages_reach_the_bar(shared_data):
    scorer = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "page_accuracy.py"))
    pages = scorer["load"](shared_data / "forums" / "html" / "thread_pages.tar.xz")
    for known in (engines.ENGINES, ()):
        tally = scorer["score"](pages, known)
        assert tally.gold == 467
        assert tally.f1 >= 0.9
        assert tally.named_right >= 0.95 * tally.named > 350


def test_each_engine_is_the_first_to_match_its_own_markup_and_matches_no_other():
    for name, markup in MARKUPS.items():
        tree = LexborHTMLParser(page_of(markup, range(3)))
        first = next((engine.name for engine in engines.ENGINES if tree.css_first(engine.body)), None)
        assert first == (name if name in ENGINES else None)
    assert [engine.name for engine in engines.ENGINES] == list(ENGINES)


@every_markup
def test_a_page_gives_its_title_and_posts_without_quotes_or_signatures(markup):
    piece = read(page_of(markup, range(5)))
    assert (piece.site, piece.title, piece.private) == ("forum.test", TITLE, False)
    assert spoken(piece) == turns(range(5))


@every_markup
def test_quotes_can_be_kept(markup):
    assert ["somebody repeats" in post.text for post in read(page_of(markup, range(3)), True).posts] == [0, 1, 0]


@every_markup
@pytest.mark.parametrize("site", ["http://forum.test", ""])
def test_overlapping_pages_merge_in_order(markup, site):
    links = "".join(f'<a href="{address_of(markup, page)}">{page}</a>' for page in (1, 2, 3))
    spans = {1: range(20), 2: range(15, 35), 3: range(30, 45)}
    pieces = [read(page_of(markup, numbers, page, site=site, foot=links)) for page, numbers in spans.items()]
    assert len({(piece.site, piece.thread) for piece in pieces}) == 1
    for order in itertools.permutations(pieces):
        merged = [(turn.speaker, turn.text.removeprefix(f"{TITLE}\n")) for turn in merge(order).turns]
        assert merged == turns(range(45))


def test_an_opening_post_that_tops_each_page_stands_once_and_first():
    pieces = [read(page_of(PHPBB, [0, 3, 4], 2)), read(page_of(PHPBB, [0, 1, 2], 1))]
    assert [turn.text.split("\n")[-1] for turn in merge(pieces).turns] == [said(number) for number in range(5)]


@every_markup
def test_threads_with_one_title_stay_apart(markup):
    other = markup._replace(address=markup.address.replace("412", "413").replace("/sourdough", "/sourdough-2"))
    assert read(page_of(markup, range(3))).thread != read(page_of(other, range(3))).thread
    assert read(page_of(markup, range(3), site="")).thread != read(page_of(other, range(3, 6), site="")).thread


@pytest.mark.parametrize("markup", ENGINES.values(), ids=ENGINES)
def test_a_last_page_may_have_one_post(markup):
    assert spoken(read(page_of(markup, [44], 3))) == turns([44])


@pytest.mark.parametrize("replies", [0, 1, 4])
def test_an_opening_post_with_markup_of_its_own(replies):
    question = f'<div><a href="/users/1">Ana María</a> <time>May 3, 2019</time><div class="ask">{said(0)}</div></div>'
    markup = UNKNOWN["the name below the text"]._replace(
        address="/topic/7", page="<h1>{title}</h1>" + question + "{posts}"
    )
    assert spoken(read(page_of(markup, range(1, replies + 1)))) == turns(range(replies + 1))


def _listing(row):
    names = ["Rye and other grains", "Which oven to buy", "Show us your crumb", "Starters gone wrong"]
    rows = (row.format(n=n, name=name, text=said(n)) for n, name in enumerate(names))
    return f"<title>Bread Board</title><h1>Bread Board</h1><table>{''.join(rows)}</table>"


_LAST = '<td>by <a href="/user/{n}">Chen</a> 12 March 2019, 10:41</td>'
NO_THREADS = {
    "empty": "",
    "boards": _listing('<tr><td><a href="/f/{n}">{name}</a><br>{text}</td>' + _LAST),
    "threads": _listing('<tr><td><a href="/topic/{n}">{name}</a></td>' + _LAST),
    "previews": _listing('<tr><td><h3><a href="/topic/{n}">{name}</a></h3><div class="text">{text}</div></td>' + _LAST),
    "login": "<h1>Log in</h1><form><p>You must log in to read this board.</p><p>Forgot it? We mail it.</p></form>",
    "article": f'<h1>Rules</h1><a href="/user/1">Chen</a> 3 May 2019{"".join(f"<p>{said(n)}</p>" for n in range(6))}',
    "search": page_of(PHPBB, range(3)).replace("<body>", '<body id="phpbb" class="section-search">'),
    "profile": page_of(ENGINES["XenForo 2"], range(3)).replace(
        "<html", '<html data-app="public" data-template="member"'
    ),
}


@pytest.mark.parametrize("html", NO_THREADS.values(), ids=NO_THREADS)
def test_other_pages_give_nothing(html):
    assert read(html) is None


def test_previews_of_other_threads_do_not_outweigh_a_short_one():
    previews = NO_THREADS["previews"].partition("</h1>")[2]
    markup = CARDS._replace(address="/topic/9", page="<h1>{title}</h1>{posts}" + previews)
    assert spoken(read(page_of(markup, [0, 2]))) == turns([0, 2])


def test_private_messages_are_marked_and_hidden_posts_left_out():
    html = page_of(ENGINES["XenForo 2"], range(3))
    assert read(html.replace("<html", '<html data-app="public" data-template="conversation_view"')).private
    assert not read(html.replace("<html", '<html data-app="public" data-template="thread_view_type_poll"')).private
    for hidden in (
        '<div class="messageNotice--moderated">Awaiting approval</div>',
        '<p class="messageNotice--deleted">',
    ):
        page = html.replace('"post-9001">', f'"post-9001">{hidden}').encode()
        assert spoken(read(page)) == turns([0, 2])
        assert spoken(read_page(page, "page.html", False, keep_hidden=True)) == turns(range(3))


def _page_of_posts(post, classes):
    posts = (post.format(n=n, name=name, text=said(n), kind=classes[n]) for n, (name, _) in enumerate(turns(range(4))))
    return f"<body><h1>{TITLE}</h1>{''.join(posts)}"


def test_discourse_in_a_browser_hides_whispers_and_messages():
    post = '<div class="topic-post {kind}"><a href="/u/{n}">{name}</a><time>3d</time><div class="cooked">{text}</div>'
    html = _page_of_posts(post + "</div>", ["", "whisper", "", ""])
    assert spoken(read(html)) == turns([0, 2, 3])
    assert read(html.replace("<body>", '<body class="archetype-private_message">')).private


def test_a_byline_that_is_called_a_signature_names_the_author():
    byline = '<div class="post-signature"><time>3d</time><p itemprop="author"><a href="/users/{n}">{name}</a></div>'
    html = _page_of_posts('<div class="{kind}"><div class="post-body">{text}</div>' + byline + "</div>", ["answer"] * 4)
    assert spoken(read(html)) == turns(range(4))


@pytest.mark.parametrize(
    ("head", "encoding", "title"),
    [
        ('<meta http-equiv="Content-Type" content="text/html; charset=ISO-8859-1">', "cp1252", "“Café” bread – 5 €"),
        ('<meta charset="windows-1251">', "cp1251", "Хлеб не поднимается"),
        (f'<!-- {"x" * 2000} --><meta charset="gb2312">', "gbk", "面包镕化"),
        ('<meta charset="windows-1251">', "utf-8-sig", "Хлеб"),
        ("", "utf-16", "Хлеб"),
        ("", "utf-8", "Café"),
        ("", "cp1252", "Café crème"),
    ],
    ids=lambda value: value[:12],
)
def test_encodings(head, encoding, title):
    assert read(page_of(PHPBB, [1, 2], title=title, head=head).encode(encoding)).title == title


def test_a_browsers_note_gives_the_site():
    note = b"<!-- saved from url=(0047)https://www.forum.test/viewtopic.php?t=9&start=15 -->"
    piece = read(codecs.BOM_UTF8 + note + page_of(PHPBB, range(2), site="").encode())
    assert (piece.site, piece.thread) == ("forum.test", "9")


@pytest.mark.parametrize(
    ("html", "error"), [("<div></b>" * 5000, "open at once"), ("<br>" * 400_001, "400,000")], ids=["deep", "long"]
)
def test_limits(html, error):
    with pytest.raises(UserError, match=f"page.html .*{error}"):
        read(html)


@given(st.sampled_from(list(MARKUPS.values())), st.integers(0, 2500), st.integers(0, 400))
@pytest.mark.slow
def test_a_page_with_a_stretch_missing_is_read_without_inventing_posts(markup, start, length):
    html = page_of(markup, range(4))
    piece = read(html[:start] + html[start + length :])
    assert piece is None or sum(post.text.count("Loaf") for post in piece.posts) <= 4


def test_pinned_opening_post_without_id_appears_once():
    markup = ENGINES["XenForo 2"]
    pages = [page_of(markup, [0, 0, 1, 2], 1), page_of(markup, [0, 3, 4], 2)]
    pieces = [read(re.sub(r' data-content="post-\d+"', "", page, count=1)) for page in pages]
    assert spoken(pieces[0]) == turns(range(3))
    assert [turn.text.split("\n")[-1] for turn in merge(pieces).turns] == [said(number) for number in range(5)]


@pytest.mark.parametrize("button", ['<a class="btn">Message</a>', '<a href="/pm">Message</a>', "<b>Offline</b>"])
def test_button_label_is_not_author_of_deleted_account(button):
    markup = CARDS._replace(post=CARDS.post.replace("<time>", f"{button}<time>"))
    page = re.sub(r'<a href="/people/\d+">bo_77</a>', "", page_of(markup, range(4)))
    assert [post.speaker for post in read(page).posts] == ["Ana María", "", "Chen", "Ana María"]


def test_hidden_copy_of_author_name_is_dropped():
    markup = UNKNOWN["the name below the text"]
    markup = markup._replace(post=markup.post.replace("{name}", '<i class="d-none">{name}</i> – {name}'))
    assert spoken(read(page_of(markup, range(4)))) == turns(range(4))
