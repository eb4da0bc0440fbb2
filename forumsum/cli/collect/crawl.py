"""Fetches the threads of a list of sites into a folder. It obeys robots.txt, and the same command again resumes.

example:
  forumsum collect crawl sites.txt --out pages --contact you@example.org
  forumsum collect import pages --out threads.jsonl
"""

import argparse
import dataclasses
import logging

from forumsum.collect.crawl.options import CrawlOptions
from forumsum.errors import UserError
from forumsum.extras import require_extra

log = logging.getLogger(__name__)

_LIMITS = {
    "delay": ("SECONDS", "between requests to a host, unless its robots.txt asks for more"),
    "max_wait": ("SECONDS", "leave a host that asks for a longer pause to a later run"),
    "max_threads": ("N", "per host"),
    "max_pages": ("N", "addresses of all kinds, per host"),
    "max_page_bytes": ("N", "pass over a page that is larger, as sent or decompressed"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sites", metavar="SITES", help="a file with the address of one forum or thread a line")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets one folder per host")
    parser.add_argument(
        "--topics", metavar="FILE", help="fetch only the Discourse topics that an import left incomplete"
    )
    parser.add_argument("--blocklist", metavar="FILE", help="domains to leave out, with their subdomains")
    parser.add_argument("--ranks", metavar="FILE", help="lines of rank and domain, where 1 is the most popular")
    parser.add_argument("--max-rank", type=int, metavar="N", help="leave out sites ranked below this, or not at all")
    parser.add_argument("--contact", default="", metavar="ADDRESS", help="tells the sites' owners how to reach you")
    for name, (metavar, meaning) in _LIMITS.items():
        default = getattr(CrawlOptions, name)
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=type(default), default=default, metavar=metavar, help=f"{meaning} ({default:,})")


def run(args: argparse.Namespace) -> None:
    from forumsum.collect.crawl import sites
    from forumsum.sources.files import as_path

    require_extra("scrapy", "Crawling")
    options = CrawlOptions(**{field.name: getattr(args, field.name) for field in dataclasses.fields(CrawlOptions)})
    if (args.ranks is None) != (args.max_rank is None):
        raise UserError("--ranks and --max-rank go together. Give both or neither.")
    if "://" in args.out:
        raise UserError(f"{args.out} is not a local folder, which a crawl needs for its state.")
    starts = sites.read_addresses(args.sites)
    if args.topics is not None and starts:
        starts = sites.read_topics(args.topics, starts)
    if args.blocklist is not None:
        starts = sites.without_blocked(starts, args.blocklist)
    if args.ranks is not None:
        starts = sites.only_popular(starts, args.ranks, args.max_rank)
    if not starts:
        raise UserError(f"No site of {args.sites} is left to crawl.")

    from forumsum.collect.crawl.spider import crawl

    reports = crawl(starts, as_path(args.out), options)
    for host, threads, outcomes, stopped in reports:
        counts = ", ".join(f"{outcome}: {count:,}" for outcome, count in outcomes.items())
        print(f"{host}: {threads:,} thread{'s' * (threads != 1)}" + (f" ({counts})" if counts else ""))
        if stopped:
            log.warning("%s is unfinished: %s. Run the command again to go on.", host, stopped)
    if not any(report.threads for report in reports):
        raise UserError("No thread was found. List the address of each forum's index, as a browser ends up on it.")
