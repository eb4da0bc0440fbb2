"""Times the commands and the Python calls on 100 rows and on ten times a SAMSum split.

    python benchmarks/commands.py train.json

The file is SAMSum's. Copies of its dialogues differ by a line. The model has one small layer a side and bart-base's
vocabulary, so that all which is not the network shows. Each command has run once on the small input before it is timed.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import forumsum
from forumsum.checkpoints.loading import load_model
from forumsum.models.weights import initialize_weights
from forumsum.tokenization.huggingface import write_huggingface_model

SMALL, TRAIN, TEST = 100, 147_320, 8_190
# Random weights never stop by themselves, so the summaries are kept short.
SHORT = "--gin.Decoding.max_length=4"
COMMANDS = {
    "show {data} --model model": TRAIN,
    "stats {data}": TRAIN,
    "score --predictions {data} --references {data}": TEST,
    "cache {data} --model model --out {out}": TRAIN,
    "vocab {data} --size 1103 --out {out}.model": TRAIN,
    "prepare forumsum --from {data} --tfds_data_dir {out}": TRAIN,
    "train --model model --data {data} --validation none --out {out} --gin.TRAIN_STEPS=2 --gin.BATCH_SIZE=8": TRAIN,
    f"eval --model model --data {{data}} --out e{{size}} {SHORT}": TEST,
    "report e{size} --out {out}": TEST,
    "summarize --model model {data} --max-length 4": TEST,
    "summarize --model model thread{size}.txt --max-length 4": TEST,
    "study --model model --gin_file=study{size}.gin --out {out} --dry-run": TRAIN,
    "collect corpus {data} --exclude other.jsonl --out {out}": TEST,
    "annotate init {out}; annotate add {out} {data}": TRAIN,
    "compare init {out}; compare add {out} --data {data} --baseline {data} --candidate e{size}/predictions.jsonl": TEST,
}
WITHOUT_DATA = ("doctor", "tasks", "export model {out}")


def write_inputs(source: Path) -> dict[int, list[dict[str, str]]]:
    chats = [row for row in json.loads(source.read_bytes()) if row["dialogue"]]
    rows = [chats[n % len(chats)] for n in range(TRAIN)]
    rows = [row | {"id": str(n), "dialogue": f"{row['dialogue']}\nAnn: {n}"} for n, row in enumerate(rows)]
    for size in (SMALL, TRAIN, TEST):
        Path(f"{size}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:size]))
        Path(f"thread{size}.txt").write_text("\n".join(row["dialogue"].splitlines()[0] for row in rows[:size]))
        Path(f"splits{size}").mkdir()
        for split, count in {"train": size, "test": SMALL}.items():
            Path(f"splits{size}/{split}.jsonl").symlink_to(f"../{count}.jsonl")
        Path(f"study{size}.gin").write_text(f"MIXTURE_OR_TASK_NAME = 'splits{size}'\nStudy.sizes = [0, 10, 100]")
    Path("other.jsonl").write_text(json.dumps(rows[-1]))
    bart = load_model("facebook/bart-base").model
    sizes = {"hidden_size": 32, "ffn_size": 64, "heads": 1, "head_size": 32, "encoder_layers": 1, "decoder_layers": 1}
    config = dataclasses.replace(bart.config, **sizes)
    Path("model").mkdir()
    write_huggingface_model(
        dataclasses.replace(bart, config=config, load_weights=lambda: initialize_weights(config, 0)), Path("model"), {}
    )
    return {size: rows[:size] for size in (SMALL, TEST)}


def seconds(action: Callable[..., object], *arguments: object) -> str:
    started = time.perf_counter()
    action(*arguments)
    return f"{time.perf_counter() - started:.2f} s"


def command(template: str, size: int) -> None:
    for line in template.format(data=f"{size}.jsonl", size=size, out=f"out{time.monotonic_ns()}").split(";"):
        done = subprocess.run([sys.executable, "-m", "forumsum", *line.split()], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)


def main(source: Path) -> None:
    rows = write_inputs(source)
    print(f"| work | {SMALL} rows | rows of the large input | on those |\n|---|---|---|---|")
    for template, large in COMMANDS.items():
        command(template, SMALL)
        small = seconds(command, template, SMALL)
        name = " ".join(template.split()[:4])
        print(f"| `{name}` | {small} | {large:,} | {seconds(command, template, large)} |", flush=True)
    for template in WITHOUT_DATA:
        print(f"| `{template}` | {seconds(command, template, SMALL)} | | |", flush=True)
    summarizer = forumsum.Summarizer.load("model", max_length=4)
    calls = {
        "forumsum.rouge": lambda some: forumsum.rouge(*zip(*((row["summary"],) * 2 for row in some), strict=True)),
        "Summarizer.summarize": summarizer.summarize,
    }
    for name, call in calls.items():
        call(rows[SMALL])
        print(f"| `{name}` | {seconds(call, rows[SMALL])} | {TEST:,} | {seconds(call, rows[TEST])} |", flush=True)


if __name__ == "__main__":
    path = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(path)
