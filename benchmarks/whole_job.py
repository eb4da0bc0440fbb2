"""Times a whole job from cold caches: fine-tune, validate, keep the best checkpoint, and decode the test split.

    python benchmarks/whole_job.py DATA --model facebook/bart-base --out results

DATA is a directory with train.jsonl, validation.jsonl and test.jsonl, whose rows have `dialogue` and `summary`. The
defaults are those that `forumsum train` chooses for bart-base on SAMSum.
"""

import argparse
import collections
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from environment import create_environment
from results import Record, append_record, read_records

BENCHMARK = "job"
CONTENDERS = ("forumsum", "transformers")
SCRIPT_DIRECTORY = Path(__file__).parent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--model", default="facebook/bart-base")
    parser.add_argument("--out", type=Path, required=True, help="directory that results.jsonl is appended to")
    parser.add_argument("--random-weights", action="store_true", help="use only the model's config and tokenizer")
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--validations", type=int, default=9)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--beams", type=int, default=5)
    parser.add_argument("--max-length", type=int, default=128, help="of a generated summary, in tokens")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="default: bfloat16 on a GPU")
    parser.add_argument("--peer-eval-batch-size", type=int, help="default: 205 on a GPU, 8 on a CPU")


def prepare_model(args: argparse.Namespace, directory: Path) -> str:
    """Returns the model that both contenders load. Downloading it, or drawing its weights, is not timed."""
    import transformers

    if not args.random_weights:
        transformers.AutoTokenizer.from_pretrained(args.model)
        transformers.AutoModelForSeq2SeqLM.from_pretrained(args.model)
        return str(args.model)
    transformers.set_seed(0)
    config = transformers.AutoConfig.from_pretrained(args.model)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(args.model).save_pretrained(directory)
    return str(directory)


def read_json_lines(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def resolve_settings(args: argparse.Namespace, model: str) -> dict[str, Any]:
    steps = math.ceil(args.epochs * len(read_json_lines(args.data / "train.jsonl")) / args.batch_size)
    return {name: getattr(args, name) for name in ("gpu", "batch_size", "learning_rate", "beams", "max_length")} | {
        "data": str(args.data),
        "model": model,
        "steps": steps,
        "validation_period": math.ceil(steps / args.validations),
        "precision": args.precision or ("bfloat16" if args.gpu else "float32"),
        "peer_eval_batch_size": args.peer_eval_batch_size or (205 if args.gpu else 8),
    }


def time_script(script: str, arguments: list[Any], gpu: bool, directory: Path) -> float:
    """Returns the wall time of the whole process. Its compilation caches are in `directory`, so they start empty."""
    environment = create_environment(gpu, directory / "cache")
    start_time = time.perf_counter()
    subprocess.run([sys.executable, SCRIPT_DIRECTORY / script, *arguments], env=environment, check=True, stdout=2)
    return time.perf_counter() - start_time


def run_forumsum(settings: dict[str, Any], directory: Path) -> Record:
    run_directory, test_directory = directory / "run", directory / "test"
    bindings = {
        "TRAIN_STEPS": settings["steps"],
        "BATCH_SIZE": settings["batch_size"],
        "LEARNING_RATE": settings["learning_rate"],
        "EVAL_PERIOD": settings["validation_period"],
        "Training.precision": settings["precision"],
        "Decoding.beams": settings["beams"],
        "Decoding.no_repeat_ngram": 0,
        "Decoding.max_length": settings["max_length"],
    }
    gin_flags = [f"--gin.{name}={value!r}" for name, value in bindings.items()]
    commands = {
        "train": ["--model", settings["model"], "--out", run_directory, *gin_flags],
        "eval": ["--model", run_directory, "--split", "test", "--out", test_directory],
    }
    profiles, phases = {}, collections.Counter[str]()
    for command, flags in commands.items():
        profile_path = directory / f"{command}.json"
        arguments = [profile_path, command, "--data", settings["data"], *flags]
        seconds = time_script("profile_command.py", arguments, settings["gpu"], directory)
        profiles[command] = json.loads(profile_path.read_text()) | {"seconds": seconds}
        phases.update(profiles[command]["phases"])
    step_metrics = read_json_lines(run_directory / "metrics.jsonl")
    scores = json.loads((test_directory / "scores.json").read_text())
    predictions = read_json_lines(test_directory / "predictions.jsonl")
    return {
        "seconds": sum(profile["seconds"] for profile in profiles.values()),
        "phases": phases,
        "steps": step_metrics[-1]["step"],
        "median_step_seconds": statistics.median(row["seconds"] for row in step_metrics),
        "validations": read_json_lines(run_directory / "validation" / "metrics.jsonl"),
        "summary_words": statistics.mean(len(row["summary"].split()) for row in predictions),
        "mean_rouge": statistics.mean(scores[name] for name in ("rouge1", "rouge2", "rougeL")),
        "profiles": profiles,
    }


def run_transformers(settings: dict[str, Any], directory: Path) -> Record:
    settings_path = directory / "settings.json"
    settings_path.write_text(json.dumps(settings | {"run_directory": str(directory / "run")}))
    seconds = time_script("seq2seq_trainer_job.py", [settings_path], settings["gpu"], directory)
    return {"seconds": seconds, **json.loads((directory / "result.json").read_text())}


def print_table(records: dict[str, Record]) -> None:
    print("\n| whole job | seconds | speedup of forumsum | steps | validations | summary words | seconds by phase |")
    print("|---" * 7 + "|")
    for contender, record in records.items():
        speedup = f"{record['seconds'] / records['forumsum']['seconds']:.2f}x" if "forumsum" in records else ""
        phases = record["phases"] | {"process start and rest": record["seconds"] - sum(record["phases"].values())}
        cells = [
            contender,
            f"{record['seconds']:.1f}",
            speedup,
            str(record["steps"]),
            str(len(record["validations"])),
            f"{record['summary_words']:.1f}",
            ", ".join(f"{name} {seconds:.1f}" for name, seconds in phases.items()),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def run_benchmark(args: argparse.Namespace, model: str) -> bool:
    """Returns whether every contender finished. One that fails does not stop the next."""
    settings = resolve_settings(args, model)
    runners = {"forumsum": run_forumsum, "transformers": run_transformers}
    succeeded = True
    for contender in args.contenders:
        with tempfile.TemporaryDirectory() as directory:
            try:
                record = runners[contender](settings, Path(directory))
            except subprocess.CalledProcessError as error:
                print(f"{contender} failed with exit status {error.returncode}.", file=sys.stderr)
                succeeded = False
            else:
                append_record(args.out, {"benchmark": BENCHMARK, "contender": contender, "settings": settings} | record)
    print_table(read_records(args.out, BENCHMARK))
    return succeeded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--gpu", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        raise SystemExit(0 if run_benchmark(args, prepare_model(args, Path(directory))) else 1)


if __name__ == "__main__":
    main()
