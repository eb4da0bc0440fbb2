import contextlib
import email.utils
import gzip
import http.server
import itertools
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
from commands import get_error_message, read_rows, run, run_successfully
from forum_pages import ENGINES, TITLE, page_of, said

from forumsum.collect.crawl import sites
from forumsum.collect.crawl.frontier import open_frontier
from forumsum.collect.crawl.links import is_trap
from forumsum.errors import UserError

pytest.importorskip("scrapy")


class Site(http.server.ThreadingHTTPServer):
    """`pages` maps a path to a body, to (status, headers, body), or to a function of the path that gives either."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.pages, self.asked, self.times, self.headers = {}, [], [], []

    def handle_error(self, request, client_address):
        pass  # The crawler hangs up on large pages.


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.asked.append(self.path), site.times.append(time.time()), site.headers.append(self.headers)
        page = site.pages.get(self.path) or site.pages.get(urlsplit(self.path).path + "?*") or (404, {}, "")
        page = page(self.path) if callable(page) else page
        status, headers, body = page if isinstance(page, tuple) else (200, {}, page)
        self.send_response_only(status)
        for name, value in ({"Content-Type": "text/html", "Set-Cookie": "seen=1"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def site():
    with serving() as site:
        yield site


@pytest.fixture
def other():
    with serving() as site:
        yield site


@pytest.fixture
def command(site, tmp_path):
    (tmp_path / "sites.txt").write_text(site.url)
    return ["collect", "crawl", tmp_path / "sites.txt", "--out", tmp_path / "pages", "--delay", "0"]


def links(*addresses):
    return "".join(f'<a href="{address}">link</a>' for address in addresses)


def thread(number, posts=range(3), page=1, foot=""):
    return page_of(ENGINES["phpBB 3"], posts, page, site="", title=f"{TITLE} {number}", foot=foot)


def add_threads(site, count, index=""):
    site.pages |= {f"/viewtopic.php?t={number}": thread(number) for number in range(count)}
    site.pages["/"] = links(*(f"viewtopic.php?t={number}" for number in range(count))) + index


def redirect(to):
    return 302, {"Location": to}, ""


def imported(tmp_path):
    run_successfully("collect", "import", tmp_path / "pages", "--out", tmp_path / "threads.jsonl")
    return read_rows(tmp_path / "threads.jsonl")


def saved(tmp_path):
    return sorted(file.name.partition("-")[0] for file in (tmp_path / "pages").glob("[!.]*/*"))


@pytest.mark.slow
def test_a_forum_is_crawled_and_imported(site, command, tmp_path):
    pager = links(*(f"viewtopic.php?t=7&amp;start={start}&amp;sid={start:032x}" for start in (0, 15, 30)))
    traps = links("calendar.php?month=1", "ucp.php?mode=login", "posting.php?t=7", "viewtopic.php?t=7&sk=a", "mailto:a")
    site.pages = {"/": links("viewforum.php?f=1"), "/viewforum.php?f=1": links("viewtopic.php?t=7") + traps}
    site.pages["/viewtopic.php?t=7"] = thread(7, range(20), 1, pager + traps)
    for page, start in enumerate((0, 15, 30), 1):
        site.pages[f"/viewtopic.php?t=7&start={start}"] = thread(7, range(start, min(start + 20, 45)), page, pager)
    result = run_successfully(*command, "--contact", "ana@forum.test")
    assert (result.out, result.err) == (f"{site.host}: 1 thread (no thread: 2, saved: 3, seen before: 1)\n", "")
    assert sorted(site.asked) == sorted(["/robots.txt", *site.pages])
    assert {(sent["User-Agent"], sent["Cookie"]) for sent in site.headers} == {
        ("forumsum (crawler; +ana@forum.test)", None)
    }
    (row,) = imported(tmp_path)
    assert row["id"] == f"127.0.0.1_{site.server_port}/7"
    assert [turn["text"].split("\n")[-1] for turn in row["turns"]] == [said(number) for number in range(45)]


def add_topic(site, mega=False):
    def posts(ids):
        common = {"topic_id": 5, "post_type": 1, "topic_slug": "rye"}
        return [common | {"id": n, "post_number": n - 99, "username": f"u{n % 3}", "cooked": said(n)} for n in ids]

    def more(path):
        query = parse_qs(urlsplit(path).query)
        if query.get("asc") == ["true"]:
            ids = range(100, 145)[int(query["post_number"][0]) :][:20]
        else:
            ids = map(int, query["post_ids[]"])
        return json.dumps({"post_stream": {"posts": posts(ids)}, "id": 5})

    stream = {"posts": posts(range(100, 120))} | ({"isMegaTopic": True} if mega else {"stream": list(range(100, 145))})
    site.pages["/t/5.json"] = json.dumps({"post_stream": stream, "id": 5, "title": "Rye", "posts_count": 45})
    site.pages |= {"/t/5/posts.json?*": more, "/t/rye/5.json": site.pages["/t/5.json"]}


@pytest.mark.slow
@pytest.mark.parametrize(("start", "mega"), [("/", False), ("/t/rye/5.json", False), ("/t/5.json", True)])
def test_a_discourse_topic_is_completed(site, command, tmp_path, start, mega):
    add_topic(site, mega)
    site.pages["/"] = '<meta name="generator" content="Discourse 3.2">' + links("/t/search/5", "/t/search/5/31", "/u/a")
    (tmp_path / "sites.txt").write_text(site.url + start)
    run_successfully(*command)
    assert len(site.asked) == 4 + (start == "/") + mega
    (row,) = imported(tmp_path)
    assert "incomplete" not in row
    assert [turn["text"].split("\n")[-1] for turn in row["turns"]] == [said(number) for number in range(100, 145)]


def test_the_topics_that_an_import_finds_incomplete_are_fetched(site, command, tmp_path):
    add_topic(site)
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "5.json").write_text(site.pages["/t/5.json"])
    run_successfully("collect", "import", tmp_path / "old", "--out", tmp_path / "x.jsonl")
    run_successfully(*command, "--topics", tmp_path / "x.jsonl")
    assert "/" not in site.asked
    assert len(imported(tmp_path)[0]["turns"]) == 45


def test_every_incomplete_topic_is_named_though_the_notice_is_short(tmp_path):
    post = {"id": 1, "post_number": 1, "username": "ana", "cooked": "See #3"}
    topics = [{"id": n, "title": "Tea", "post_stream": {"posts": [post], "stream": [1, 1 + n % 2]}} for n in range(90)]
    (tmp_path / "dump.json").write_text(json.dumps(topics))
    out, notices = tmp_path / "out.jsonl.gz", tmp_path / "notices"
    notices.write_text(
        run_successfully("collect", "import", tmp_path / "dump.json", "--site", "My dump", "--out", out).err
    )
    assert "and 40 more" in notices.read_text()
    assert sites.read_topics(out, ["https://a.test/"]) == [f"https://a.test/t/{n}.json" for n in range(1, 90, 2)]
    with pytest.raises(UserError, match=r"line 1: .* is not a topic"):
        sites.read_topics(notices, ["https://a.test/"])


def test_topics_go_to_their_own_forums(tmp_path):
    starts = ["https://a.test/talk/latest?page=1", "http://b.test:81/"]
    (tmp_path / "topics").write_text("a.test/1\nb.test_81/2")
    assert sites.read_topics(tmp_path / "topics", starts) == [
        "https://a.test/talk/t/1.json",
        "http://b.test:81/t/2.json",
    ]
    with pytest.raises(UserError, match="List the hosts of both"):
        sites.read_topics(tmp_path / "topics", starts[:1])
    with pytest.raises(UserError, match=r"line 2: b\.test_81 is no listed site"):
        sites.read_topics(tmp_path / "topics", [starts[0], "https://c.test/"])


def test_the_servers_charset_is_kept(site, command, tmp_path):
    html = page_of(ENGINES["phpBB 3"], [1, 2], title="Хлеб", head='<meta charset="iso-8859-1">')
    site.pages["/"] = 200, {"Content-Type": "text/html; charset=koi8-r"}, html.encode("koi8-r")
    run_successfully(*command)
    assert imported(tmp_path)[0]["turns"][0]["text"].startswith("Хлеб\n")


@pytest.mark.slow
def test_robots_txt_is_obeyed_after_redirects_too(site, command, tmp_path):
    add_threads(site, 3, links("/moved"))
    rules = (
        "\ufeffUser-agent: forumsum\nDisallow: /*t=1\nDisallow: /staff\nCrawl-delay: 0.1\n\nUser-agent: *\nDisallow: /"
    )
    site.pages |= {"/robots.txt": redirect("/rules"), "/rules": rules, "/moved": redirect("/a/../staff")}
    assert "disallowed by robots.txt: 2" in run_successfully(*command).out
    assert site.asked == ["/robots.txt", "/rules", "/", "/viewtopic.php?t=0", "/viewtopic.php?t=2", "/moved"]
    assert min(later - earlier for earlier, later in itertools.pairwise(site.times[1:])) >= 0.099
    site.pages["/rules"] = "User-agent: *\nDisallow: /staff"
    assert "disallowed by robots.txt: 1" in run_successfully(*command).out
    assert site.asked[6:] == ["/robots.txt", "/rules", "/viewtopic.php?t=1"]


def test_the_delay_spaces_requests(site, command):
    add_threads(site, 1)
    run_successfully(*command, "--delay", "0.1")
    assert min(later - earlier for earlier, later in itertools.pairwise(site.times)) >= 0.099


@pytest.mark.slow
@pytest.mark.parametrize("robots", [(503, {}, ""), (429, {}, ""), redirect("/robots.txt"), "Crawl-delay"], ids=str)
def test_nothing_is_fetched_until_robots_txt_allows(site, command, robots):
    add_threads(site, 1)
    site.pages["/robots.txt"] = "User-agent: *\nCrawl-delay: 86400" if robots == "Crawl-delay" else robots
    assert "is unfinished" in run(*command).err
    assert set(site.asked) == {"/robots.txt"}


def test_a_host_that_is_down_does_not_stop_the_others(site, command, tmp_path):
    add_threads(site, 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (tmp_path / "sites.txt").write_text(f"http://127.0.0.1:{closed.getsockname()[1]}\n{site.url}")
        assert "its robots.txt cannot be read" in run_successfully(*command).err
    assert saved(tmp_path) == ["0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "headers",
    [{"Retry-After": "1"}, {"Date": "Sun, 06 Nov 1994 08:49:37 GMT", "Retry-After": "Sun Nov  6 08:49:38 1994"}],
)
def test_retry_after_is_waited_for(site, command, headers):
    answers = iter([(429, headers, ""), thread(1)])
    site.pages["/"] = lambda path: next(answers)
    run_successfully(*command)
    assert site.times[2] - site.times[1] >= 0.99


def test_a_long_retry_after_holds_in_the_next_run(site, command):
    site.pages["/"] = 503, {"Retry-After": email.utils.formatdate(time.time() + 7200, usegmt=True)}, ""
    for _ in range(2):
        assert "over --max-wait" in run(*command).err
        assert site.asked == ["/robots.txt", "/"]


def test_only_listed_hosts_are_asked(site, other, command, tmp_path):
    ways = {
        "/moved": redirect(other.url),
        "/refresh": f'<meta http-equiv="Refresh" content="0; URL={other.url}/">',
        "/file": redirect((tmp_path / "sites.txt").as_uri()),
        "/base": f'<base href="{other.url}/">' + links("x"),
    }
    add_threads(site, 1, links(*ways, other.url, f"//{other.host}/", f"http://{site.host}@{other.host}/", "http://[x"))
    site.pages |= ways
    assert f"redirected to unlisted {other.host}: 2" in run_successfully(*command).out
    site.pages["/robots.txt"] = redirect(f"{other.url}/robots.txt")
    (tmp_path / "sites.txt").write_text(f"{site.url}/new")
    assert "which is not listed" in run(*command).err
    assert (other.asked, site.asked[-1]) == ([], "/robots.txt")


def test_redirects_and_refreshes_between_listed_hosts_are_followed(site, other, command, tmp_path):
    site.pages = {
        "/": '<meta http-equiv="refresh" content="0;url=/b">',
        "/b": redirect(f"{other.url}/viewtopic.php?t=4"),
    }
    other.pages["/viewtopic.php?t=4"] = thread(4)
    (tmp_path / "sites.txt").write_text(f"{other.url}\n{site.url}")
    run_successfully(*command)
    assert [row["id"] for row in imported(tmp_path)] == [f"127.0.0.1_{other.server_port}/4"]


def test_size_is_capped_as_sent_and_decompressed(site, command, tmp_path):
    large = (thread(9) + " " * 50_000).encode()
    pages = {
        "/streamed": large,
        "/announced": (200, {"Content-Length": str(len(large))}, large),
        "/packed": (200, {"Content-Encoding": "gzip"}, gzip.compress(large)),
        "/viewtopic.php?t=1": (200, {"Content-Encoding": "gzip"}, gzip.compress(thread(1).encode())),
    }
    site.pages = pages | {"/": links(*pages)}
    assert "too large: 3" in run_successfully(*command, "--max-page-bytes", 20_000).out
    assert saved(tmp_path) == ["1"]
    assert "(no thread: 1, saved: 4)" in run_successfully(*command).out


def test_endless_links_end(site, command, monkeypatch):
    monkeypatch.setattr("forumsum.collect.crawl.visiting.MAX_BARREN_PAGES", 20)
    site.pages = {
        "/": links("viewtopic.php?t=1", "loop?n", "days?n"),
        "/viewtopic.php?*": lambda path: thread(1, foot=links(f"?t=1&start={len(site.asked)}")),
        "/loop?*": lambda path: redirect(path + "n"),
        "/days?*": lambda path: links(path + "n"),
    }
    result = run_successfully(*command)
    assert "redirected too often: 1, saved: 1, seen before: 1" in result.out
    assert "20 pages in a row had no new posts" in result.err


def test_limits_can_be_raised_and_failures_are_tried_again(site, command, tmp_path):
    add_threads(site, 4)
    site.pages["/viewtopic.php?t=0"] = 500, {}, ""
    site.pages["/viewtopic.php?t=1"] = thread(1, foot=links("?t=1&start=3"))
    site.pages["/viewtopic.php?t=1&start=3"] = thread(1, range(3, 6))
    assert "--max-threads" in run_successfully(*command, "--max-threads", 1).err
    assert saved(tmp_path) == ["1", "1"]
    site.pages["/viewtopic.php?t=0"] = thread(0)
    assert "--max-pages" in run_successfully(*command, "--max-pages", 4).err
    assert saved(tmp_path) == ["0", "1", "1"]


@pytest.mark.slow
def test_broken_addresses_do_not_add_up_to_stop_a_later_run(site, command, tmp_path):
    add_threads(site, 12)
    site.pages |= {f"/viewtopic.php?t={number}": (500, {}, "") for number in range(0, 10, 2)}
    assert "--max-threads" in run_successfully(*command, "--max-threads", 5).err
    assert run_successfully(*command).err == ""
    assert len(saved(tmp_path)) == 7


def test_a_host_that_keeps_failing_is_left(site, command):
    add_threads(site, 7)
    site.pages |= {f"/viewtopic.php?t={number}": (500, {}, "") for number in range(7)}
    assert "5 addresses in a row failed" in run(*command).err
    assert "/viewtopic.php?t=5" not in site.asked


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_crawl_resumes_and_never_listens(site, command, tmp_path, stop):
    add_threads(site, 4)
    reached, released = threading.Event(), threading.Event()
    site.pages["/viewtopic.php?t=2"] = lambda path: (reached.set(), released.wait(60), thread(2))[2]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would its children.
    with subprocess.Popen([sys.executable, "-m", "forumsum", *map(str, command)], stderr=subprocess.PIPE) as process:
        try:
            assert reached.wait(30)
            assert {connection.raddr for connection in psutil.Process(process.pid).net_connections()} == {
                site.server_address
            }
            assert "Another process" in get_error_message(*command)
            process.send_signal(stop)
            assert process.communicate(timeout=30)[1] == b""
        finally:
            process.kill(), released.set()
    del site.asked[:]
    run_successfully(*command)
    assert site.asked == ["/robots.txt", "/viewtopic.php?t=2", "/viewtopic.php?t=3"]
    assert saved(tmp_path) == ["0", "1", "2", "3"]


def test_mistakes_are_refused_before_any_request(site, command, tmp_path):
    assert "go together" in get_error_message(*command, "--max-rank", 5)
    assert "--delay must be" in get_error_message(*command, "--delay", "nan")
    assert "--contact" in get_error_message(*command, "--contact", "a\r\nCookie: b")
    assert "not a crawl's" in get_error_message(*command, "--out", tmp_path)
    assert "No site" in get_error_message(*command, "--blocklist", tmp_path / "sites.txt")
    (tmp_path / "ranks.csv").write_text("6,127.0.0.1")
    assert "No site" in get_error_message(*command, "--ranks", tmp_path / "ranks.csv", "--max-rank", 5)
    (tmp_path / "sites.txt").write_text(f"{site.url}\nmy favourite forum")
    assert "sites.txt, line 2" in get_error_message(*command)
    assert site.asked == []


def test_a_damaged_state_is_named(tmp_path):
    (tmp_path / ".crawl").mkdir()
    (tmp_path / ".crawl" / "frontier.sqlite").write_text("no database " * 100)
    with pytest.raises(UserError, match=r"frontier\.sqlite cannot be used"), open_frontier(tmp_path):
        pass


def test_lists_of_sites(tmp_path):
    def file(text):
        (tmp_path / "list").write_text(text, encoding="utf-8-sig")
        return tmp_path / "list"

    starts = sites.read_addresses(
        file('URL\r\n# mine\n\na.test\n"http://F.B.test:81/x#y",\nab.test # new\nwww.c.test\n')
    )
    assert starts == ["https://a.test/", "http://F.B.test:81/x", "https://ab.test/", "https://www.c.test/"]
    assert sites.without_blocked(starts, file("*.b.test\nhttps://www.A.test/\n")) == starts[2:]
    for ranks in (
        "rank,domain\n1,b.test\n1000,c.test\n1001,a.test",
        'b.test;1\nwww.c.test;"1,000"\na.test;1.001',
        "b.test 1\nc.test;1e3\na.test;1 001",
    ):
        assert sites.only_popular(starts, file(ranks), 1000) == [starts[1], starts[3]]
    with pytest.raises(UserError, match="no line with a rank"):
        sites.only_popular(starts, file("x.test\ny.test"), 5)
    with pytest.raises(UserError, match=r"line 2: a\.test has no rank"):
        sites.only_popular(starts, file("1,b.test\nn/a,a.test"), 5)


def test_traps_are_told_from_threads():
    traps = (
        "/calendar/2031/5 /login/ /index.php?action=login /threads/a.1/reply?quote=2 /forums/a.1/?order=title"
        " /viewtopic.php?p=5 /index.php?topic=1.msg5 /topic/1-a/?do=findComment /index.php?members/a.1/ /a/b/a/b/a/b"
    )
    threads = (
        "/threads/login.12/page-2 /discussion/7/calendar/p2 /t/search/5 /index.php?topic=1.15 /index.php?board=2.0"
        " /showthread.php?t=1&page=2 /index.php?threads/a.1/ /topic/1-print/ /viewtopic.php?t=1&postorder=asc&start=15"
    )
    assert [path for path in f"{traps} {threads}".split() if is_trap(f"http://a.test{path}")] == traps.split()
