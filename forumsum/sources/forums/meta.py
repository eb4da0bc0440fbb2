"""Messenger and Instagram exports in JSON: a conversation per chat, which may span message_1.json, message_2.json."""

import contextlib
import functools
import zlib
from collections.abc import Iterator

import msgspec

from forumsum.sources.columns import has_summaries
from forumsum.sources.files import stem_and_suffix
from forumsum.sources.forums.file import ForumFile, keys_in
from forumsum.sources.forums.posts import Found, Piece, Post


class _Message(msgspec.Struct, gc=False):
    """The camel-case fields are those of the export of end-to-end encrypted chats."""

    sender_name: str | None = None
    timestamp_ms: int = 0
    content: str | None = None
    senderName: str | None = None
    timestamp: int = 0
    text: str | None = None


class _Chat(msgspec.Struct, gc=False):
    messages: list[_Message]
    thread_path: str = ""


def recognises(name: str, head: str) -> bool:
    if '"participants"' not in head:
        return False
    keys = keys_in(head)
    has_messages = {"sender_name", "timestamp_ms"} <= keys or {"senderName", "threadName"} <= keys
    return has_messages and "messages" in keys and not has_summaries(keys)


def read(file: ForumFile) -> Iterator[Found]:
    return file.records(_Chat, functools.partial(_read_chat, file=file))


def _read_chat(chat: _Chat, file: ForumFile) -> Iterator[Piece]:
    is_newest_first = any(message.sender_name for message in chat.messages)
    posts = []
    for message in reversed(chat.messages) if is_newest_first else chat.messages:
        speaker = message.senderName or _repair_mojibake(message.sender_name or "")
        text = message.text or _repair_mojibake(message.content or "")
        time = message.timestamp_ms or message.timestamp
        posts.append(Post(f"{time} {speaker} {zlib.crc32(text.encode())}", speaker, text, (time,)))
    stem = stem_and_suffix(file.location.name)[0]
    location = file.location.up() if stem.startswith("message_") else file.location
    name = chat.thread_path or file.sites.unique(stem_and_suffix(location.name)[0], location)
    yield Piece(file.sites.given or "meta", name, "", posts, universal=True)


def _repair_mojibake(text: str) -> str:
    """The export writes each byte of UTF-8 as a character of its own."""
    with contextlib.suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text
