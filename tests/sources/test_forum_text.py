import collections

import pytest

from forumsum import Turn
from forumsum.sources.forums.bbcode import without_bbcode
from forumsum.sources.forums.mail_text import extract_body
from forumsum.sources.forums.markdown import text_of_markdown
from forumsum.sources.forums.markup import MAX_TAGS, text_of_html
from forumsum.sources.forums.posts import Piece, Post, merge
from forumsum.sources.rows import Unusable

QUOTE = '<aside class="quote"><div class="title">ana:</div><blockquote><p>Is it safe?</p></blockquote></aside><p>Yes.'
OWN_TOPIC = '<aside class="quote"><div class="title"><a href="http://a.test/t/7">Tea</a></div><blockquote>Blurb</aside>'


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>One\n  <b>bo</b>ld&nbsp;&amp; two</p><ul><li>a<br>b</li></ul>", "One bold & two\na\nb"),
        (QUOTE, "Yes."),
        ("<blockquote>old<blockquote>older</blockquote></blockquote>new", "new"),
        ("a<script>b()</script><style>c</style><!-- d -->e", "a e"),
        ("Run <code>ls &lt;dir&gt;</code>:<pre>if a:\n    b</pre>", "Run `ls <dir>`:\n```\nif a:\n    b\n```"),
        ("<pre>```</pre>", "````\n```\n````"),
        ("<code>a<br>b</code>", "```\na\nb\n```"),
        ('See<aside class="onebox"><a href="http://a.test/x">a.test</a><p>Blurb</p></aside>', "See\nhttp://a.test/x"),
        ('<div class="lightbox-wrapper"><img alt="shot"><span>800×600 12 KB</span></div>ok <img alt="🙂">', "ok 🙂"),
        ("<table><tr><td>a</td><td>b</td></tr><tr><td>c</td></tr></table>", "a b\nc"),
        ("<span>" * 5000 + "deep", "deep"),
        (
            '<div class="youtube-onebox lazy-video-container"><a href="http://a.test/v"><img></a></div>',
            "http://a.test/v",
        ),
        ('<div class="onebox lazyYT"><a href="http://a.test/v"><img></a></div>', "http://a.test/v"),
        (f"See{OWN_TOPIC}", "See\nhttp://a.test/t/7"),
        (QUOTE.replace("Is it safe?", OWN_TOPIC), "Yes."),
    ],
    ids=range(15),
)
def test_html(html, text):
    assert text_of_html(html) == text


def test_quotes_can_be_kept():
    assert text_of_html(QUOTE, keep_quotes=True) == "ana:\nIs it safe?\nYes."


def test_a_post_with_too_many_tags_is_unusable():
    with pytest.raises(Unusable, match="30,000 HTML tags"):
        text_of_html("<div>" * (MAX_TAGS + 1))


def test_a_bare_quote_goes_only_if_it_repeats_an_earlier_post():
    replies = ["<blockquote>…fails on the second run</blockquote>Mine too:<blockquote>error 7: no disk</blockquote>"]
    texts = [text_of_html(html, mark_bare_quotes=True) for html in ["It fails on the second run.", *replies]]
    thread = merge([Piece("s", "1", "Crash", [Post("1", "ana", texts[0]), Post("2", "bo", texts[1])])])
    assert thread.turns == (
        Turn("ana", "Crash\nIt fails on the second run."),
        Turn("bo", "Mine too:\nerror 7: no disk"),
    )


def test_posts_without_ids_merge_over_pages_and_keep_real_repeats():
    bump, done = Post("", "ana", "bump"), Post("", "bo", "done")
    thread = merge([Piece("s", "1", "", [bump, bump]), Piece("s", "1", "", [bump, done])])
    assert [turn.text for turn in thread.turns] == ["bump", "bump", "done"]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>[quote=“ana”]a [quote]b[/quote]</p><p>c[/quote]</p><p>mine</p>", "mine"),
        ("<p>[code]x[i] = 1;</p><pre>y[b] = 2;[/code]</pre><p>[b]so[/b]</p>", "```\nx[i] = 1;\ny[b] = 2;\n```\nso"),
        ("Buy:[list=1][*]tea[/*:m][*][b:2x8k]milk[/b:2x8k][/list:o]ok", "Buy:\ntea\nmilk\nok"),
        ("<p>[list] 1) tea</p><p>2) milk[/list:u]</p>", "1) tea\n2) milk"),
        ("<p>[quote=ana]never closed, x[i]</p>", "never closed, x[i]"),
        ("Type <code>[b]x[/b]</code><pre>[quote]y[/quote]</pre>", "Type `[b]x[/b]`\n```\n[quote]y[/quote]\n```"),
    ],
)
def test_bbcode_that_was_never_rendered(html, text):
    assert without_bbcode(text_of_html(html), keep_quotes=False) == text


@pytest.mark.parametrize(
    ("markdown", "text"),
    [
        ("plain  words\r\n\r\nmore", "plain words\nmore"),
        ("> you said\n\n**No**, see [this](http://a.test) and snake_case", "No, see this and snake_case"),
        ("Try:\n\n    a *b* <c>", "Try:\n```\na *b* <c>\n```"),
        ("a <b> *c*", "a <b> c"),
    ],
)
def test_markdown(markdown, text):
    assert text_of_markdown(markdown, keep_quotes=False) == text


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("On 1 May 2020, Ana Ruiz <\nana at a.test> wrote:\n> Why?\nBecause.\n> And?\nSo.", "Because.\nSo."),
        ("Yes.\n\n-----Original Message-----\nFrom: Ana\nSent: Monday\n\nIs it?", "Yes."),
        ("Yes.\n________________________________\nFrom: Ana\nSent: Monday\nTo: list\n\nIs it?", "Yes."),
        ("Ja.\n\nAm 1.5.20 um 10:00 schrieb Ana:\n\n    Wirklich?", "Ja."),
        ("On 1 May, Ana wrote:\n| Why?\n|\nSee:\n| a | b |", "See:\n| a | b |"),
        ("Yes.\n-- \nBo Lind, Professor\n+1 555 0100", "Yes."),
        ("Yes.\n\nBest regards,\nBo Lind\nProfessor of Law\n\nSent from my phone", "Yes."),
        ("Yes.\nBo\nP.S. Bring tea.", "Yes.\nBo\nP.S. Bring tea."),
        ("Yes.\n______________________________\nTea mailing list\nhttp://a.test", "Yes."),
        ("I get:\n> mean(x)\n[1] 3", "I get:\nmean(x)\n[1] 3"),
        ("Knuth wrote:\nbeware of bugs.", "Knuth wrote:\nbeware of bugs."),
        ("First.\n--\n" + "More.\n" * 30, "First.\n--" + "\nMore." * 30),
    ],
    ids=range(12),
)
def test_a_mail_keeps_its_own_words(body, text):
    words = extract_body(body, "Bo Lind", collections.Counter(), is_reply=True, keep_quotes=False)
    assert merge([Piece("", "1", "", [Post("1", "Bo Lind", words)])]).turns[0].text == text


@pytest.mark.parametrize(
    "body",
    [
        "Hello,\nThis message is confidential until Monday.\nThe price is 40.",
        "Hello,\nThis email is for the intended recipient of the grant.\nShe gets 40.",
        "Tasks:\nBo\n- orders paper\nCy\n- pays",
        "Attending:\nAna Ruiz\nBo Lind\nCy Park",
        "Who drives?\nBo",
        "See below.\nThanks,\nBo\nThe invoice is late again.",
        "Totals\n--\nrent 40\nfood 12",
        "News\nThe mailing list moves on Friday.\nTo unsubscribe, ask me.",
        "It was odd.\nSent from my old address, it bounced.",
        "Hello,\nOn page 3 the auditor wrote:\nThe totals differ.",
    ],
)
def test_mail_text_resembling_boilerplate_is_kept(body):
    removed = collections.Counter()
    assert extract_body(body, "Bo Lind", removed, is_reply=True, keep_quotes=False) == body
    assert not removed.total()


@pytest.mark.parametrize(
    ("boilerplate", "kind", "line_count"),
    [
        (
            "This email is confidential and for the intended recipient.\nIf you received it in error, delete it.",
            "legal notice lines",
            2,
        ),
        ("_" * 30 + "\nTea mailing list\nhttp://a.test", "footer lines", 3),
        ("-------------- next part --------------\nAn attachment was scrubbed...\nURL: <http://a.test>", "footer", 3),
        ("2020-05-01 10:00 GMT+02:00 Ana Ruiz <ana@a.test>:\n\n> Why?", "quoted lines", 2),
        ("пт, 1 мая 2020 г. в 10:00, Ana Ruiz <ana@a.test>:\n> Why?", "quoted lines", 2),
    ],
)
def test_boilerplate_is_counted_and_later_text_is_kept(boilerplate, kind, line_count):
    removed = collections.Counter()
    text = extract_body(f"Yes.\n\n{boilerplate}\n\nAlso, no.", "Bo Lind", removed, is_reply=True, keep_quotes=False)
    assert text == "Yes.\nAlso, no."
    assert [(name.startswith(kind), count) for name, count in (+removed).items()] == [(True, line_count)]
