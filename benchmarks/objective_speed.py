"""Pretraining examples a second on one core, read from a token store as training reads them, and the memory it takes.

    python benchmarks/objective_speed.py FORUM facebook/bart-base

FORUM is a file or folder of conversations. Only those that fill the input are kept. Copies of their shards make a
store of 40 shards and one of 400, so that both have more than are open at once. Each is read in a process of its own.
"""

import argparse
import dataclasses
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from etils import epath

from forumsum.conversations.transcript import format_transcript
from forumsum.data.objective import Objective
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.store_format import write_manifest
from forumsum.pipeline.token_store import open_store
from forumsum.tokenization.preprocessor import Text
from forumsum.training.config import Job, Validation
from forumsum.training.datasets import StoreLocations, prepare_training_data
from forumsum.training.initial_model import load_model_or_vocabulary

BATCH_SIZE, INPUT_LENGTH = 1024, 512
OBJECTIVES = {
    "gap sentences, Ind-Orig": Objective("gap-sentences"),
    "gap sentences, Seq-Uniq": Objective("gap-sentences", "seq", "uniq"),
    "turns": Objective("turns"),
}


def write_store(forum: str, model_name: str, folder: Path) -> None:
    model, data = load_model_or_vocabulary(model_name).model, Dataset(forum)
    threads = list(data.sources[0].read(data.select_split(None, "train")))
    encoded = model.tokenizer.encode([format_transcript(thread.turns) for thread in threads])
    with (path := folder / "long.jsonl").open("w") as file:
        for thread, ids in zip(threads, encoded, strict=True):
            if len(ids) >= INPUT_LENGTH:
                print(json.dumps({"turns": [{"speaker": t.speaker, "text": t.text} for t in thread.turns]}), file=file)
    started = time.process_time()
    Dataset(str(path)).write_store(epath.Path(folder / "store"), model, Text(), Text(), "plain")
    (part,) = open_store(folder / "store")[0].parts
    rate = part.tokens / (time.process_time() - started)
    print(
        f"{part.count:,} threads of {part.tokens / part.count:,.0f} tokens, stored at {rate:,.0f} tokens a CPU second"
    )


def repeated(store: Path, copies: int) -> str:
    """A store in which each shard stands `copies` times. Each copy is opened and read as a shard of its own."""
    contents, folder = open_store(store)[0], store.with_name(f"store-{copies}")
    folder.mkdir()
    (part,) = contents.parts
    names = {f"{copy}-{shard}": shard for copy in range(copies) for shard in part.shards}
    for name, shard in names.items():
        for suffix in (".array_record", ".npy"):
            os.link(store / f"{shard}{suffix}", folder / f"{name}{suffix}")
    part = dataclasses.replace(part, count=part.count * copies, shards=tuple(names), sizes=part.sizes * copies)
    write_manifest(epath.Path(folder), dataclasses.replace(contents, parts=(part,)))
    return str(folder)


def measure(store: str, model_name: str, objective: Objective, steps: int) -> str:
    """The steps are spread over an epoch, so that they meet every shard."""
    saved, process = load_model_or_vocabulary(model_name), psutil.Process()
    before = peak = process.memory_info().rss
    job = Job("", store, objective=objective, validation=Validation("none"))
    sampler = prepare_training_data(job, saved, StoreLocations(epath.Path(store), epath.Path(store))).sampler
    started, lengths = time.process_time(), []
    for step in np.linspace(0, sampler.epoch_size // BATCH_SIZE - 1, steps, dtype=int).tolist():
        examples = sampler.read(sampler.get_step_indices(step, BATCH_SIZE))
        lengths.append(np.mean([(len(each.inputs), len(each.targets)) for each in examples], axis=0))
        peak = max(peak, process.memory_info().rss)
    rate, (inputs, targets) = steps * BATCH_SIZE / (time.process_time() - started), np.mean(lengths, axis=0)
    return (
        f"{sampler.epoch_size:,} rows: {rate:,.0f} examples a CPU second, of {inputs:.0f} + {targets:.0f} tokens; "
        f"{peak / 2**20:.0f} MiB at most, {(peak - before) / 2**20:.0f} of them for the data"
    )


def main(forum: str, model_name: str, steps: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_store(forum, model_name, Path(scratch))
        small, large = (repeated(Path(scratch) / "store", copies) for copies in (40, 400))
        for number, (name, objective) in enumerate(OBJECTIVES.items()):
            for store in [small] if number else [small, large]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    print(f"{name}, {pool.submit(measure, store, model_name, objective, steps).result()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("forum")
    parser.add_argument("model_name")
    parser.add_argument("--steps", type=int, default=14)
    main(**vars(parser.parse_args()))
