"""Finds and imports the modules that register tasks: those in tasks/, and the user's."""

import ast
import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import textwrap
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import forumsum.tasks
from forumsum.data.seqio.environment import configure_imports
from forumsum.errors import UserError, did_you_mean

VARIANTS = ("narrated", "annotated")


@functools.cache
def get_builtin_tasks() -> dict[str, str]:
    """Returns the module of each task and mixture in tasks/. It parses their source, since importing takes seconds."""
    modules = {}
    for path in sorted(Path(forumsum.tasks.__path__[0]).glob("[!_]*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Call(ast.Name("register_task" | "register_mixture"), [ast.Constant(str(name)), *_]):
                    for variant_name in (name, *(f"{name}_{variant}" for variant in VARIANTS)):
                        modules[variant_name] = f"forumsum.tasks.{path.stem}"
    return modules


def get_registered_names() -> set[str]:
    """Returns the names of SeqIO's tasks and mixtures. There are none until SeqIO is imported."""
    seqio = sys.modules.get("seqio")
    return {*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()} if seqio else set()


def ensure_registered(name: str) -> bool:
    """Returns whether `name` is a task or a mixture, after importing its module if it is built in."""
    if name not in get_registered_names() and name in get_builtin_tasks():
        importlib.import_module(get_builtin_tasks()[name])
    return name in get_registered_names()


def make_unknown_task_error(name: str) -> UserError:
    """Returns the error for a name that is neither registered nor built in."""
    return UserError(
        f"There is no task called {name}.{did_you_mean(name, {*get_registered_names(), *get_builtin_tasks()})} "
        "`forumsum tasks` lists them, and --module loads your own."
    )


def load_modules(names: Sequence[str]) -> None:
    """Imports each module once, by dotted name or by the path of a .py file.

    The working directory is appended to `sys.path` permanently, so that a gin `import` finds its modules too.

    Raises:
        UserError: If a module is missing or raises an exception.
    """
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    for name in names:
        with configure_imports(), _translate_import_errors(name):
            if name.endswith(".py") or os.sep in name:
                _import_by_path(Path(name).expanduser())
            else:
                _import_by_name(name)


@contextlib.contextmanager
def _translate_import_errors(name: str) -> Iterator[None]:
    """Reports the line of the user's module that failed, in place of a traceback through importlib and SeqIO."""
    try:
        yield
    except UserError:
        raise
    except ModuleNotFoundError as error:
        raise UserError(
            f"{name} imports {error.name}, which is not installed. Install it, or remove that import."
        ) from error
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        location = f"{frames[0].filename}, line {frames[0].lineno}" if frames else name
        raise UserError(f"{location}: {type(error).__name__}: {textwrap.shorten(str(error), 300)}") from error


def _import_by_name(name: str) -> None:
    candidates = [path.stem for path in Path().glob("*.py")]
    not_found_error = UserError(
        f"There is no module {name}.{did_you_mean(name, candidates)} Give its name or its file's path."
    )
    if not all(part.isidentifier() for part in name.split(".")):
        raise not_found_error
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise not_found_error from error
        raise
    if name in candidates and not _is_loaded_from(module, Path(f"{name}.py")):
        raise UserError(f"{name} is also the name of an installed module. Write --module ./{name}.py for yours.")


def _import_by_path(path: Path) -> None:
    if not path.is_file() or path.suffix != ".py":
        candidates = map(str, path.parent.glob("*.py"))
        raise UserError(f"There is no Python file {path}.{did_you_mean(str(path), candidates)}")
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # It may import the files beside it.
    # It gets its plain name if that is available, so that importing it by name as well registers nothing twice.
    name = path.stem
    if not (name.isidentifier() and _is_loaded_from(sys.modules.get(name) or importlib.util.find_spec(name), path)):
        name = f"forumsum_module_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if any(
        _is_loaded_from(module, path) for key, module in list(sys.modules.items()) if key.endswith((name, path.stem))
    ):
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise


def _is_loaded_from(module_or_spec: object, path: Path) -> bool:
    origin = getattr(module_or_spec, "__file__", None) or getattr(module_or_spec, "origin", None)
    return isinstance(origin, str) and Path(origin).resolve() == path.resolve()
