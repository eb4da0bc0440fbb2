"""Writes Python values as gin. Components become references; what gin cannot express becomes `%gin.REQUIRED`."""

import ast
import collections
import contextlib
import dataclasses
import dis
import functools
import inspect
import math
import re
import sys
import sysconfig
import textwrap
import types
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from forumsum.configuration.components import (
    describe_component,
    get_closure_values,
    get_gin_arguments,
    get_instance_fields,
    get_qualified_name,
    is_importable,
)
from forumsum.configuration.macros import MODULES

_MAX_DEPTH = 32


@dataclasses.dataclass(frozen=True)
class Required:
    """A value that gin cannot express, with the `reason` for the comment beside it."""

    reason: str


@dataclasses.dataclass(frozen=True)
class Verbatim:
    """Gin text that is written unchanged."""

    text: str


@dataclasses.dataclass(frozen=True)
class _Component:
    """A reference to `name` in `module`, with its arguments."""

    module: str
    name: str
    is_call: bool
    arguments: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class _Call:
    """The call that made a component, and the component's description at that time."""

    factory: Any
    arguments: Mapping[str, Any]
    description: Any


_calls_by_id: dict[int, _Call] = {}


def record_call(component: Any, factory: Any, arguments: Mapping[str, Any]) -> None:
    """Remembers that `factory(**arguments)` returned `component`, which the component itself may not show."""
    with contextlib.suppress(TypeError):  # Numbers, strings and tuples have no weak references.
        weakref.finalize(component, _calls_by_id.pop, id(component), None)
        _calls_by_id[id(component)] = _Call(factory, arguments, describe_component(component))


_constants_by_id: dict[int, tuple[Any, str, str, Any]] = {}


def record_constant(value: Any, module_name: str, attribute: str) -> None:
    """Remembers that a reference named `value`, which is neither a function nor a class, in a module."""
    _constants_by_id[id(value)] = (value, module_name, attribute, describe_component(value))


def _infer_from_recorded_constant(value: Any) -> _Component | None:
    if id(value) not in _constants_by_id:
        return None
    _, module_name, attribute, description = _constants_by_id[id(value)]
    if description != describe_component(value):
        return None
    return _Component(module_name, f"{module_name}.{attribute}", False, {})


def _create_reference(definition: Any, is_call: bool, arguments: Mapping[str, Any]) -> _Component | None:
    if not is_importable(definition):
        return None
    name = get_qualified_name(definition)
    return _Component(name.removesuffix(f".{definition.__qualname__}"), name, is_call, arguments)


def _infer_from_recorded_call(value: Any) -> _Component | None:
    call = _calls_by_id.get(id(value))
    if call is None or call.description != describe_component(value):
        return None
    return _create_reference(call.factory, True, call.arguments)


def _infer_from_definition(value: Any) -> _Component | None:
    if not isinstance(value, functools.partial):
        return _create_reference(value, False, get_gin_arguments(value))
    if value.args:  # gin binds by keyword only.
        return None
    return _create_reference(value.func, False, get_gin_arguments(value.func) | value.keywords)


def _infer_from_closure(value: Any) -> _Component | None:
    """Recovers a call such as `optax.cosine_decay_schedule(1e-3, 100)`, and verifies it by repeating it."""
    if not isinstance(value, types.FunctionType):
        return None
    factory_name, _, inner_name = value.__qualname__.partition(".<locals>.")
    factory = getattr(sys.modules.get(value.__module__), factory_name, None)
    if not inner_name or not inspect.isfunction(factory):
        return None
    closure = get_closure_values(value)
    parameter_names = inspect.signature(factory).parameters.keys()
    # A user's factory that keeps more than its arguments may open files or load a model, so it is not called again.
    if value.__module__.partition(".")[0] != "optax" and closure.keys() != parameter_names:
        return None
    arguments = {name: closure[name] for name in parameter_names if name in closure}
    try:
        is_reproduced = describe_component(factory(**arguments)) == describe_component(value)
    except (TypeError, ValueError):
        return None
    return _create_reference(factory, True, arguments) if is_reproduced else None


def _find_stored_parameters(cls: type) -> dict[str, str]:
    """Maps each parameter that the constructor stores unchanged, as in `self.period = period`, to its attribute."""
    try:
        constructor = ast.parse(textwrap.dedent(inspect.getsource(cls.__init__))).body[0]  # type: ignore[misc]
    except (OSError, TypeError, SyntaxError):
        return {}
    assignment_counts = collections.Counter(
        ast.unparse(node)
        for node in ast.walk(constructor)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    attributes = {}
    for statement in getattr(constructor, "body", ()):
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target=target, value=value):
                pairs = [(target, value)]
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    pairs = list(zip(target.elts, value.elts, strict=False))
            case _:
                continue
        for pair in pairs:
            match pair:
                case (ast.Attribute(ast.Name("self"), attribute), ast.Name(parameter)):
                    if assignment_counts[f"self.{attribute}"] == 1 and not assignment_counts[parameter]:
                        attributes[parameter] = attribute
    return attributes


def _infer_from_instance(value: Any) -> _Component | None:
    cls = type(value)
    is_standard_library = cls.__module__.partition(".")[0] in sys.stdlib_module_names
    if is_standard_library or not is_importable(cls) or hasattr(cls, "__array__") or hasattr(value, "__wrapped__"):
        return None
    try:
        parameters = inspect.signature(cls).parameters
    except (TypeError, ValueError):
        return None
    if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters.values()):
        return None
    if dataclasses.is_dataclass(cls):
        fields = get_instance_fields(value)
        if hasattr(cls, "__post_init__") and not _keeps_fields(value, fields):
            return None
        attributes = {name: name for name in fields}
    else:
        attributes = _find_stored_parameters(cls)
    arguments = {}
    for name in parameters:
        if name in attributes and hasattr(value, attributes[name]):
            arguments[name] = getattr(value, attributes[name])
        else:
            arguments[name] = Required(f"an argument that {cls.__name__} does not store unchanged")
    return _create_reference(cls, True, arguments)


def _keeps_fields(instance: Any, fields: Mapping[str, Any]) -> bool:
    """Returns whether a dataclass's `__post_init__` assigns none of its constructor fields, judging by its code."""
    code = instance.__post_init__.__code__
    if type(instance).__dataclass_params__.frozen:
        return "__setattr__" not in code.co_names or not fields.keys() & set(code.co_consts)
    assigned = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_ATTR"}
    return not assigned & fields.keys()


def _infer_from_module_constant(value: Any) -> _Component | None:
    """Finds an immutable component, such as a schedule or a model family, that a module defines at its top level."""
    is_frozen = dataclasses.is_dataclass(value) and inspect.getattr_static(value, "__dataclass_params__").frozen
    if not (is_frozen or isinstance(value, types.FunctionType | functools.partial)):
        return None
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in {*sys.stdlib_module_names, "__main__", "__mp_main__"}:
            continue
        for name, attribute in list(getattr(module, "__dict__", {}).items()):
            if attribute is value:
                return _Component(module_name, f"{module_name}.{name}", False, {})
    return None


def has_user_definition(value: Any) -> bool:
    """Returns whether a user's module has `value` at its top level, or has the factory with which gin built it."""
    component = _infer_from_recorded_call(value) or _infer_from_module_constant(value)
    return component is not None and not component.module.startswith("forumsum.")


def _convert(value: Any, depth: int = 0) -> Any:
    """Replaces each object within `value` by a `_Component`. Returns `Required` if gin cannot express `value`."""
    if depth > _MAX_DEPTH:
        return Required("a value that refers to itself")
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # A NumPy scalar.
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return Required(f"{value}, which gin cannot express")
    if type(value) in (type(None), bool, int, float, str, bytes, Required, Verbatim):
        return value
    if type(value) in (list, tuple, dict):
        items = [_convert(item, depth + 1) for item in (value.items() if isinstance(value, dict) else value)]
        missing = [item for item in items if isinstance(item, Required)]
        return missing[0] if missing else type(value)(items)
    for infer in (
        _infer_from_recorded_call,
        _infer_from_definition,
        _infer_from_recorded_constant,
        _infer_from_closure,
        _infer_from_module_constant,
        _infer_from_instance,
    ):
        component = infer(value)
        if component is not None:
            arguments = {name: _convert(argument, depth + 1) for name, argument in component.arguments.items()}
            return dataclasses.replace(component, arguments=arguments)
    definition = value.func if isinstance(value, functools.partial) else value
    name = get_qualified_name(definition if hasattr(definition, "__qualname__") else type(definition))
    return Required(f"{name}, which gin cannot import or rebuild")


def _find_components(value: Any) -> Iterator[_Component]:
    if isinstance(value, _Component):
        yield value
        value = dict(value.arguments)
    if isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _find_components(item)


def _get_import_name(module_name: str) -> str:
    """Returns the module's name, or the path of a lone file that a process in this directory could not import."""
    module = sys.modules[module_name]
    if "." in module_name or hasattr(module, "__path__") or not getattr(module, "__file__", None):
        return module_name
    path = Path(str(module.__file__)).resolve()
    search_directories = [Path.cwd(), *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]
    is_found = path.stem == module_name and path.parent in [directory.resolve() for directory in search_directories]
    return module_name if is_found else str(path)


class GinWriter:
    """Collects imports and bindings, and formats them as one gin file."""

    def __init__(self, scope_prefix: str = "") -> None:
        """`scope_prefix` keeps this writer's scopes apart from those of another whose lines share the file."""
        self._scope_prefix = scope_prefix
        self._imports: list[str] = []
        self._entries: list[str | tuple[str, Any]] = []
        self._reference_counts: collections.Counter[str] = collections.Counter()
        self._scope_counts: collections.Counter[str] = collections.Counter()

    def add_import(self, name: str) -> None:
        """Adds a module by dotted name or by the path of its file."""
        is_duplicate_path = name.endswith(".py") and Path(name).resolve() in [Path(x).resolve() for x in self._imports]
        if name not in self._imports and not is_duplicate_path:
            self._imports.append(name)

    def add_line(self, line: str = "") -> None:
        """Adds a line of gin, such as one that `format` returned earlier."""
        if line.startswith("import "):
            self.add_import(line.removeprefix("import "))
        elif line.startswith(f"{MODULES} = "):
            for path in ast.literal_eval(line.partition(" = ")[2]):
                self.add_import(path)
        else:
            self._entries.append(line)

    def add_binding(self, name: str, value: Any) -> None:
        """Adds `name = value`, with the imports and bindings of the components within `value`."""
        converted = _convert(value)
        for component in _find_components(converted):
            self._reference_counts[component.name] += 1
            if component.module != "optax":
                self.add_import(_get_import_name(component.module))
        self._entries.append((name, converted))

    def format(self) -> str:
        """Returns the file's text."""
        self._scope_counts.clear()
        paths = [name for name in self._imports if name.endswith(".py")]
        lines = [f"import {name}" for name in self._imports if name not in paths]
        if paths:
            lines.append(f"{MODULES} = {paths!r}")
        for entry in self._entries:
            lines += [entry] if isinstance(entry, str) else self._format_binding(*entry)
        return "\n".join(lines).strip() + "\n"

    def _format_binding(self, name: str, value: Any) -> list[str]:
        if isinstance(value, Required):
            return [f"{name} = %gin.REQUIRED  # In Python this was {value.reason}."]
        argument_lines: list[str] = []
        text = self._format_value(value, re.split(r"\W", name)[-1].lower(), argument_lines)
        return [f"{name} = {text}", *argument_lines]

    def _format_value(self, value: Any, scope_name: str, argument_lines: list[str]) -> str:
        def format_item(item: Any) -> str:
            return self._format_value(item, scope_name, argument_lines)

        match value:
            case Verbatim():
                return value.text
            case _Component():
                selector = self._create_selector(value, scope_name)
                for name, argument in value.arguments.items():
                    argument_lines += self._format_binding(f"{selector}.{name}", argument)
                return f"@{selector}()" if value.is_call else f"@{selector}"
            case dict():
                return "{" + ", ".join(f"{format_item(key)}: {format_item(item)}" for key, item in value.items()) + "}"
            case list():
                return f"[{', '.join(map(format_item, value))}]"
            case (item,):
                return f"({format_item(item)},)"
            case tuple():
                return f"({', '.join(map(format_item, value))})"
        return repr(value)

    def _create_selector(self, component: _Component, scope_name: str) -> str:
        """Gives a scope to a function or class that has several uses, so that each keeps its own arguments."""
        if self._reference_counts[component.name] == 1 and not self._scope_prefix:
            return component.name
        self._scope_counts[scope_name] += 1
        return f"{self._scope_prefix}{scope_name}_{self._scope_counts[scope_name]}/{component.name}"
