"""The flags that say how to read a user's files, shared by every command that takes them."""

import argparse

from forumsum.sources.options import ReadOptions

_FLAGS = {
    "conversation_column": ("NAME", "the conversation or, in a table of posts, the text of the post"),
    "summary_column": ("NAME", "the reference summary"),
    "id_column": ("NAME", "the id of a conversation"),
    "thread_column": ("NAME", "groups a table with one post per row into conversations"),
    "speaker_column": ("NAME", "the author of a post"),
    "site_column": ("NAME", "the forum that a conversation comes from"),
    "turn_separator": ("TEXT", r"what stands between turns, such as '<sep>' or '\t'"),
    "summaries": ("FILE", "summaries to join to the conversations by id"),
    "narrations": ("FILE", "narrations to join by id, which take the narrator's place"),
}
_FORUM_FLAGS = {
    "keep_quotes": "leave quoted replies in a forum's posts",
    "keep_private": "also read a forum's private messages and hidden posts",
}


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    """Adds a flag for each field of `ReadOptions`."""
    group = parser.add_argument_group(
        "reading files", "Columns with usual names need no flag. NAME may be a path: queries.0.answer."
    )
    for field, (metavar, meaning) in _FLAGS.items():
        group.add_argument(f"--{field.replace('_', '-')}", default="", metavar=metavar, help=meaning)
    group.add_argument("--skip-layout-check", action="store_true", help="accept conversations that look misread")
    add_forum_flags(group)


def add_forum_flags(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    """Adds only the flags that apply to forum dumps, mail archives, chat exports and saved pages."""
    for field, meaning in _FORUM_FLAGS.items():
        parser.add_argument(f"--{field.replace('_', '-')}", action="store_true", help=meaning)
    add_encoding_flag(parser)


def add_encoding_flag(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    """Adds --encoding, whose value is for `open_text`."""
    parser.add_argument(
        "--encoding", default="", metavar="NAME", help="the encoding of files that are not UTF-8, such as windows-1252"
    )


def read_options(args: argparse.Namespace) -> ReadOptions:
    """The options given to a parser that has the reading flags."""
    return ReadOptions(
        **{field: getattr(args, field) for field in (*_FLAGS, *_FORUM_FLAGS, "encoding", "skip_layout_check")}
    )
