"""Synthetic versions of the input files that the guides name."""

import csv
import json
import shutil
from pathlib import Path

import py7zr
from commands import write_chats, write_rows
from invented_threads import thread

# The same lengths and counts as the `chat_splits` fixture, so that runs share their compiled shapes.
CHATS = [{"id": f"c{n}", "dialogue": f"Ana: ask at {n:03}\nBo: ok", "summary": "Ana agrees."} for n in range(31)]
SPLITS = {"train": CHATS[:20], "val": CHATS[20:24], "test": CHATS[24:]}


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, fieldnames=rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_user_files():
    write_text("chat.txt", CHATS[0]["dialogue"])
    write_csv("threads.csv", CHATS[:7])
    write_csv("test.csv", SPLITS["test"])


def write_samsum():
    with py7zr.SevenZipFile("corpus.7z", "w") as archive:
        for split, rows in SPLITS.items():
            archive.writestr(json.dumps(rows), f"{split}.json")


def write_forum():
    """Writes 30 Discourse topics, of which the last five are too short for the filter."""
    for topic_id in range(30):
        turn_count = 3 if topic_id > 24 else 4
        posts = [
            {"id": number, "post_number": number, "post_type": 1, "username": turn["speaker"], "cooked": turn["text"]}
            for number, turn in enumerate(thread(topic_id, turn_count)["turns"], 1)
        ]
        topic = {"id": topic_id, "title": "Help", "post_stream": {"posts": posts}}
        write_text(f"forum/{topic_id}.json", json.dumps(topic))
    write_text("words.txt", "blast\n")


def write_corpus():
    for path in ("corpus/threads.jsonl", "threads.jsonl"):
        write_rows(path, (thread(number, turns=2, words=3) for number in range(40)))


def write_forumsum():
    for split, numbers in {"train": range(20), "validation": range(20, 24), "test": range(24, 31)}.items():
        write_chats(f"dataset/{split}.jsonl", numbers)


def write_convosumm():
    email = 'Name: "Ana"   Email: "ana@example.org"   Subject: "Help"   ask at {id}\n'
    for split, rows in SPLITS.items():
        write_text(f"convosumm/{split}.source", "".join(email.format_map(row) for row in rows))
        write_text(f"convosumm/{split}.target", "Ana agrees.\n" * len(rows))


def write_bc3():
    mail = '<DOC><From>Ana</From><Text><Sent id="1.1">ask at {0:03}</Sent></Text></DOC>'
    annotation = '<annotation><summary><sent link="1.1">Ana agrees.</sent></summary></annotation>'
    for name, body in {"corpus": mail, "annotation": annotation}.items():
        threads = [f"<thread><listno>{number}</listno>{body.format(number)}</thread>" for number in range(8)]
        write_text(f"bc3/{name}.xml", f"<root>{''.join(threads)}</root>")
    shutil.make_archive("bc3.1.0", "zip", "bc3")


def write_ubuntu_and_nyc():
    posts = "<InitPost><UserID>Ana</UserID>ask at {}</InitPost><Post><UserID>Bo</UserID>ok</Post>"
    for number in range(100, 116):
        site = "ubuntu" if number % 2 else "nyc"
        write_text(f"sites/{site}/{number}.xml", f"<Thread>{posts.format(number)}</Thread>")
        write_text(f"sites/{site}/{number}.txt", "Ana agrees.")
    shutil.make_archive("ubuntu_nyc", "zip", "sites")
