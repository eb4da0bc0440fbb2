import zipfile

import pytest
from seqio_sandbox import read_all, sandbox  # noqa: F401

from forumsum import Conversation, Turn
from forumsum.cli.main import main
from forumsum.tasks._cleaning import parse_sender_name

pytestmark = pytest.mark.slow


def write_bc3(path):
    corpus = """<thread><listno>{0}</listno>
      <DOC><From>Lee, Ana &lt;ana@example.com&gt;</From><Text>
        <Sent id="1.1">Is a &amp;lt; b in {0}? </Sent>
        <Sent id="1.2">Thanks.</Sent><Sent id="1.10">Ana</Sent></Text></DOC>
      <DOC><From>bo@example.com &lt;bo@example.com&gt;</From><Text>
        <Sent id="2.1">Q&amp;amp;amp;A.</Sent></Text></DOC></thread>"""
    annotation = """<thread><listno>{0}</listno>
      <annotation><summary><sent link="2.1, 1.10,1.2,1.2">Bo answers {0}.</sent>
      <sent link="">Done.</sent></summary></annotation>
      <annotation><summary><sent link="1.1">Ana asks.</sent></summary></annotation></thread>"""
    names = [f"t{n}" for n in range(40)]
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("corpus.xml", f"<root>{''.join(map(corpus.format, names))}</root>")
        file.writestr("annotation.xml", f"<root>{''.join(map(annotation.format, reversed(names)))}</root>")


def get_threads(conversations):
    return {each.thread for each in conversations}


def test_bc3_example_per_linked_sentence(tmp_path, capsys):
    write_bc3(tmp_path / "bc3.zip")
    assert main(["prepare", "bc3", "--from", "bc3.zip"]) == 0
    assert "link to no line: 40" in capsys.readouterr().err
    assert main(["prepare", "bc3_threads", "--from", "."]) == 0
    sentences = read_all("bc3")
    whole = read_all("bc3_threads")
    assert [each for rows in sentences.values() for each in rows if each.thread == "t3"] == [
        Conversation("t3-1-1", (Turn("Ana Lee", "Thanks.\nAna"), Turn("bo", "Q&A.")), ("Bo answers t3.",), thread="t3"),
        Conversation("t3-2-1", (Turn("Ana Lee", "Is a < b in t3?"),), ("Ana asks.",), thread="t3"),
    ]
    (thread,) = [each for rows in whole.values() for each in rows if each.id == "t3"]
    assert thread.turns == (Turn("Ana Lee", "Is a < b in t3?\nThanks.\nAna"), Turn("bo", "Q&A."))
    assert thread.summaries == ("Bo answers t3. Done.", "Ana asks.")
    assert (len(whole["train"]), len(whole["validation"])) == (27, 13)
    assert all(get_threads(sentences[split]) == get_threads(whole[split]) for split in whole)


def write_convosumm(directory):
    email = 'Name: "{}"   Email: "x@example.com"   To: "Bo"<b@example.com>   Subject: "{}"         {}   '.format
    plain = email("Lee, Ana", 'The "a" tag', "Is a &lt; b?   ?x=1&copy=2") + "</s>" + email("", "Re: a", "Yes.")
    shared = email("Cy", "WAI-ER-IG Welcome and Introductions", "Hello.")
    for stem in ("train", "val", "test"):
        (directory / f"{stem}.source").write_text(f"{shared}\n{plain}\n")
        (directory / f"{stem}.target").write_text("Cy greets.\nAna asks.\n")


def test_convosumm_speakers_and_bc3_exclusion(tmp_path):
    write_convosumm(tmp_path)
    assert main(["prepare", "convosumm_email", "--from", "."]) == 0
    splits = read_all("convosumm_email")
    turns = (Turn("Ana Lee", "Is a < b?\n?x=1&copy=2"), Turn("x", "Yes."))
    assert splits["train"] == [Conversation("train-2", turns, ("Ana asks.",))]
    assert [each.thread for each in splits["test"]] == ["063-1009111", ""]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("val.target", "One.\n", "val.source has 2 lines and val.target 1"),
        ("test.source", "a post </s> a reply\nanother\n", "test.source, line 1: a message has no header"),
    ],
)
def test_convosumm_rejects_other_files(tmp_path, capsys, file, text, message):
    write_convosumm(tmp_path)
    (tmp_path / file).write_text(text)
    assert main(["prepare", "convosumm_email", "--from", "."]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sender", "name"),
    [
        ("Fox, Barb (Exchange) <bfox@example.com>", "Barb Fox"),
        ("Ron Daniel, Jr.", "Ron Daniel, Jr."),
        ("<ana@example.com>", "ana"),
        ("", "Unknown"),
    ],
)
def test_parse_sender_name(sender, name):
    assert parse_sender_name(sender) == name


def test_real_corpora(shared_data):
    for task, directory in [("bc3", "bc3"), ("bc3_threads", "bc3"), ("convosumm_email", "convosumm_email")]:
        assert main(["prepare", task, "--from", str(shared_data / directory)]) == 0
    bc3, whole, convosumm = map(read_all, ["bc3", "bc3_threads", "convosumm_email"])
    assert (len(bc3["train"]), len(bc3["validation"])) == (563, 847 - 563)
    assert (len(get_threads(bc3["train"])), len(get_threads(bc3["validation"]))) == (27, 13)
    assert not get_threads(bc3["train"]) & get_threads(bc3["validation"])
    assert {len(each.summaries) for rows in whole.values() for each in rows} == {3}
    assert {split: len(rows) for split, rows in convosumm.items()} == {"train": 214, "validation": 50, "test": 250}

    def get_opening(conversation):
        return "".join(filter(str.isalpha, conversation.turns[0].text))[:60]

    # Found by their text, not by the subjects that the task knows them by.
    in_bc3 = {get_opening(each): each.id for rows in whole.values() for each in rows}
    assert not any(get_opening(each) in in_bc3 for each in convosumm["train"])
    found = {each.thread: in_bc3[get_opening(each)] for each in convosumm["test"] if get_opening(each) in in_bc3}
    assert len(found) >= 3
    assert list(found) == list(found.values())
