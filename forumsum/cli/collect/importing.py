"""Turns forum dumps, mail archives, chat exports and saved thread pages into conversations.

It reads Discourse JSON, Stack Exchange and Reddit dumps, mbox, HTML, captions, and the exports of Slack, WhatsApp,
Messenger, Telegram and Zoom, compressed or not.

examples:
  forumsum collect import crawl/ --out threads.jsonl
  forumsum collect import RS_2020-01.zst RC_2020-01.zst --out reddit.jsonl
"""

import argparse

from forumsum.cli.reading_flags import add_forum_flags
from forumsum.sources.options import ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, a folder, an archive, or - for standard input"
    )
    parser.add_argument("--out", required=True, metavar="FILE", help="the JSON Lines file to write")
    parser.add_argument("--site", default="", metavar="NAME", help="the forum's name (default: from the paths)")
    add_forum_flags(parser)


def run(args: argparse.Namespace) -> None:
    from forumsum.collect.importing import import_threads

    options = ReadOptions(keep_quotes=args.keep_quotes, keep_private=args.keep_private, encoding=args.encoding)
    count = import_threads(args.paths, args.out, options, args.site)
    print(f"Wrote {count:,} conversation{'s' * (count != 1)} to {args.out}")
