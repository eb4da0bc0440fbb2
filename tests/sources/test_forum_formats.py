"""What each forum's format allows, beyond the usual dump."""

import json
from email.message import EmailMessage
from pathlib import Path

import pytest

from forumsum import Turn
from forumsum.sources.reading import read_conversations

HEADERS = "From: Ana <ana@a.test>\nDate: Tue, 1 Jan 2019 10:00:00 +0000\n"


@pytest.fixture
def said(load):
    def texts(name, content, **options):
        return [turn.text for thread in load(name, content, **options) for turn in thread.turns]

    return texts


@pytest.mark.parametrize(
    ("fields", "is_read"),
    [
        ({"post_type": 2}, True),
        ({"post_type": 3}, False),
        ({"post_type": 4}, True),
        ({"post_type": 4, "action_code": "category_changed"}, False),
        ({"hidden": True}, True),
        ({"hidden": True, "cooked_hidden": True}, False),
    ],
)
def test_discourse_posts_that_people_wrote_are_read_and_notices_are_not(said, fields, is_read):
    posts = [{"id": 1, "cooked": "First"}, {"id": 2, "cooked": "Second", **fields}]
    topic = json.dumps({"id": 7, "title": "", "post_stream": {"posts": posts}})
    assert said("7.json", topic, keep_private=True) == ["First", "Second"][: 1 + is_read]


def test_stack_exchanges_made_up_posts_are_left_out(said):
    rows = """<posts><row Id="1" PostTypeId="1" Body="Real"/>
    <row Id="1000000001" PostTypeId="1" Body="Bogus" OwnerUserId="-1"/>
    <row Id="1000000010" PostTypeId="2" ParentId="1000000001" Body="Bogus" OwnerUserId="-1"/></posts>"""
    assert said("Posts.xml", rows) == ["Real"]


@pytest.mark.parametrize("start", ["+ 1 for", "1. Yes 2.", "> 5 is", "# of"])
def test_a_stack_exchange_comment_has_no_lists_or_headings(said, start):
    rows = f'<comments><row Id="1" PostId="1" Text="{start} *tea*"/></comments>'
    assert said("Comments.xml", rows) == [f"{start} tea"]


def test_slacks_list_of_flagged_content_is_no_fault(write, caplog):
    day = write("team/dev/2020-01-01.json", json.dumps([{"ts": "1.1", "user": "U1", "text": "Hi"}]))
    write("team/content_flags.json", "[]")
    assert len(list(read_conversations(Path(day).parents[1]))) == 1
    assert not caplog.text


def test_mails_after_bare_from_lines(said):
    mails = "".join(f"From \r\n{HEADERS}Message-ID: <{word}@a.test>\n\n{word}\n\n" for word in ("One", "Two"))
    assert said("Inbox", mails) == ["One", "Two"]


@pytest.mark.parametrize(
    ("parameters", "body", "text"),
    [
        ("format=flowed", "Ask \nBo or \n From Cy.\nNow.\n-- \nSignature", "Ask Bo or From Cy.\nNow."),
        ("Format=Flowed; DelSp=Yes", "明天 \n开会, or  \nFriday", "明天开会, or Friday"),
        ("format=fixed", "Ask \nBo", "Ask\nBo"),
    ],
)
def test_flowed_mail(said, parameters, body, text):
    assert said("a.eml", f"{HEADERS}Content-Type: text/plain; {parameters}\n\n{body}\n") == [text]


def mail(text, **kind):
    message = EmailMessage()
    message["From"] = "Ana <ana@a.test>"
    message.set_content(text, **kind)
    return message


def test_a_mails_text_goes_on_after_a_picture(said):
    message = mail("Look:")
    message.add_attachment(b"\x89PNG", "image", "png", disposition="inline")
    message.add_attachment("See?", disposition="inline")
    message.add_attachment("A log", disposition="inline", filename="log.txt")
    assert said("a.eml", bytes(message)) == ["Look:\nSee?"]


@pytest.mark.parametrize("disposition", ["attachment", "inline"])
def test_a_forwarded_mail_is_not_the_senders_words(said, disposition):
    message = mail("<p>Mine</p>", subtype="html")
    message.add_attachment(mail("Theirs"), disposition=disposition)
    assert said("a.eml", bytes(message)) == ["Mine"]


def test_a_mail_that_a_list_has_wrapped(said):
    assert said("a.eml", bytes(mail(mail("Mine")))) == ["Mine"]


@pytest.mark.parametrize(
    ("label", "encoding", "text"),
    [
        ("iso-8859-1", "cp1252", "It’s €5"),
        ("gb2312", "gbk", "朱镕基"),
        ("us-ascii", "utf-8", "Zoë"),
        ("unknown-8bit", "cp1252", "Café crème"),
    ],
)
def test_charsets_mean_what_they_do_in_mail_programs(said, label, encoding, text):
    assert said("a.eml", f"{HEADERS}Content-Type: text/plain; charset={label}\n\n{text}\n".encode(encoding)) == [text]


def test_a_header_that_is_partly_encoded(load):
    (thread,) = load("a.eml", "From: 猫 =?UTF-8?Q?Zo=C3=AB?= <zoe@a.test>\n\nHi\n")
    assert thread.turns == (Turn("猫 Zoë", "Hi"),)


def test_a_header_that_is_no_text_spoils_only_its_mail(said, caplog):
    mails = f"From \n{HEADERS}Subject: =?utf-7?q?+2D0-?=\n\nOne\n\nFrom \n{HEADERS}\nTwo\n"
    assert said("a.mbox", mails) == ["Two"]
    assert "a header that is no text (line 1)" in caplog.text


def test_whatsapp_keeps_typed_text_and_counts_placeholders(said, caplog):
    typed = ["9.99 (on sale)", "notes.docx (old draft)", "null", "<insert joke>", "Missed voice call\nSorry!"]
    placeholders = ["<Media omitted>", "<Medien ausgeschlossen>", "IMG-20200101-WA0001.jpg (bestand bijgevoegd)"]
    messages = [*typed, *placeholders, "plan b.pdf (file attached)\nThe plan"]
    lines = [f'31/12/20, 10:00 - Bo "B" Lind: {message}\n' for message in messages]
    assert said("a.txt", "".join(lines)) == [*typed, "The plan"]
    assert "placeholders: 4" in caplog.text
