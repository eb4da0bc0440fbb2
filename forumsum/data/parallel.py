"""Runs independent jobs: sequentially, on local workers, or on an Apache Beam runner.

Local work opens no socket. Beam's own local workers would connect to gRPC servers that listen on every address and
serve any file without authentication, so `--direct_running_mode` selects a standard thread or process pool instead.
"""

import contextlib
import io
import logging
import multiprocessing
import os
import pickle
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import msgspec
from etils import epath

from forumsum.errors import UserError
from forumsum.extras import require_extra
from forumsum.progress import progress

if TYPE_CHECKING:
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners import PipelineRunner

# Beam appends the step to an error's message, and returns a remote worker's error as the text of its traceback.
_WORKER_ERROR = re.compile(r"(?:^|errors\.)UserError: (.*?) \[while running ")

_worker_jobs: list[Callable[[], Any]] = []
"""In a worker process, all jobs. They share large objects, so they are sent once."""


def run_sequentially[T](title: str, jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Returns the result of each job. Shows a progress bar with `title` if there are several."""
    if len(jobs) == 1:
        return [jobs[0]()]
    results = []
    with progress(title, len(jobs)) as advance:
        for job in jobs:
            results.append(job())
            advance(1)
    return results


def run_on_beam[T](
    description: str,
    jobs: Sequence[Callable[[], T]],
    result_type: type[T],
    directory: epath.Path,
    beam_arguments: Sequence[str],
) -> list[T]:
    """Runs `jobs` as Beam's options specify, and returns the result of each.

    Args:
        description: Starts the error message "... needs the beam extra".
        jobs: Picklable and idempotent, since a runner may retry one.
        result_type: The JSON-serializable type of the results.
        directory: Passes the results back from the workers, which must be able to write there.
        beam_arguments: Beam's pipeline options, such as "--runner=DataflowRunner".

    Raises:
        UserError: If Beam is not installed, an option is invalid, or a job raises one.
    """
    require_extra("apache_beam", description)
    _import_beam_quietly()
    from apache_beam.options.pipeline_options import DirectOptions
    from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

    options = _parse_options(beam_arguments)
    runner = _create_remote_runner(options)
    if runner is not None:
        return _run_pipeline(runner, options, jobs, result_type, directory)
    direct_options = options.view_as(DirectOptions)
    if direct_options.direct_num_workers < 0:
        raise UserError("--direct_num_workers cannot be negative. 0 uses every core.")
    worker_count = direct_options.direct_num_workers or os.cpu_count() or 1
    if direct_options.direct_running_mode == "multi_processing":
        return _run_in_processes(jobs, worker_count)
    if direct_options.direct_running_mode == "multi_threading":
        with ThreadPoolExecutor(worker_count) as pool:
            return list(pool.map(lambda job: job(), jobs))
    # Beam's default local runner, Prism, downloads a binary.
    return _run_pipeline(FnApiRunner(), options, jobs, result_type, directory)


def _import_beam_quietly() -> None:
    """Beam imports all of its connectors, which warn about their missing dependencies."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            import apache_beam  # noqa: F401
    finally:
        logging.disable(logging.NOTSET)
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)  # It logs each error that it raises.
    # These report unknown options, and options that have no effect.
    for name in ("options", "runners.portability.fn_api_runner.fn_runner"):
        logging.getLogger(f"apache_beam.{name}").setLevel(logging.WARNING)


def _parse_options(arguments: Sequence[str]) -> "PipelineOptions":
    from apache_beam.options.pipeline_options import PipelineOptions

    for argument in arguments:
        if not argument.startswith("--"):
            raise UserError(f"{argument!r} is not a Beam option. Write each as in --beam=--runner=DataflowRunner.")
    usage = io.StringIO()  # Beam's usage message has 170 lines.
    try:
        with contextlib.redirect_stderr(usage):
            options = PipelineOptions(list(arguments))
            options.get_all_options(retain_unknown_options=True)
    except SystemExit:
        raise UserError(f"Invalid Beam options: {usage.getvalue().rpartition('error: ')[2].strip()}") from None
    return options


def _create_remote_runner(options: "PipelineOptions") -> "PipelineRunner | None":
    """Returns the runner that `options` name, or None if it would run in this process."""
    from apache_beam.options.pipeline_options import PortableOptions, StandardOptions
    from apache_beam.runners import DirectRunner, create_runner
    from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

    name = options.view_as(StandardOptions).runner
    if not name or options.view_as(PortableOptions).job_endpoint == "embed":
        return None
    try:
        runner = create_runner(name)
    except (ValueError, ImportError) as error:
        raise _make_start_error(error) from None
    return None if isinstance(runner, DirectRunner | FnApiRunner) else runner


def _make_start_error(error: Exception) -> UserError:
    return UserError(f"Beam cannot start: {' '.join(str(error).split())}")


def _run_pipeline[T](
    runner: "PipelineRunner",
    options: "PipelineOptions",
    jobs: Sequence[Callable[[], T]],
    result_type: type[T],
    directory: epath.Path,
) -> list[T]:
    """A pipeline returns nothing, so each job writes its result to `directory`.

    Only a job's number passes between stages, because the local runner holds all elements in memory.
    """
    import apache_beam as beam

    result_paths = [directory / f"job-{number}.json" for number in range(len(jobs))]

    def run_job(number: int) -> None:
        result_paths[number].write_bytes(msgspec.json.encode(jobs[number]()))

    try:
        pipeline = beam.Pipeline(runner, options)
    except (ValueError, ImportError) as error:
        raise _make_start_error(error) from None
    try:
        with pipeline:
            pipeline | beam.Create(range(len(jobs))) | beam.Map(run_job)
    except (UserError, RuntimeError) as error:
        match = _WORKER_ERROR.search(f"{type(error).__name__}: {error}")
        if match:
            raise UserError(match[1]) from None
        raise
    results = [msgspec.json.decode(path.read_bytes(), type=result_type) for path in result_paths]
    for path in result_paths:
        path.unlink()
    return results


def _run_in_processes[T](jobs: Sequence[Callable[[], T]], worker_count: int) -> list[T]:
    import cloudpickle

    # A forked process would inherit the locks of the tokenizer's and TensorFlow's threads.
    context = multiprocessing.get_context("spawn")
    try:
        with ProcessPoolExecutor(worker_count, context, _initialize_worker, (cloudpickle.dumps(jobs),)) as pool:
            return list(pool.map(_run_worker_job, range(len(jobs))))
    except BrokenExecutor:
        raise UserError("A worker process ended abruptly. If memory ran out, lower --direct_num_workers.") from None


def _initialize_worker(pickled_jobs: bytes) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    package_log = logging.getLogger("forumsum")
    package_log.addHandler(logging.StreamHandler())
    package_log.propagate = False
    package_log.setLevel(logging.WARNING)  # Several workers' progress bars would overwrite each other.
    _worker_jobs.extend(pickle.loads(pickled_jobs))


def _exit_with_parent() -> None:
    """The workers of a pool would otherwise outlive a parent that is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_worker_job(number: int) -> Any:
    return _worker_jobs[number]()
