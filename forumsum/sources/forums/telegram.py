"""Telegram Desktop's result.json, of one chat or of an account (https://core.telegram.org/import-export)."""

import functools
import re
from collections.abc import Iterator

import msgspec

from forumsum.sources.columns import has_summaries
from forumsum.sources.forums.file import ForumFile, keys_in
from forumsum.sources.forums.posts import Found, Piece, Post

_CHAT_TYPE = re.compile(
    r'"type"\s*:\s*"(?:(?:personal|bot)_chat|saved_messages|(?:private|public)_(?:group|supergroup|channel))"'
)
_ACCOUNT_KEYS = frozenset(["personal_information", "contacts", "chats", "left_chats"])


class _Span(msgspec.Struct, gc=False):
    text: str = ""


class _Message(msgspec.Struct, gc=False):
    id: int
    type: str = "message"
    sender: str | None = msgspec.field(default=None, name="from")
    from_id: str | int | None = None
    text: str | list[str | _Span] | None = None


class _Chat(msgspec.Struct, gc=False):
    id: int | None = None
    name: str | None = None
    messages: list[_Message] = []


class _ChatList(msgspec.Struct, gc=False):
    chats: list[_Chat] = msgspec.field(default_factory=list, name="list")


class _Export(_Chat):
    chats: _ChatList = msgspec.field(default_factory=_ChatList)
    left_chats: _ChatList = msgspec.field(default_factory=_ChatList)


def recognises(name: str, head: str) -> bool:
    if not ('"about"' in head or _CHAT_TYPE.search(head)):
        return False
    keys = keys_in(head)
    # An account's contacts come before its chats, and may fill the head.
    is_account = {"about", "list"} <= keys and not _ACCOUNT_KEYS.isdisjoint(keys)
    return (is_account or ("messages" in keys and bool(_CHAT_TYPE.search(head)))) and not has_summaries(keys)


def read(file: ForumFile) -> Iterator[Found]:
    return file.records(_Export, functools.partial(_read_export, file=file))


def _read_export(export: _Export, file: ForumFile) -> Iterator[Piece]:
    for index, chat in enumerate([export, *export.chats.chats, *export.left_chats.chats]):
        posts = [_make_post(message) for message in chat.messages if message.type != "service"]
        file.problems.removed["system notices"] += len(chat.messages) - len(posts)
        if posts:
            name = file.sites.unique(chat.name or "chat", (file.location, index)) if chat.id is None else str(chat.id)
            yield Piece(file.sites.given or "telegram", name, "", posts)


def _make_post(message: _Message) -> Post:
    spans = message.text if isinstance(message.text, list) else [message.text or ""]
    text = "".join(span if isinstance(span, str) else span.text for span in spans)
    return Post(str(message.id), message.sender or str(message.from_id or ""), text, (message.id,))
