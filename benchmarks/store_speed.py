"""Times reading a file into a token store, beside the bare batch tokenizer on the same texts.

python benchmarks/store_speed.py samsum/train.json facebook/bart-base
"""

import argparse
import itertools
import statistics
import tempfile
import time

import tokenizers
from etils import epath

from forumsum.checkpoints.loading import load_model
from forumsum.conversations.transcript import format_transcript
from forumsum.pipeline.dataset import Dataset
from forumsum.tokenization.preprocessor import Text


def compare(path: str, model_name: str, repeats: int) -> None:
    model = load_model(model_name).model
    bare = tokenizers.Tokenizer.from_str(model.tokenizer.serialized)
    conversations = list(Dataset(path).sources[0].read(""))
    texts = list(itertools.chain.from_iterable((format_transcript(c.turns), *c.summaries[:1]) for c in conversations))
    rows, shares = len(conversations), []
    del conversations
    for _ in range(repeats):
        started = time.perf_counter()
        for start in range(0, len(texts), 4096):
            [encoding.ids for encoding in bare.encode_batch_fast(texts[start : start + 4096])]
        theirs = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            Dataset(path).write_store(epath.Path(folder), model, Text(), Text())
            ours = time.perf_counter() - started
        shares.append(theirs / ours)
    print(f"{rows:,} rows: {rows / ours:,.0f} rows/s into a store, {rows / theirs:,.0f} through the bare tokenizer.")
    print(f"That is {statistics.median(shares):.0%} of its rate ({min(shares):.0%} to {max(shares):.0%}).")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("model_name")
    parser.add_argument("--repeats", type=int, default=3)
    compare(**vars(parser.parse_args()))
