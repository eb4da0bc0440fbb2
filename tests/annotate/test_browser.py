"""The annotation pages as an annotator uses them, in Chromium and in Firefox."""

import contextlib
import threading

import pytest
from commands import run_successfully, write_rows
from projects import Worker, add_domain, status, writing_project
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import alert_is_present
from selenium.webdriver.support.wait import WebDriverWait
from werkzeug.serving import make_server

from forumsum.annotate.project import open_project
from forumsum.annotate.server import create_app

pytestmark = pytest.mark.slow

LONG_SUMMARY = "Marisol describes the humming pump at length. " * 20  # 140 words.
LONG_THREAD = "The pump hums all night.\n" * 80
SAVE_BUTTON = ".actions button:first-child"


class Browser:
    """A user's actions in the current tab."""

    def __init__(self, driver, cleanup):
        self.driver = driver
        self.cleanup = cleanup

    def open_link(self, project, kind="annotate", token="team_token"):
        server = make_server("127.0.0.1", 0, create_app(project, kind), threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.cleanup.callback(server.shutdown)
        self.origin = f"http://127.0.0.1:{server.port}"
        with open_project(project, kind) as opened:
            return self.open_tab(f"/join#{opened.row('SELECT * FROM project')[token]}")

    def sign_in(self, *arguments, **keywords):
        tab = self.open_link(*arguments, **keywords)
        self.type_keys("Ana")
        self.submit_form()
        return tab

    def open_tab(self, path="/"):
        self.driver.switch_to.new_window("tab")
        self.driver.get(self.origin + path)
        return self.driver.current_window_handle

    def select_tab(self, tab):
        self.driver.switch_to.window(tab)

    def close_tabs(self, tabs, remaining_tab):
        for tab in tabs:
            self.select_tab(tab)
            self.driver.close()
        self.select_tab(remaining_tab)

    def set_viewport(self, width, height):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def wait_until(self, condition):
        return WebDriverWait(self.driver, timeout=20, poll_frequency=0.05).until(condition)

    @contextlib.contextmanager
    def expect_new_document(self):
        self.evaluate("window.isOldDocument = true")
        yield
        self.wait_until(lambda _: self.evaluate("!window.isOldDocument && document.readyState === 'complete'"))

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def list_texts(self, selector):
        return [element.text for element in self.driver.find_elements(By.CSS_SELECTOR, selector)]

    def get_value(self, selector):
        return self.evaluate("document.querySelector(arguments[0])?.value", selector)

    def wait_for_error(self):
        return self.wait_until(lambda _: self.find_element("#error").text)

    def type_keys(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def press_with_shift(self, key):
        ActionChains(self.driver).key_down(Keys.SHIFT).send_keys(key).key_up(Keys.SHIFT).perform()

    def replace_summary(self, text):
        self.evaluate("(arguments[0].focus(), arguments[0].select())", self.find_element("#summary"))
        self.type_keys(Keys.BACKSPACE, text)

    def submit_form(self):
        with self.expect_new_document():
            self.type_keys(Keys.ENTER)

    def follow_link(self, selector):
        with self.expect_new_document():
            self.find_element(selector).click()

    def click_for_dialog(self, selector):
        self.find_element(selector).click()
        return self.wait_until(alert_is_present())

    def reload_page(self):
        with self.expect_new_document():
            self.driver.refresh()

    def go_back(self):
        with self.expect_new_document():
            self.driver.back()


@pytest.fixture
def user(driver):
    initial_tab = driver.current_window_handle
    with contextlib.ExitStack() as cleanup:
        browser = Browser(driver, cleanup)
        yield browser
        browser.close_tabs(set(driver.window_handles) - {initial_tab}, initial_tab)


def list_answers(project, kind="annotate"):
    with open_project(project, kind) as opened:
        return [row["value"] for row in opened.rows("SELECT value FROM standing ORDER BY id")]


def test_saving_in_one_tab_keeps_the_draft_of_another(tmp_path, user):
    project = writing_project(tmp_path, 2)
    first_tab = user.sign_in(project)
    second_tab = user.open_tab()
    user.type_keys("Second tab.")
    user.select_tab(first_tab)
    user.replace_summary("First tab.")
    user.submit_form()
    user.select_tab(second_tab)
    user.type_keys(Keys.ENTER)
    assert "Not saved" in user.wait_for_error()
    user.reload_page()
    assert user.get_value("#summary") == "Second tab."
    assert user.list_texts("#saved") == ["Saved so far: First tab."]
    user.submit_form()
    assert list_answers(project) == ["Second tab."]
    assert user.list_texts("#drafts a") == []


def test_drafts_of_closed_tabs_are_all_recoverable(tmp_path, user):
    first_tab = user.sign_in(writing_project(tmp_path, 1))
    second_tab = user.open_tab()
    user.type_keys("Older.")
    user.select_tab(first_tab)
    user.replace_summary("Newer.")
    user.close_tabs([first_tab, second_tab], user.open_tab())
    assert user.get_value("#summary") == "Newer."
    user.follow_link("#drafts a")
    assert (user.get_value("#summary"), user.list_texts("#drafts a")) == ("Older.", ["Newer."])
    user.click_for_dialog("#drafts button").accept()
    user.reload_page()
    assert (user.get_value("#summary"), user.list_texts("#drafts a")) == ("Older.", [])


def test_draft_is_reachable_after_its_reservation_ends(tmp_path, user):
    project = writing_project(tmp_path, 1)
    first_tab = user.sign_in(project)
    user.type_keys("Late.")
    with open_project(project, "annotate") as opened:
        opened.rows("UPDATE claims SET until = 0")
    Worker(project, "Bo").answer_all("On time.")
    user.close_tabs([first_tab], user.open_tab())
    assert user.list_texts("h1") == ["Done"]
    user.follow_link("#drafts a")
    user.submit_form()
    assert list_answers(project) == ["On time.", "Late."]


def test_draft_stored_by_version_0_3_is_restored(tmp_path, user):
    user.sign_in(writing_project(tmp_path, 1))
    user.evaluate("localStorage.setItem(`ana ${location.pathname}`, 'Typed before the upgrade.')")
    user.reload_page()
    assert user.get_value("#summary") == "Typed before the upgrade."


def test_back_shows_the_saved_summary_and_allows_a_correction(tmp_path, user):
    project = writing_project(tmp_path, 2)
    user.sign_in(project)
    user.type_keys("First.")
    user.submit_form()
    user.type_keys("Unsaved.")
    user.go_back()
    assert user.get_value("#summary") == "First."
    user.replace_summary("Second.")
    user.submit_form()
    assert list_answers(project) == ["Second."]
    assert user.get_value("#summary") == "Unsaved."


def test_tab_completes_a_multi_word_name_and_typing_never_saves(tmp_path, user):
    project = tmp_path / "work"
    turns = [{"speaker": name, "text": "The pump hums."} for name in ("Jan", "Mary Lou", "Mary Jane")]
    run_successfully("annotate", "init", project)
    run_successfully("annotate", "add", project, write_rows(tmp_path / "a.jsonl", [{"id": "t", "turns": turns}]))
    user.sign_in(project)
    user.type_keys("mary Ja", Keys.TAB, " asks Xy", Keys.TAB, " to go")  # The second Tab has no name to complete.
    user.press_with_shift(Keys.ENTER)
    user.type_keys("on.")
    assert user.get_value("#summary") == "Mary Jane asks Xy to go\non."
    assert list_answers(project) == []
    user.type_keys(Keys.TAB)
    assert user.driver.switch_to.active_element == user.find_element(SAVE_BUTTON)
    user.submit_form()
    assert list_answers(project) == ["Mary Jane asks Xy to go on."]


def test_score_and_remark_survive_reload_and_back(tmp_path, user):
    project = writing_project(tmp_path, 1)
    Worker(project, "Bo").answer_all("Marisol asks.")
    user.sign_in(project, token="lead_token")
    user.type_keys("3", Keys.TAB, "Too bare")
    user.press_with_shift(Keys.ENTER)
    user.reload_page()
    assert (user.get_value(":checked"), user.get_value("[name=remark]")) == ("3", "Too bare")
    user.follow_link("nav a[href='/']")
    user.go_back()
    assert (user.get_value(":checked"), user.get_value("[name=remark]")) == ("3", "Too bare")
    assert status(project)[0]["scored"] == 0
    user.submit_form()
    (batch,) = status(project)
    assert (batch["score"], batch["remarks"]) == (3, ["Too bare"])


def test_rating_survives_reload_and_back(tmp_path, user):
    project = add_domain(tmp_path, 2)
    user.sign_in(project, "compare")
    user.type_keys("2")
    user.submit_form()
    user.type_keys("6")
    user.reload_page()
    assert user.get_value(":checked") == "6"
    user.follow_link("#previous")
    assert user.get_value(":checked") == "2"
    user.go_back()
    assert user.get_value(":checked") == "6"
    user.submit_form()
    assert list_answers(project, "compare") == ["2", "6"]


def test_join_page_keeps_token_and_name_on_reload(tmp_path, user):
    user.open_link(writing_project(tmp_path, 1))
    user.type_keys("Ana")
    user.reload_page()
    assert (user.evaluate("location.hash"), user.get_value("#name")) == ("", "Ana")
    user.submit_form()
    assert user.list_texts("h1") == ["Summarize"]


def test_skip_asks_before_discarding_typed_or_saved_text(tmp_path, user):
    project = writing_project(tmp_path, 2)
    user.sign_in(project)
    user.type_keys("Marisol asks.")
    user.click_for_dialog("[name=skip]").dismiss()
    user.follow_link(SAVE_BUTTON)
    user.follow_link("[name=skip]")  # Nothing is typed here, so nothing is asked.
    assert list_answers(project) == ["Marisol asks.", ""]
    user.follow_link("#previous")
    user.follow_link("#previous")
    user.replace_summary("")
    with user.expect_new_document():
        user.click_for_dialog("[name=skip]").accept()
    assert list_answers(project) == ["", ""]


@pytest.mark.parametrize("method", ["digit", "click"])
def test_arrow_keys_scroll_after_choosing_a_score(tmp_path, user, method):
    project = writing_project(tmp_path, 1, text=LONG_THREAD)
    Worker(project, "Bo").answer_all("Marisol asks.")
    user.sign_in(project, token="lead_token")
    if method == "digit":
        user.type_keys("3")
    else:
        user.find_element(".scale label:nth-child(3)").click()
    scroll_position = user.evaluate("scrollY")
    user.type_keys(Keys.DOWN, Keys.RIGHT)
    assert user.get_value(":checked") == "3"
    assert user.evaluate("scrollY") > scroll_position
    user.type_keys(Keys.TAB)
    user.press_with_shift(Keys.TAB)
    user.type_keys(Keys.RIGHT)  # A radio group that is entered with Tab keeps its standard keys.
    assert user.get_value(":checked") == "4"


@pytest.mark.parametrize("kind", ["annotate", "compare"])
def test_long_summary_leaves_scale_and_save_in_view(tmp_path, user, kind):
    if kind == "annotate":
        project = writing_project(tmp_path, 1, text=LONG_THREAD)
        Worker(project, "Bo").answer_all(LONG_SUMMARY)
    else:
        project = add_domain(tmp_path, 1)
        with open_project(project, kind) as opened:
            opened.rows("UPDATE items SET a = ?1, b = ?1", LONG_SUMMARY)
    user.sign_in(project, kind, token="lead_token")
    for width, height in ((1024, 520), (390, 700)):
        user.set_viewport(width, height)
        for selector in (".scale", SAVE_BUTTON):
            box = user.evaluate("arguments[0].getBoundingClientRect().toJSON()", user.find_element(selector))
            assert 0 <= box["top"] < box["bottom"] <= height, (width, selector)
    user.find_element(".actions a").click()
    summary_top = user.evaluate("arguments[0].getBoundingClientRect().top", user.find_element(".summaries p"))
    assert 0 <= summary_top < height / 2


def test_score_of_a_corrected_summary_is_refused_and_the_remark_is_kept(tmp_path, user):
    project = writing_project(tmp_path, 1)
    writer = Worker(project, "Bo")
    (address,) = writer.answer_all("Marisol asks.")
    user.sign_in(project, token="lead_token")
    user.type_keys("2", Keys.TAB, "Too bare")
    writer.post(address, answer="Marisol oils the pump.")
    user.type_keys(Keys.ENTER)
    assert "Not saved" in user.wait_for_error()
    user.reload_page()
    assert user.list_texts(".summaries p") == ["Marisol oils the pump."]
    assert (user.get_value(":checked"), user.get_value("[name=remark]")) == (None, "Too bare")
    user.type_keys("5")
    user.submit_form()
    assert status(project)[0]["score"] == 5
