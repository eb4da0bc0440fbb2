"""Opens the tasks and mixtures of SeqIO's registry, and TFDS data sets, as `Source`s."""

import dataclasses
import functools
import logging
import math
from collections.abc import Collection, Iterator
from typing import Any

from forumsum.conversations.types import Conversation
from forumsum.conversations.views import GIVEN, RULES
from forumsum.data.seqio import environment
from forumsum.data.seqio.frameworks import seqio
from forumsum.data.seqio.loaders import BuilderLoader, PartitionedLoader, TfdsLoader
from forumsum.data.seqio.t5x_task import T5xTask
from forumsum.data.seqio.task import ConversationTask, TaskSpec
from forumsum.data.source import Source, check_split
from forumsum.data.source_hash import hash_with_options
from forumsum.errors import UserError
from forumsum.sources.options import ReadOptions

log = logging.getLogger(__name__)


def get_leaf_tasks(name: str) -> list[Any]:
    """Returns the task called `name`, or all tasks of that mixture and its submixtures."""
    environment.apply_settings()  # TFDS_DATA_DIR may have changed since TFDS read it.
    provider = seqio.get_mixture_or_task(name)
    return provider.tasks if isinstance(provider, seqio.Mixture) else [provider]


def open_registered(name: str, options: ReadOptions) -> list[Source]:
    """Returns the source of a registered task, or the sources of a mixture with their rates.

    Raises:
        UserError: If a task's data is not available, or the rates are invalid.
    """
    tasks = get_leaf_tasks(name)
    sources = [_open_task(task, options) for task in tasks]
    if name not in seqio.MixtureRegistry.names():
        return sources
    rates = _compute_rates(name, tasks)
    return [dataclasses.replace(source, rate=rate) for source, rate in zip(sources, rates, strict=True)]


def open_tfds(name: str, options: ReadOptions) -> Source:
    """Returns the source of a prepared TFDS data set."""
    narrator = GIVEN if options.narrations else RULES
    spec = TaskSpec(f"tfds:{name}", TfdsLoader(name), options, narrator=narrator)
    return _create_source(spec.base_name, spec)


def _compute_rates(name: str, tasks: list[Any]) -> list[float]:
    try:
        rates = [seqio.MixtureRegistry.get(name).get_rate(task) for task in tasks]
    except TypeError as error:
        raise UserError(
            f"Cannot compute the rates of the mixture {name} ({error}). "
            "A rate by size needs num_input_examples in each task's source."
        ) from error
    except (ValueError, KeyError, ZeroDivisionError, AssertionError) as error:
        raise UserError(f"Cannot compute the rates of the mixture {name} ({error!r}).") from error
    if not all(0 <= rate < math.inf for rate in rates) or not any(rates):
        raise UserError(f"The mixture {name} has the rates {rates}. They must be finite, and some above zero.")
    return rates


def _open_task(task: Any, options: ReadOptions) -> Source:
    """The user's reading flags override those that the task was registered with."""
    overrides = {name: value for name, value in dataclasses.asdict(options).items() if value}
    if not isinstance(task, ConversationTask):
        t5x_task = T5xTask(task)
        t5x_task.check_available()
        _warn_unused_options(task.name, overrides)
        return Source(task.name, t5x_task.get_splits(), t5x_task.read, pretokenized=t5x_task)
    spec = task.spec
    unused = []
    # A builder has read its own columns. The flags then apply only to the files that are joined.
    if isinstance(spec.loader, BuilderLoader) and not (options.summaries or options.narrations):
        unused = list(overrides)
    if spec.view == "turns" and options.narrations:
        unused.append("narrations")
    _warn_unused_options(task.name, unused)
    overrides = {name: value for name, value in overrides.items() if name not in unused}
    narrator = GIVEN if "narrations" in overrides else spec.narrator
    spec = dataclasses.replace(spec, options=dataclasses.replace(spec.options, **overrides), narrator=narrator)
    return _create_source(task.name, spec)


def _warn_unused_options(task_name: str, fields: Collection[str]) -> None:
    if fields:
        flags = ", ".join(f"--{field.replace('_', '-')}" for field in fields)
        log.warning("The task %s ignores %s.", task_name, flags)


def _create_source(name: str, spec: TaskSpec) -> Source:
    loader = spec.loader
    loader.check_available(spec.base_name)
    splits = loader.get_splits()

    def read(split: str) -> Iterator[Conversation]:
        check_split(name, split, splits)
        return loader.read(split, spec.options)

    partition = None
    if isinstance(loader, PartitionedLoader):
        partition = functools.partial(loader.partition, options=spec.options)
    return Source(
        name,
        splits,
        read,
        view=spec.view,
        narrator=spec.narrator,
        objective=spec.objective,
        partition=partition,
        licence=spec.licence,
        metric_fns=spec.metric_fns,
        compute_hash=lambda split: hash_with_options(loader.compute_hash(split), spec.options),
    )
