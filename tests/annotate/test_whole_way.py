import json
from pathlib import Path

import pytest
from commands import QUICK, read_rows, run_successfully, write_rows
from projects import press_enter, report, served, sign_in
from seqio_sandbox import sandbox  # noqa: F401

TOPICS = "kettle ladder violin parrot tractor quilt canoe printer cactus anvil darn".split()  # noqa: SIM905


def write_forum(folder):
    folder.mkdir()
    for id, topic in enumerate(TOPICS, 16):  # These ids fall into all three splits.
        texts = [f"My {topic} squeaks", f"Oil the {topic}", f"Which {topic} oil", f"Any {topic} oil"]
        posts = [
            {"id": 10 * id + n, "post_number": n + 1, "username": ("Ana", "Bo")[n % 2], "cooked": f"<p>{text}</p>"}
            for n, text in enumerate(texts)
        ]
        (folder / f"{id}.json").write_text(json.dumps({"id": id, "title": topic, "post_stream": {"posts": posts}}))


@pytest.mark.slow
def test_from_a_forum_to_a_rated_model(browser, tiny_bart):
    write_forum(Path("forum"))
    Path("words.txt").write_text("darn\n")
    run_successfully("collect", "import", "forum", "--site", "forum.example", "--out", "threads.jsonl")
    run_successfully("collect", "filter", "threads.jsonl", "--word-list", "words.txt", "--out", "kept.jsonl")

    run_successfully("annotate", "init", "work")
    run_successfully("annotate", "add", "work", "kept.jsonl", "--sample=2")
    with served("annotate", "work") as (_, (writers, lead)):
        page = sign_in(browser, writers, "Wilhelmina")
        for _ in TOPICS[:-1]:
            page.keyboard.insert_text(f"Ana oils the {page.inner_text('article p').split()[0]}.")
            press_enter(page)
        page = sign_in(browser, lead, "Leopold")
        for score in "45":
            page.keyboard.press(score)
            press_enter(page)
    run_successfully("annotate", "release", "work", "--out", "dataset")
    rows = [row for file in Path("dataset").glob("*.jsonl") for row in read_rows(file)]
    summaries = {row["turns"][0]["text"].split()[0]: row["summary"] for row in rows}
    assert summaries == {topic: f"Ana oils the {topic}." for topic in TOPICS[:-1]}

    assert "8 train, 1 validation, 1 test" in run_successfully("prepare", "forumsum", "--from", "dataset").out
    run_successfully("train", "--model", tiny_bart, "--data", "forumsum", "--out", "run", *QUICK, "--gin.TRAIN_STEPS=2")
    run_successfully("eval", "--model", "run", "--data", "forumsum", "--out", "scored")

    (example,) = read_rows("dataset/test.jsonl")
    written = write_rows("written.jsonl", [{"id": example["id"], "summary": example["summary"]}])
    run_successfully("compare", "init", "duel")
    run_successfully(
        "compare", "add", "duel", "--data=forumsum", "--baseline", written, "--candidate=scored/predictions.jsonl"
    )
    with served("compare", "duel") as (_, (link,)):
        for name in ("Cy", "Di", "Ed"):
            page = sign_in(browser, link, name)
            page.keyboard.press("1" if page.inner_text(".summaries p") == example["summary"] else "7")
            press_enter(page)
    column = report("duel")["forumsum"]
    assert (column["fully_rated"], column["score"]) == (1, -3)
