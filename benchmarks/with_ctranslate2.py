"""Decoding in CTranslate2, on all cores."""

import os
import subprocess
import sys
import time
from pathlib import Path

import tokenizers
from workload import LENGTH_PENALTY, MAX_LENGTH, Result, Workload, run_workload, wait_for_exclusive_access


def decode(workload: Workload) -> Result:
    converted = Path(workload.model).with_name("ctranslate2")
    if not converted.exists():  # In a process of its own, so that PyTorch does not count as this one's memory.
        converter = [sys.executable, "-m", "ctranslate2.converters.transformers"]
        subprocess.run(
            [*converter, "--model", workload.model, "--output_dir", converted], check=True, capture_output=True
        )
    sys.modules["torch"] = sys.modules["transformers"] = None
    import ctranslate2

    cores = len(os.sched_getaffinity(0))
    # A batch on each core, or all cores on each batch.
    threads = (
        {"inter_threads": cores, "intra_threads": 1} if "per core" in workload.variant else {"intra_threads": cores}
    )
    translator = ctranslate2.Translator(str(converted), compute_type=workload.precision, **threads)
    vocabulary = tokenizers.Tokenizer.from_file(f"{workload.model}/tokenizer.json")
    options = {"beam_size": workload.beams, "length_penalty": LENGTH_PENALTY, "max_decoding_length": MAX_LENGTH}
    options |= {"max_batch_size": workload.batch, "max_input_length": 0, "return_end_token": True}
    rounds = [[list(map(vocabulary.id_to_token, pair[0])) for pair in pairs] for pairs in workload.rounds]

    translator.translate_batch([min(rounds[0], key=len)], **options)
    wait_for_exclusive_access()
    seconds, outputs = [], []
    for sources in rounds:
        start_time = time.perf_counter()
        results = translator.translate_batch(sources, **options)
        seconds.append(time.perf_counter() - start_time)
        outputs += [list(map(vocabulary.token_to_id, result.hypotheses[0])) for result in results]
    return Result(seconds, 0, outputs)


if __name__ == "__main__":
    run_workload(decode=decode)
