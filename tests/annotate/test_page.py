import concurrent.futures
from urllib.parse import urlsplit

import pytest
from commands import run_successfully
from projects import (
    Worker,
    add_domain,
    press_enter,
    read_csv,
    read_sheet,
    report,
    served,
    sign_in,
    status,
    write_csv,
    write_threads,
    writing_project,
)

from forumsum.annotate.project import open_project
from forumsum.annotate.server import create_app

MARKUP = "<img src=x onerror=\"document.title='ran'\"> &lt; {{ 7*7 }} ${key} 🙂\n</p></textarea>=1"


def test_nothing_is_shown_or_saved_without_the_token(tmp_path):
    project = writing_project(tmp_path)
    ana = Worker(project, "Ana")
    address = ana.next()
    assert ana.client.get("/score").status_code == ana.post("/score/1", answer=5).status_code == 403
    ana.client = create_app(project, "annotate").test_client()
    assert [ana.post("/join", name="Ana", token=token).status_code for token in ("", "wröng")] == [403, 403]
    assert ana.client.get(address).location == "/join"
    assert ana.post(address, answer="Hi.").status_code == 401
    assert status(project)[0]["written"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
        {},
        {"Origin": "http://localhost", "Sec-Fetch-Site": "same-site"},
        {"Origin": "http://elsewhere.example", "Host": "elsewhere.example"},
    ],
)
def test_other_sites_requests_are_refused(tmp_path, headers):
    project = writing_project(tmp_path)
    ana = Worker(project, "Ana")
    assert ana.client.post(ana.next(), data={"answer": "Hi."}, headers=headers).status_code == 403
    assert status(project)[0]["written"] == 0


@pytest.mark.slow
def test_people_at_once_get_different_threads_and_lose_nothing(tmp_path):
    project = writing_project(tmp_path, 24)
    workers = [Worker(project, name) for name in "abcd"]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        done = [address for own in pool.map(lambda worker: worker.answer_all("Done."), workers) for address in own]
    assert len(done) == len(set(done)) == status(project)[0]["written"] == 24


def test_an_abandoned_thread_goes_to_another_and_both_answers_are_kept(tmp_path):
    project = writing_project(tmp_path, 1)
    ana, bo = Worker(project, "Ana"), Worker(project, "Bo")
    address = ana.next()
    assert (ana.next(), bo.next()) == (address, None)
    with open_project(project, "annotate") as opened:
        opened.rows("UPDATE claims SET until = until - 31 * 60")
    assert bo.answer_all("On time.") == [address]
    ana.post(address, answer="Late.")
    run_successfully("annotate", "sheet", project, "--out", tmp_path / "sheet.csv")
    assert [row["summary"] for row in read_csv(tmp_path / "sheet.csv")] == ["On time.", "Late."]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["/", "/score"])
def test_nobody_replaces_an_answer_that_they_have_not_seen(tmp_path, start):
    project = writing_project(tmp_path, 1)
    if start == "/score":
        Worker(project, "Ana").answer_all("Done.")
    one, other = (Worker(project, "Alex", token="lead_token") for _ in range(2))
    address = one.next(start)
    opened = other.hidden_fields(address)
    one.post(address, answer=5)
    saved = one.client.get(address).text
    assert other.post(address, answer=1, **opened).status_code == 409
    assert one.post(address, answer=5, **opened).status_code == 200  # Sent again, as after a lost reply.
    assert one.client.get(address).text == saved
    assert other.post(address, answer=1).status_code == 200
    assert one.client.get(address).text != saved


@pytest.mark.slow
@pytest.mark.parametrize("change", ["corrected", "skipped", "rejected"])
def test_score_that_would_count_in_no_mean_is_refused(tmp_path, change):
    project = writing_project(tmp_path, 1)
    writer = Worker(project, "Ana")
    lead = Worker(project, "Lee", token="lead_token")
    (task_address,) = writer.answer_all("First.")
    (score_address,) = lead.answer_all(2, "/score")
    fields = lead.hidden_fields(score_address)
    if change == "rejected":
        (row,) = read_sheet("annotate", project, tmp_path / "sheet.csv")
        run_successfully("annotate", "import", project, write_csv(tmp_path / "sheet.csv", [row | {"reject": "x"}]))
    else:
        writer.post(task_address, **({"skip": ""} if change == "skipped" else {"answer": "Second."}))
    assert lead.post(score_address, answer=5, **fields).status_code == 409
    page = lead.client.get(score_address, follow_redirects=True).text
    assert ("Second." if change == "corrected" else "Nothing to score") in page
    assert "0 scored" in page


def test_a_tab_does_not_rate_under_the_name_that_another_tab_signed_in_with(tmp_path):
    project = add_domain(tmp_path, 1)
    tab = Worker(project, "Ana", "compare")
    opened = tab.hidden_fields(address := tab.next())
    tab.client = Worker(project, "Bo", "compare").client
    assert tab.post(address, answer=7, **opened).status_code == 409
    assert report(project)["threads"]["ratings"] == 0


@pytest.mark.slow
def test_writing_from_the_keyboard_through_a_kill(tmp_path, browser):
    project = writing_project(tmp_path, 1, text=MARKUP)
    run_successfully("annotate", "add", project, write_threads(tmp_path / "b.jsonl", [1]))
    with served("annotate", project) as (server, (link, _)):
        assert urlsplit(link).hostname == "127.0.0.1"
        page = sign_in(browser, link, "Ana")
        assert page.inner_text("article p").endswith(MARKUP)
        assert page.locator("img").count() == 0
        page.keyboard.type("mar")
        page.keyboard.press("Tab")
        page.keyboard.type(" asks a user")
        page.keyboard.press("Enter")
        assert "Enter again" in page.wait_for_selector("#error:not(:empty)").inner_text()
        assert "Who is “a user”?" in page.inner_text("#hints")
        press_enter(page)
        page.keyboard.insert_text("A draft.")
        server.kill()
        server.wait()
        page.keyboard.press("Enter")
        assert "does not answer" in page.wait_for_selector("#error:not(:empty)").inner_text()
    with served("annotate", project, f"--port={urlsplit(link).port}") as (_, links):
        assert links[0] == link
        page.reload()
        assert page.input_value("#summary") == "A draft."
        press_enter(page)
        assert "Nothing left" in page.inner_text("main")
        for _ in range(2):
            with page.expect_navigation():
                page.keyboard.press("Alt+ArrowUp")
        assert page.input_value("#summary") == "Marisol asks a user"
        assert page.is_hidden("#saved")
        page.keyboard.type(" twice")
        page.reload()
        assert page.inner_text("#saved") == "Saved so far: Marisol asks a user"


def test_new_tokens_sign_everyone_out(tmp_path, monkeypatch):
    project = writing_project(tmp_path)
    ana = Worker(project, "Ana")
    monkeypatch.setattr("forumsum.annotate.server.serve", lambda *arguments: None)
    run_successfully("annotate", "serve", project, "--new-tokens")
    assert ana.client.get("/").status_code == 503  # From a server that was left running.
    ana.client.application = create_app(project, "annotate")
    assert ana.next() == "/join"
    assert Worker(project, "Bo").next().startswith("/task/")
