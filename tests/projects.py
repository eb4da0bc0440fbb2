"""Makes projects of `annotate` and `compare`, and works on them as their users do."""

import contextlib
import csv
import html
import json
import re
import subprocess
import sys

from commands import run_successfully, write_rows

from forumsum.annotate.project import open_project
from forumsum.annotate.server import create_app


def write_threads(path, numbers, text="The pump hums."):
    rows = [
        {
            "id": f"t{n}",
            "turns": [{"speaker": "Marisol", "text": f"Case {n}. {text}"}, {"speaker": "bo_7", "text": "Oil"}],
        }
        for n in numbers
    ]
    return write_rows(path, rows)


def writing_project(folder, count=4, *flags, **threads):
    run_successfully("annotate", "init", folder / "work")
    run_successfully(
        "annotate", "add", folder / "work", write_threads(folder / "a.jsonl", range(count), **threads), *flags
    )
    return folder / "work"


def add_domain(folder, count, *flags):
    """The baseline writes "Elm N." and the candidate "Oak N."."""
    if not (folder / "duel").exists():
        run_successfully("compare", "init", folder / "duel")
    words = ["--data", write_threads(folder / "threads.jsonl", range(count))]
    for system, tree in {"baseline": "Elm", "candidate": "Oak"}.items():
        rows = [{"id": f"t{n}", "summary": f"{tree} {n}."} for n in range(count)]
        words += [f"--{system}", write_rows(folder / f"{system}.jsonl", rows)]
    run_successfully("compare", "add", folder / "duel", *words, *flags)
    return folder / "duel"


def status(project, *flags):
    return [
        json.loads(line) for line in run_successfully("annotate", "status", project, "--json", *flags).out.splitlines()
    ]


def report(project):
    return json.loads(run_successfully("compare", "report", project, "--json").out)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows, **style):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **style)
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_sheet(kind, project, out, *flags):
    run_successfully(kind, "sheet", project, "--out", out, *flags)
    return read_csv(out)


class Worker:
    """Uses the page without a browser."""

    def __init__(self, project, name, kind="annotate", token="team_token"):
        self.client = create_app(project, kind).test_client()
        with open_project(project, kind) as opened:
            assert self.post("/join", name=name, token=opened.row("SELECT * FROM project")[token]).status_code == 200

    def hidden_fields(self, address):
        found = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', self.client.get(address).text)
        return {name: html.unescape(value) for name, value in found}

    def post(self, address, **form):
        """From a page that has just been opened, unless `form` has an older one's hidden fields."""
        return self.client.post(
            address, data=self.hidden_fields(address) | form, headers={"Origin": "http://localhost"}
        )

    def next(self, start="/"):
        return self.client.get(start).location

    def answer_all(self, answer, start="/", **form):
        addresses = []
        while address := self.next(start):
            assert self.post(address, answer=answer, **form).status_code == 200
            addresses.append(address)
        return addresses


def finish(project, score):
    Worker(project, "Wilhelmina").answer_all("Marisol oils the pump.")
    Worker(project, "Leopold", token="lead_token").answer_all(score, "/score")


@contextlib.contextmanager
def served(kind, project, *flags):
    """The real server's process, and the links that it printed."""
    command = [sys.executable, "-m", "forumsum", kind, "serve", project, "--port=0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, [server.stdout.readline().split()[1] for _ in range(2 if kind == "annotate" else 1)]
        finally:
            server.kill()


def press_enter(page):
    with page.expect_navigation():
        page.keyboard.press("Enter")


def sign_in(browser, link, name):
    page = browser.new_page()
    page.goto(link)
    page.keyboard.type(name)
    press_enter(page)
    return page
