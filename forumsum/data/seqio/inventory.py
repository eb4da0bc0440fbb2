"""Lists the registered tasks and prepares their data, for `forumsum tasks` and `forumsum prepare`."""

import dataclasses
from typing import Any

from forumsum.data.catalog import TFDS_PREFIX
from forumsum.data.seqio.frameworks import seqio
from forumsum.data.seqio.loaders import BuilderLoader, Loader, TfdsLoader
from forumsum.data.seqio.t5x_task import T5xTask
from forumsum.data.seqio.task import ConversationTask
from forumsum.data.seqio.task_sources import get_leaf_tasks
from forumsum.data.task_discovery import VARIANTS, ensure_registered, get_builtin_tasks, get_registered_names
from forumsum.errors import UserError
from forumsum.sources.options import ReadOptions


@dataclasses.dataclass(frozen=True)
class TaskInfo:
    """A task or a mixture. The fields are the keys of `forumsum tasks --json`.

    Attributes:
        name: The registered name.
        prepared: Whether its data can be read.
        splits: The number of examples in each, or None if only reading them would tell.
        licence: The licence that the task declares.
        rates: A mixture's members. A rate that is a function is given by its name.
        variants: The names of its narrated and annotated variants.
    """

    name: str
    prepared: bool
    splits: dict[str, int | None]
    licence: str = ""
    rates: dict[str, float | str] = dataclasses.field(default_factory=dict)
    variants: tuple[str, ...] = ()


def list_tasks() -> list[TaskInfo]:
    """Describes every built-in or registered task and mixture. Variants are listed with their task."""
    builtin_tasks = get_builtin_tasks()
    # Each of these is imported already, or the user has registered one of its names.
    skipped_modules = {builtin_tasks[name] for name in get_registered_names() & builtin_tasks.keys()}
    for name, module in builtin_tasks.items():
        if module not in skipped_modules:
            ensure_registered(name)
    names = get_registered_names()
    variants = {f"{name}_{variant}" for name in names for variant in VARIANTS}
    return [describe_task(name) for name in sorted(names - variants)]


def describe_task(name: str) -> TaskInfo:
    """Describes a registered task, a registered mixture or `tfds:NAME`."""
    if name.startswith(TFDS_PREFIX):
        return _describe_loader(name, TfdsLoader(name.removeprefix(TFDS_PREFIX)))
    members = [_describe_leaf_task(task) for task in get_leaf_tasks(name)]
    variants = tuple(f"{name}_{variant}" for variant in VARIANTS if f"{name}_{variant}" in get_registered_names())
    if name not in seqio.MixtureRegistry.names():
        return dataclasses.replace(members[0], variants=variants)
    splits: dict[str, int | None] = {}
    for member in members:
        for split, count in member.splits.items():
            total = splits.get(split, 0)
            splits[split] = None if count is None or total is None else total + count
    rates = {task: _describe_rate(rate) for task, rate in seqio.MixtureRegistry.get(name).rate_per_task_name.items()}
    licence = "; ".join(dict.fromkeys(member.licence for member in members if member.licence))
    return TaskInfo(name, all(member.prepared for member in members), splits, licence, rates, variants)


def prepare_task(name: str, source: str | None, options: ReadOptions) -> None:
    """Builds the data of a task or of `tfds:NAME`. `source` is the value of --from.

    Raises:
        UserError: If the data cannot be built, or `name` is a mixture with unprepared tasks.
    """
    if name.startswith(TFDS_PREFIX):
        _prepare_loader(TfdsLoader(name.removeprefix(TFDS_PREFIX)), source, options)
        return
    tasks = get_leaf_tasks(name)
    if name in seqio.MixtureRegistry.names():
        unprepared = [_get_base_name(task) for task in tasks if not _describe_leaf_task(task).prepared]
        if source or unprepared:
            names = ", ".join(unprepared) or "none"
            raise UserError(f"{name} is a mixture: prepare its tasks one by one. Not prepared: {names}.")
    elif isinstance(tasks[0], ConversationTask):
        _prepare_loader(tasks[0].spec.loader, source, options)
    else:
        T5xTask(tasks[0]).prepare(source)


def _get_base_name(task: Any) -> str:
    return task.spec.base_name if isinstance(task, ConversationTask) else str(task.name)


def _prepare_loader(loader: Loader, source: str | None, options: ReadOptions) -> None:
    if options != ReadOptions() and not isinstance(loader, BuilderLoader):
        raise UserError("This data is kept as it is. Give the flags for reading files to the command that reads it.")
    loader.prepare(source, options)


def _describe_rate(rate: Any) -> float | str:
    if not callable(rate):
        return float(rate)
    function = getattr(rate, "func", rate)  # Unwraps functools.partial.
    return getattr(function, "__name__", "function")


def _describe_leaf_task(task: Any) -> TaskInfo:
    if isinstance(task, ConversationTask):
        return dataclasses.replace(_describe_loader(task.name, task.spec.loader), licence=task.spec.licence)
    t5x_task = T5xTask(task)
    try:
        t5x_task.check_available()
    except UserError:
        return TaskInfo(task.name, prepared=False, splits={})
    return TaskInfo(task.name, prepared=True, splits=dict.fromkeys(t5x_task.get_splits()))


def _describe_loader(name: str, loader: Loader) -> TaskInfo:
    splits = {}
    try:
        splits = {split: loader.count_examples(split) for split in loader.get_splits()}
        loader.check_available(name)
    except UserError:  # One broken task must not hide the others. Using it raises the error.
        return TaskInfo(name, prepared=False, splits=splits)
    return TaskInfo(name, prepared=True, splits=splits)
