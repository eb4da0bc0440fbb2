"""Runs the whole-job benchmark and then the three contests on one GPU. Each result is written as soon as it is made.

    python benchmarks/gpu.py DATA --out results
    python benchmarks/gpu.py DATA --out results --benchmarks job decode --contenders forumsum

DATA and the job's flags are those of whole_job.py. The contests run Pegasus-Base with random weights on DATA's token
lengths. The tables include the results that --out already holds, so the peers need to run only once on a machine.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import whole_job
from environment import create_environment

# Arguments of run.py. Decoding is timed first, since its first pass holds device memory until its process exits.
CONTESTS = {
    "decode": "decode --rounds 1 --examples 819 --peer-batch 103 205 410 --peers default",
    "train": "train --batch 1024 --rounds 3 --examples 3072 --peer-batch 128 256 --peers grouped compiled",
    "full-rows": "train --batch 1024 --rounds 3 --examples 2048 --full-rows --peers",
}
REHEARSAL_CONTESTS = {
    "decode": "decode --rounds 1 --examples 4 --peer-batch 4 --peers default",
    "train": "train --batch 4 --rounds 1 --examples 4 --peer-batch 2 --peers grouped",
    "full-rows": "train --batch 1 --rounds 1 --examples 1 --full-rows --peers",
}


def run_contests(args: argparse.Namespace, model: str, directory: Path) -> bool:
    store = directory / "store"
    lengths = "--gin.TASK_FEATURE_LENGTHS={'inputs': 512, 'targets': 128}"
    command = [sys.executable, "-m", "forumsum", "cache", args.data, "--model", model, "--out", store, lengths]
    subprocess.run(command, env=create_environment(False, directory / "cache"), check=True, stdout=2)

    import contest
    import run

    shared_flags = ["--gpu"] if args.gpu else ["--layers", "1", "--width", "64"]
    contests = []
    for name, line in (CONTESTS if args.gpu else REHEARSAL_CONTESTS).items():
        if name in args.benchmarks:
            task, *flags = line.split()
            contest_args = run.parse_arguments([task, str(store), *shared_flags, *flags])
            contests.append(run.create_contest(name, contest_args, directory))
    return contest.run_contests(contests, args.out, args.contenders, compile_concurrently=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    whole_job.add_arguments(parser)
    benchmarks = [whole_job.BENCHMARK, *CONTESTS]
    parser.add_argument("--benchmarks", nargs="+", default=benchmarks, choices=benchmarks)
    parser.add_argument("--rehearse", dest="gpu", action="store_false", help="run on the CPU, with tiny contests")
    args = parser.parse_args()
    succeeded = True
    with tempfile.TemporaryDirectory() as directory:
        model = whole_job.prepare_model(args, Path(directory, "job_model"))
        if whole_job.BENCHMARK in args.benchmarks:
            succeeded &= whole_job.run_benchmark(args, model)
        if CONTESTS.keys() & args.benchmarks:
            succeeded &= run_contests(args, model, Path(directory))
    raise SystemExit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
