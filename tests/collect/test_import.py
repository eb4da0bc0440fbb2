import bz2
import datetime
import gzip
import io
import json
import sys
import tarfile
import unicodedata
import zipfile

import py7zr
import pytest
from commands import get_error_message, run, run_successfully
from compression import zstd
from forum_pages import ENGINES, page_of

from forumsum import Conversation, Turn
from forumsum.collect.output import write_conversations
from forumsum.sources.forums import expansion
from forumsum.sources.options import ReadOptions
from forumsum.sources.reading import read_conversations, splits_of


def topic(id, numbers, total=None, **fields):
    posts = [{"id": 100 + n, "post_number": n, "username": f"u{n % 3}", "cooked": f"<p>post {n}</p>"} for n in numbers]
    stream = [100 + n for n in (range(1, total + 1) if total else numbers)]
    return {"post_stream": {"posts": posts, "stream": stream}, "id": id, "title": "Title", **fields}


def batch(id, numbers):
    return {"post_stream": {"posts": topic(id, numbers)["post_stream"]["posts"]}, "id": id}


def comment(id, author, body, time, link="t3_a"):
    row = {"id": id, "author": author, "body": body, "created_utc": time, "link_id": link, "parent_id": link}
    return json.dumps({**row, "subreddit": "tea"}) + "\n"


def mail(id, sender, hour, body, headers="", subject="Re: [tea] Kettle"):
    date = f"Date: Tue, 1 Jan 2019 {hour:02}:00:00 +0000"
    start = f"From x Tue Jan  1 00:00:00 2019\nFrom: {sender}\n{date}\nSubject: {subject}\nMessage-ID: <{id}@a.test>\n"
    return f"{start}{headers}\n{body}\n\n"


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def packed(kind, files):
    buffer, files = io.BytesIO(), {name: as_bytes(content) for name, content in files.items()}
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif kind == "7z":
        with py7zr.SevenZipFile(buffer, "w") as archive:
            for name, content in files.items():
                archive.writestr(content, name)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return {"tgz": gzip.compress, "tar.zst": zstd.compress}.get(kind, bytes)(buffer.getvalue())


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(as_bytes(content))
        return tmp_path / "in"

    return write


@pytest.fixture
def imported(folder, tmp_path):
    """The (speaker, text) pairs of each conversation by id, and the notices."""

    def import_files(files, *flags):
        result = run_successfully("collect", "import", folder(files), "--out", tmp_path / "out.jsonl", *flags)
        found = read_conversations(tmp_path / "out.jsonl")
        return {each.id: [(turn.speaker, turn.text) for turn in each.turns] for each in found}, result.err

    return import_files


@pytest.mark.slow
def test_a_crawl_is_merged_by_host_and_topic(imported):
    threads, notices = imported(
        {
            "a.test/7-more.json": batch(7, range(18, 41)),
            "a.test/7-rest.json": batch(7, range(38, 46)),
            "a.test/7.json": topic(7, range(1, 21), 45),
            "b.test/7.json": topic(7, range(1, 21), 23),
            "b.test/8-more.json": batch(8, [21]),
            ".state/9.json": topic(9, [1]),
        }
    )
    assert [text for _, text in threads["a.test/7"]] == ["Title\npost 1", *(f"post {n}" for n in range(2, 46))]
    assert list(threads) == ["a.test/7", "b.test/7", "b.test/8"]
    assert notices.startswith("Incomplete threads, kept as they are: b.test/7 lacks 3 posts, b.test/8 lacks its start.")


def test_two_forums_in_folders_of_one_name_do_not_mix(imported):
    threads, _ = imported({"x/dump/1.json": topic(1, [1]), "y/dump/topics/1.json": topic(1, [1, 2])})
    assert {id: len(turns) for id, turns in threads.items()} == {"dump/1": 1, "dump~2/1": 2}


def test_private_and_hidden_posts_are_left_out(imported):
    public = topic(1, range(1, 7))
    marks = [{}, {"hidden": True}, {"post_type": 4}, {"post_type": 3}, {"user_deleted": True}, {}]
    for post, mark in zip(public["post_stream"]["posts"], marks, strict=True):
        post.update(mark)
    files = {"1.json": public, "2.json": topic(2, [1], archetype="private_message"), "2-more.json": batch(2, [2])}
    threads, notices = imported(files)
    assert threads == {"in/1": [("u1", "Title\npost 1"), ("u0", "post 6")]}
    assert "left out: 1." in notices
    assert [len(turns) for turns in imported(files, "--keep-private")[0].values()] == [4, 2]


STACK = {
    "Comments.xml": '<comments><row Id="1" PostId="2" Text="*Why*?" UserId="5"/><row Id="2" PostId="9" Text="x"/>'
    "</comments>",
    "Posts.xml": """<?xml version="1.0"?>\n<posts>
        <row Id="1" PostTypeId="1" Title="Tea?" Body="&lt;p&gt;Which&#x0;?&lt;/p&gt;" OwnerUserId="5" />
        <row Id="2" PostTypeId="2" ParentId="1" Body="Green." OwnerUserId="6" />
        <row Id="3" PostTypeId="2" ParentId="1" Body="broken />
        <row Id="4" PostTypeId="2" ParentId="1" Body="Black." OwnerDisplayName="Gone" />
        <row Id="9" PostTypeId="4" Body="A tag's wiki" />\n</posts>""",
    "Users.xml": '<users><row Id="5" DisplayName="Sam"/><row Id="6" DisplayName="Sam"/></users>'.encode("utf-16"),
    "Votes.xml": "<votes/>",
}


@pytest.mark.parametrize("kind", ["7z", "zip", "tar", "tgz", "tar.zst"])
def test_stack_exchange(imported, kind):
    threads, notices = imported({f"tea.example.org.{kind}": packed(kind, STACK)})
    turns = [("Sam", "Tea?\nWhich?"), ("Sam 2", "Green."), ("Sam", "Why?"), ("Gone", "Black.")]
    assert threads == {"tea.example.org/q/1": turns}
    assert notices.endswith("Posts.xml, line 5).\n") and notices.count("\n") == 1


def long_window(content):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 10})
    frame = bytearray(compressor.compress(content.encode()) + compressor.flush())
    frame[5] = (31 - 10) << 3  # The window descriptor of RFC 8878, set without needing that much memory.
    return bytes(frame)


def test_reddit(imported):
    comments = [
        comment("c", "[deleted]", "&gt; Which?\n\nGreen &amp; black", "30"),
        comment("x", "cy", "Elsewhere \ud83d", 10, link="t3_b"),
        '{"id": "cut\n',
        comment("b", "[deleted]", "First", 20),
        comment("d", "di", "[removed]", 40),
    ]
    files = {"RC_2020-01.zst": long_window("".join(comments))}
    threads, notices = imported(files)
    assert threads["t3_a"] == [("Anonymous 1", "First"), ("Anonymous 2", "Green & black")]
    assert threads["t3_b"] == [("cy", "Elsewhere ?")]
    assert "RC_2020-01.zst, line 3" in notices
    opening = {"id": "a", "author": "ana", "title": "Tea", "selftext": "Which?", "subreddit": "tea"}
    threads, _ = imported({"RS_2020-01.bz2": bz2.compress(as_bytes(opening))}, "--keep-quotes")
    assert [text for _, text in threads["t3_a"]] == ["Tea\nWhich?", "First", "Which?\nGreen & black"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_mail_is_threaded_over_files(imported, line_end):
    latin = "Content-Type: text/html; charset=latin-1\nContent-Transfer-Encoding: quoted-printable\n"
    later = [
        mail(4, "di@a.test", 4, "<p>Th=E9</p><blockquote>Old</blockquote>", f"In-Reply-To: <3@a.test>\n{latin}"),
        mail(3, '"Lind, Cy" <cy@a.test>', 3, "Same.", "References: <1@a.test> <lost@a.test>\n"),
        mail(5, "Ed <ed@a.test>", 5, "No headers."),
        mail(6, "Ed <ed@a.test>", 6, "Another.", subject="[tea] Kettle"),
    ]
    first = mail(1, "zoe at a.test (=?UTF-8?Q?Zo=C3=AB?=)", 9, "It leaks.\n\nFrom the lid.\n>From below.", "", "Kettle")
    files = {"tea-2019-01.txt": first, "tea-2019-02.mbox": "".join(later)}
    threads, _ = imported({name: text.replace("\n", line_end) for name, text in files.items()})
    opening = ("Zoë", "Kettle\nIt leaks.\nFrom the lid.\nFrom below.")
    replies = [("Lind, Cy", "Same."), ("di", "Thé"), ("Ed", "No headers.")]
    assert list(threads.values()) == [[opening, *replies], [("Ed", "Kettle\nAnother.")]]


@pytest.mark.parametrize("header", ["X-Gmail-Labels: Archived,Drafts\n", "X-Mozilla-Status: 0009\n"])
def test_drafts_and_deleted_mail_are_hidden(imported, header):
    seen = "X-Gmail-Labels: Inbox,Spam reports\nX-Mozilla-Status: 0011\n"
    files = {"a.mbox": mail(1, "a@a.test", 1, "Sent.", seen) + mail(2, "b@a.test", 2, "Never sent.", header)}
    assert list(imported(files)[0].values()) == [[("a", "Kettle\nSent.")]]
    assert sum(map(len, imported(files, "--keep-private")[0].values())) == 2


def test_mails_that_answer_each_other_in_a_circle_are_not_lost(imported):
    mails = [mail(n, "a@a.test", n, f"Mail {n}", f"In-Reply-To: <{(n + 1) % 3}@a.test>\n") for n in range(3)]
    assert sum(map(len, imported({"a.mbox": "".join(mails)})[0].values())) == 3


SLACK = {
    "channels.json": [{"id": "C1", "name": "dev"}],
    "dev/2020-01-01.json": [
        {"ts": "1.1", "user": "U1", "text": "<@U2> has joined", "subtype": "channel_join"},
        {"ts": "2.1", "user": "U1", "text": "*Hi* <@U2>, see <http://a.test|this> &amp; ```a &lt; b```"},
        {"ts": "3.1", "user": "U2", "text": "Lunch?", "thread_ts": "3.1"},
    ],
    "dev/2020-01-02.json": [{"ts": "10.1", "user": "U1", "text": "&gt; Lunch?\nYes", "thread_ts": "3.1"}],
    "D0123456789/2020-01-01.json": [{"ts": "4.1", "user": "U1", "text": "secret"}],
    "pay/2020-01-01.json": [{"ts": "5.1", "user": "U1", "text": "secret"}],
    "users.json": [{"id": "U1", "name": "ana"}, {"id": "U2", "name": "b", "profile": {"real_name": "Bo"}}],
}


def test_slack(imported):
    assert imported({"team.zip": packed("zip", SLACK)})[0] == {
        "team/dev/2020-01-01": [("ana", "Hi @Bo, see this &\n```\na < b\n```")],
        "team/dev/3.1": [("Bo", "Lunch?"), ("ana", "Yes")],
    }


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_channel_with_accents_in_a_zip_that_does_not_flag_its_utf8(imported, form):
    name = unicodedata.normalize(form, "général").encode()
    files = {"channels.json": [{"id": "C1", "name": "général"}]}
    files["#" * len(name) + "/2020-01-01.json"] = [{"ts": "1.1", "user": "U1", "text": "Salut"}]
    archive = packed("zip", files).replace(b"#" * len(name), name)
    assert imported({"team.zip": archive})[0] == {"team/général/2020-01-01": [("U1", "Salut")]}


def test_slack_named_piece_by_piece_keeps_its_names_and_secrets(folder, tmp_path):
    root = folder({f"Acme.Export/{name}": content for name, content in SLACK.items()}) / "Acme.Export"
    for paths in ([root], sorted(root.iterdir())):
        run_successfully("collect", "import", *paths, "--out", tmp_path / "out.jsonl")
        written = (tmp_path / "out.jsonl").read_text()
        assert "@Bo" in written and "secret" not in written


STAMPS = ["%d/%m/%y,\xa0%H:%M\xa0- ", "%m/%d/%Y, %I:%M\u202f%p - ", "[%d.%m.%y, %H:%M:%S] ", "[%Y-%m-%d, %I:%M:%S %p] "]


@pytest.mark.parametrize("stamp", STAMPS)
def test_a_long_whatsapp_chat_is_cut_at_silences_and_not_at_midnight(imported, stamp):
    # No day is past the 12th, so only the jumps in time tell the day from the month.
    starts = [datetime.datetime(2020, 3, 1, 23), datetime.datetime(2020, 3, 2, 11, 30)]
    times = [start + datetime.timedelta(minutes=minute) for start in starts for minute in range(120)]
    threads, _ = imported({"chat.txt": "".join(f"{time.strftime(stamp)}Ana: hi\n" for time in times)})
    assert {id: len(turns) for id, turns in threads.items()} == {"chat/1": 120, "chat/2": 120}


def test_whatsapp_notices_are_no_turns(imported):
    android = [
        'Ana created group "Plan: B"',
        "Ana: <Media omitted>",
        "Ana: Two\nlines: ok",
        "Bo: This message was deleted",
    ]
    ios = [
        "Family: \u200eMessages are encrypted.",
        "~\u202fBo: Yes \u200e<This message was edited>",
        "Bo: \u200eimage omitted",
        "Bo: Look \u200eimage omitted",
    ]
    threads, _ = imported(
        {
            "a.txt": "".join(f"31/12/20, 10:00 - {line}\n" for line in android).encode("utf-16"),
            "Family.zip": packed("zip", {"_chat.txt": "".join(f"[12/31/20, 1:00:00 PM] {line}\r\n" for line in ios)}),
        }
    )
    assert threads == {"a": [("Ana", "Two\nlines: ok")], "Family": [("Bo", "Yes"), ("Bo", "Look")]}


def test_broken_files_are_named_and_stop_nothing(imported):
    tar = packed("tar", {"1.json": topic(1, [1]), "2.json": topic(2, [1])})
    broken = {
        "cut.json": json.dumps(topic(3, [1]))[:-9],
        "cut.tar": tar[:1100],
        "cut.zip": packed("zip", SLACK)[:100],
        "cut.json.gz": gzip.compress(as_bytes(topic(4, [1])))[:-9],
        "cut.xml": '<posts>\n<row Id="1" PostTypeId="4"/>\n',
        "entities.xml": '<!DOCTYPE posts [<!ENTITY a "aaaa">]><posts><row Id="1" PostTypeId="1" Body="&a;"/></posts>',
        "latin.json": json.dumps(topic(5, [1], title="é"), ensure_ascii=False).encode("cp1252"),
        "shape.json": {"post_stream": {"posts": 3}},
        "deep.json": '{"post_stream": {"posts": [], "a": ' + "[" * 100_000,
    }
    threads, notices = imported({**broken, "empty.json": "", "good.json": topic(6, [1])})
    assert list(threads) == ["cut/1", "in/6"]
    assert [name for name in [*broken, "empty.json"] if name not in notices] == []


@pytest.mark.parametrize("kind", ["7z", "zip", "tgz", "gz", "nested"])
def test_what_expands_past_the_limit_is_refused_whole(imported, monkeypatch, kind):
    monkeypatch.setattr(expansion, "FREE_BYTES", 2_500_000)
    monkeypatch.setattr(expansion, "MAX_RATIO", 1)
    rows = comment("a", "ana", "hi " * 1000, 1) * 1000
    if kind == "gz":
        bomb = {"bomb.gz": gzip.compress(rows.encode(), 1)}
    elif kind == "nested":
        bomb = {"bomb.zip": packed("zip", {"1.json": topic(1, [1]), "inner.zip": packed("zip", {"RC": rows})})}
    else:
        bomb = {f"bomb.{kind}": packed(kind, {"1.json": topic(1, [1]), "RC": rows})}
    threads, notices = imported({**bomb, "good.json": topic(2, [1])})
    assert list(threads) == ["in/2"]
    assert "expands to more than 2,500,000 bytes" in notices


def test_padding_is_refused_before_it_is_parsed(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "FREE_BYTES", 20_000_000)
    monkeypatch.setattr("forumsum.sources.forums.reddit.read", lambda file: pytest.fail("It was parsed."))
    root = folder({"RC.zst": zstd.compress(comment("a", "ana", "hi", 1).encode() + b"x\n" * 11_000_000)})
    assert "expands to more than" in get_error_message("collect", "import", root, "--out", tmp_path / "out.jsonl")


@pytest.mark.slow
def test_a_member_larger_than_a_block_is_read_whole(imported):
    rows = "".join(comment(str(n), "ana", "hi " * 300, n, link=f"t3_{n % 7}") for n in range(2500))
    files = {"RC": rows, "skipped.bin": bytes(3 << 20), "1.json": topic(1, [1])}
    threads, _ = imported({"a.tgz": packed("tgz", files), "RC.gz": gzip.compress(rows.replace("t3_", "t3_b").encode())})
    assert (len(threads), sum(map(len, threads.values()))) == (15, 5001)


def test_a_failed_import_leaves_the_old_output(folder, tmp_path):
    (out := tmp_path / "out.jsonl").write_text(old_row := '{"id":"old","turns":[]}')
    root = folder({"notes.txt": "hello"})
    assert "notes.txt" in get_error_message("collect", "import", root, "--out", out)
    assert "Did you mean notes.txt?" in get_error_message("collect", "import", root, root / "note.txt", "--out", out)

    def interrupted():
        yield Conversation("1", (Turn("ana", "hi"),))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_conversations(out, interrupted())
    assert (out.read_text(), sorted(path.name for path in tmp_path.iterdir())) == (old_row, ["in", "out.jsonl"])


def test_an_input_is_never_overwritten(folder):
    root = folder({"1.json": topic(1, [1])})
    for source in (root, root / "1.json"):
        assert "is also an input" in get_error_message("collect", "import", source, "--out", root / "1.json")
    assert [run("collect", "import", root, "--out", root / "out.jsonl.zst").status for _ in range(2)] == [0, 0]
    assert [each.id for each in read_conversations(root / "out.jsonl.zst")] == ["in/1"]


def test_other_commands_take_a_forum_directly(folder, monkeypatch):
    root = folder(SLACK)
    assert splits_of(root) == ()  # "dev" is a channel.
    assert json.loads(run_successfully("stats", root, "--json").out)["examples"] == 2
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(as_bytes(topic(1, [1, 2])))))
    assert [each.turns for each in read_conversations("-")] == [(Turn("u1", "Title\npost 1"), Turn("u2", "post 2"))]


def test_a_forum_in_splits_takes_its_summaries(folder):
    files = {"train/1.json": topic(1, [1]), "train/1-more.json": batch(1, [2]), "test/2.json": topic(2, [1])}
    root = folder({**files, "labels.csv": "id,summary\ntrain/1,Two posts.\n"})
    assert splits_of(root) == ("train", "test")
    shown = run_successfully("show", root, "--split", "train", "--summaries", root / "labels.csv").out
    assert "post 2" in shown and "Two posts." in shown


def test_a_stray_page_or_archive_does_not_hide_a_table(folder):
    root = folder({"chats.jsonl": {"id": "a", "dialogue": "Ana: hi"}, "report.html": "<html>", "old.zip": b"PK"})
    assert [each.id for each in read_conversations(root)] == ["a"]


def test_json_that_goes_with_saved_pages_does_not_hide_them(folder):
    files = {"1.html": page_of(ENGINES["phpBB 3"], range(3)), "1.gold.json": {"posts": [{"user": "a", "text": "b"}]}}
    root = folder({**files, "manifest.json": {"saved": 1}})
    assert [(each.id, len(each.turns)) for each in read_conversations(root)] == [("forum.test/412", 3)]


@pytest.mark.parametrize(
    ("name", "row", "page"),
    [
        ("chats", {}, page_of(ENGINES["phpBB 3"], range(3))),
        ("1", {"summary": "Ana greets."}, page_of(ENGINES["phpBB 3"], range(3))),
        ("1", {}, "<html>Ana: hi"),
    ],
    ids=["unrelated", "labelled", "no thread"],
)
def test_a_saved_page_does_not_hide_conversations_in_json(folder, name, row, page):
    root = folder({"1.html": page, f"{name}.json": [{"id": "a", "dialogue": "Ana: hi", **row}]})
    assert [each.id for each in read_conversations(root)] == ["a"]


def test_flags_for_the_file_of_summaries_leave_a_forum_a_forum(folder):
    root = folder({"a.test/1.json": topic(1, [1]), "labels.csv": "key,gist\na.test/1,One post.\n"})
    options = ReadOptions(summaries=str(root / "labels.csv"), id_column="key", summary_column="gist")
    for path in (root, root / "a.test" / "1.json"):
        assert [each.summaries for each in read_conversations(path, options=options)] == [("One post.",)]


def test_slack_is_not_taken_for_its_attachments(folder):
    root = folder({**SLACK, **{f"__uploads/F{n}/log.txt": "Error: none" for n in range(30)}})
    assert [each.id for each in read_conversations(root)] == ["in/dev/2020-01-01", "in/dev/3.1"]


def test_an_unpacked_chat_from_ios_is_read(folder):
    root = folder({"_chat.txt": "[12/31/20, 1:00:00 PM] Bo: Yes\n", "1.jpg": b"\xff\xd8"})
    assert [each.turns for each in read_conversations(root)] == [(Turn("Bo", "Yes"),)]


def test_a_long_chat_in_a_text_file_is_one_conversation_under_the_files_name(folder):
    lines = [f"[2020-03-{day:02} 10:00] Ana: hi\n" for day in range(1, 29) for _ in range(10)]
    root = folder({"chat.txt": "".join(["[2020-03-01 09:00] Bo joined\n", *lines])})
    for path in (root, root / "chat.txt"):
        assert [(each.id, each.turns) for each in read_conversations(path)] == [("chat", (Turn("Ana", "hi"),) * 280)]


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("[2020-03-01 10:00] Ana: Tea?\n[2020-03-01 10:01] Bo：好的", "好的"),
        ("[2020-03-01 10:00] Ana\nTea?\n[2020-03-01 10:01] Bo\nYes.", "Yes."),
        ("From 9:30 on\nAna: Tea?\nBo: Yes.", "Yes."),
    ],
)
def test_a_transcript_that_resembles_an_export_loses_nothing(folder, text, last):
    [found] = read_conversations(folder({"a.txt": text}) / "a.txt")
    assert found.id == "a" and found.turns[-1].text.endswith(last)
    assert any("Tea?" in turn.text for turn in found.turns)


REDDIT_ROW = {"id": "c", "link_id": "t3_a", "parent_id": "t3_a", "author": "ana", "body": "*Hi*"}


@pytest.mark.parametrize(
    ("row", "id", "summaries"),
    [
        ({**REDDIT_ROW, "TL;DR": "Ana greets."}, "t3_a", ("Ana greets.",)),
        ({**REDDIT_ROW, "summary1": "Ana greets."}, "t3_a", ("Ana greets.",)),
        ({**REDDIT_ROW, "link_id": "a"}, "a", ()),
        ({**REDDIT_ROW, "thread_id": "7"}, "7", ()),
        ({**REDDIT_ROW, "created_utc": "2020-01-01 10:00"}, "t3_a", ()),
        ({"id": "a", "title": "Tea", "selftext": "", "subreddit": "tea", "comments": [REDDIT_ROW]}, "a", ()),
    ],
)
def test_a_table_that_resembles_a_reddit_dump_stays_a_table(folder, row, id, summaries):
    [found] = read_conversations(folder({"posts.jsonl": row}) / "posts.jsonl")
    assert (found.id, found.turns, found.summaries) == (id, (Turn("ana", "*Hi*"),), summaries)


@pytest.mark.parametrize(
    ("name", "threads", "turns"),
    [("stackexchange", 556, 5105), ("reddit", 1067, 3135), ("mbox", 95, 386), ("chat", 11, 63)],
)
@pytest.mark.slow
def test_real_dumps(shared_data, tmp_path, name, threads, turns):
    result = run_successfully("collect", "import", shared_data / "forums" / name, "--out", tmp_path / "out.jsonl")
    found = list(read_conversations(tmp_path / "out.jsonl"))
    assert (len(found), sum(len(each.turns) for each in found)) == (threads, turns)
    assert all(": removed " in line for line in result.err.splitlines())
    assert found == list(read_conversations(shared_data / "forums" / name))
    assert not any(turn.speaker == "[deleted]" or "@" in turn.speaker for each in found for turn in each.turns)


@pytest.mark.slow
def test_a_real_discourse_forum_and_real_pages(shared_data, tmp_path):
    forums = shared_data / "forums"
    run_successfully("collect", "import", forums / "discourse", forums / "html", "--out", tmp_path / "out.jsonl")
    assert sum(1 for _ in read_conversations(tmp_path / "out.jsonl")) == 4550 + 34
