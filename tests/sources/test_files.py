import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forumsum.errors import UserError
from forumsum.sources.files import as_path, open_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


def read(path, encoding="cp1252"):
    with open_text(path, encoding) as text:
        return text.read()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text", ["", "a: é", "Zoë: hi\n", "a: it’s", "José: ¿€5? “Straße” – naïve…\n", "a: +AGE- ~{x~}"]
)
def test_small_files(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read(tmp_path / "a") == text


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["\n", "\nb\n\n", "\n" * 100])
def test_files_that_are_mostly_newlines(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read(tmp_path / "a") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(tmp_path, encoding):
    (tmp_path / "a").write_bytes("Zoë: hello\r\nBob: bye\r\n".encode(encoding))
    assert read(tmp_path / "a", "") == "Zoë: hello\nBob: bye\n"


@given(
    st.text(st.characters(min_codepoint=32, codec="utf-8", exclude_characters="\ufeff")), st.sampled_from(ENCODINGS[:3])
)
def test_any_unicode(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "any_unicode"
    path.write_bytes(f"Ann: {text}\n".encode(encoding))
    assert read(path) == f"Ann: {text}\n"


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("before", [2**16 - 1, 2**16, 1_000_000])
def test_the_first_accent_may_come_late(tmp_path, encoding, before):
    text = ("Ann: hi\n" * 125_000)[:before] + "é"
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read(tmp_path / "a") == text


@pytest.mark.parametrize("shift", range(3))
def test_a_character_cut_by_a_block_is_still_utf8(tmp_path, shift):
    text = "a" * shift + "’" * 60_000
    (tmp_path / "a").write_bytes(text.encode())
    assert read(tmp_path / "a") == text


def test_a_large_file_is_not_held_in_memory(tmp_path):
    (tmp_path / "a").write_bytes((b"Ann: " + b"a" * 994 + b"\n") * 20_000 + b"caf\xe9\n")
    (tmp_path / "warm").write_bytes(b"caf\xe9\n")
    read(tmp_path / "warm")
    tracemalloc.start()
    with open_text(tmp_path / "a", "cp1252") as text:
        assert sum(line == "café\n" for line in text) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(tmp_path, suffix, module):
    path = tmp_path / f"a.txt.{suffix}"
    path.write_bytes(module.compress("Zoë: hi".encode("cp1252")))
    assert read(path) == "Zoë: hi"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="cannot be decompressed"):
        read(path)


def test_standard_input_and_pipes(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Zoë: hi".encode("utf-16"))))
    assert read("-") == "Zoë: hi"
    assert not sys.stdin.closed
    out, into = os.pipe()
    os.write(into, b"Zo\xeb: hi")
    os.close(into)
    assert read(f"/dev/fd/{out}") == "Zoë: hi"
    os.close(out)


def test_files_that_are_not_text(tmp_path):
    (tmp_path / "chat.txt").write_bytes(bytes(range(256)) * 4)
    with pytest.raises(UserError, match="is not valid UTF"):
        read(tmp_path / "chat.txt", "")
    with pytest.raises(UserError, match=r"does not exist. Did you mean chat.txt\?"):
        read(tmp_path / "chats.txt")


@pytest.mark.parametrize("valid_line", ["Ann: hi\n", "Zoë: hi\r\n"])
@pytest.mark.parametrize("line_count", [0, 3, 100_000])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_invalid_byte_error_names_line_and_flag(tmp_path, valid_line, line_count, suffix):
    content = valid_line.encode() * line_count + b"Bo: caf\xe9\n" + valid_line.encode()
    (path := tmp_path / f"a{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    with pytest.raises(UserError, match=rf"line {line_count + 1}: byte 0xe9 .* --encoding"):
        read(path, "")


def test_truncated_utf16_error_names_line(tmp_path):
    (tmp_path / "a").write_bytes("a\nb\nc".encode("utf-16")[:-1])
    with pytest.raises(UserError, match="line 3"):
        read(tmp_path / "a", "")


LEGACY_TEXTS = {"cp1250": "Paweł już śpi", "cp1251": "Все уже спят", "cp1252": "déjà vu", "shift_jis": "こんにちは"}
LAYOUTS = {
    "a.csv": "id,dialogue\n1,Ann: {}\n",
    "a.jsonl": '{{"dialogue": "Ann: {}"}}\n',
    "a.txt": "Ann: {}\n",
    "a.source": "Ann: {}\n",
    "whatsapp.txt": "31/12/20, 10:00 - Ann: {}\n",
    "topic.json": '{{"id": 1, "title": "", "post_stream": {{"posts": [{{"id": 1, "cooked": "{}"}}]}}}}',
    "Posts.xml": '<posts><row Id="1" PostTypeId="1" Body="{}"/></posts>',
}


@pytest.mark.parametrize("encoding", LEGACY_TEXTS)
@pytest.mark.parametrize("name", LAYOUTS)
def test_legacy_encoding_requires_flag(load, name, encoding):
    content = LAYOUTS[name].format(LEGACY_TEXTS[encoding])
    with pytest.raises(UserError, match="--encoding"):
        load(name, content.encode(encoding))
    for actual_encoding in (encoding, "utf-8", "utf-16"):
        (conversation,) = load(name, content.encode(actual_encoding), encoding=encoding)
        assert conversation.turns[0].text == LEGACY_TEXTS[encoding]


def test_mail_without_charset_reports_guess_and_takes_flag(load, caplog):
    content = "From: Ann <a@a.test>\n\nit’s £5\n".encode("cp1252")
    assert load("a.eml", content, encoding="cp1252")[0].turns[0].text == "it’s £5"
    assert not caplog.text
    load("a.eml", content)
    assert "--encoding" in caplog.text


def test_mail_with_invalid_bytes_is_reported(load, caplog):
    load("a.eml", b"From: Ann <a@a.test>\nContent-Type: text/plain; charset=utf-8\n\ncaf\xe9 now\n")
    assert "U+FFFD" in caplog.text


def test_unknown_encoding_is_refused(load):
    with pytest.raises(UserError, match="--encoding 'rot13'"):
        load("a.txt", "Ann: hi", encoding="rot13")


def test_terminal_escape_sequences_are_removed(load):
    (conversation,) = load("a.txt", "\x1b[1;32mAnn\x1b[0m: hi\x1b[K\n" * 200)
    assert {(turn.speaker, turn.text) for turn in conversation.turns} == {("Ann", "hi")}


def test_addresses_that_cannot_be_opened(monkeypatch):
    with pytest.raises(UserError, match="neither a local path nor a gs:// one"):
        as_path("https://example.invalid/chats.csv")
    monkeypatch.setattr("forumsum.extras.is_installed", lambda module: False)
    with pytest.raises(UserError, match="needs the gcs extra"):
        as_path("gs://bucket/chats.csv")


def test_utf8_that_starts_late_is_not_taken_for_windows_1252(tmp_path):
    text = "\x1b[32mAnn\x1b[0m: hi\n" + "Bob: hi\n" * 125_000 + "Zoë: hi\n"
    (tmp_path / "a").write_bytes(text.encode())
    assert read(tmp_path / "a") == text


def test_reading_imports_nothing_heavy(tmp_path):
    (tmp_path / "a.csv").write_text("dialogue\nAnn: hi\n")
    code = (
        "import sys; from forumsum.sources.reading import read_conversations as read; list(read(sys.argv[1]));"
        "print(sorted({'jax', 'tensorflow', 'pyarrow', 'etils'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.csv"], text=True) == "[]\n"


def test_large_gzip_dump_needs_no_zstd_module(load, monkeypatch):
    """Python 3.12 has no `compression` package."""
    content = gzip.compress(b"From \nFrom: Ann <a@a.test>\n\n" + (b"word " * 200 + b"\n") * 2500, 1)
    monkeypatch.setitem(sys.modules, "compression", None)
    assert [turn.speaker for turn in load("a.mbox.gz", content)[0].turns] == ["Ann"]
