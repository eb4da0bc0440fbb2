"""Evaluates gin statements to Python values: expands macros, and builds components from references and bindings.

A component becomes the object that Python code would pass: a function, a `functools.partial` or an instance. It does
not depend on gin's global state. Only the bindings of a registered configurable that no reference names go there,
since the user's code calls such a function itself.
"""

import collections
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import gin

from forumsum.configuration.gin_parser import Binding, Import, Location, Macro, Reference, Statement, find_nested
from forumsum.configuration.gin_writer import GinWriter, record_call, record_constant
from forumsum.configuration.huggingface_names import explain_huggingface_name
from forumsum.configuration.macros import KNOWN_MACROS, MODULES
from forumsum.configuration.t5x_detection import create_t5x_error, find_t5x_line
from forumsum.configuration.validation import check_field_names, validate_field
from forumsum.errors import UserError, did_you_mean

_PREIMPORTED_PACKAGES = ("optax", "forumsum")
"""A reference may name these without an `import`. They are imported when one does."""

_overwritten_globals: dict[str, Any] = {}
"""For each parameter that the last configuration bound in gin's global state, the value that it had before."""


class MissingValueError(UserError):
    """A value depends on a binding that is still `%gin.REQUIRED`."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The gin file needs a value for {name}. Give --gin.{name}=...")


def _find_registered(selector: str) -> Any:
    """Returns the function or class that `@gin.configurable` or `gin.register` registered, or None."""
    try:
        return gin.config.ConfigurableReference(selector, evaluate=False).configurable.wrapped
    except (ValueError, KeyError):
        return None


def _get_parameter_names(definition: Any) -> list[str] | None:
    """Returns None if `definition` takes any keyword."""
    try:
        parameters = inspect.signature(definition).parameters
    except (TypeError, ValueError):
        return None if callable(definition) else []
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return list(parameters)


class GinResolver:
    """Imports the modules of a list of statements, checks their names, and evaluates their bindings.

    Attributes:
        bindings: The last binding of each macro and parameter, in the order in which those were given.
    """

    def __init__(
        self,
        statements: Sequence[Statement],
        config_classes: Mapping[str, type],
        load_modules: Callable[[Sequence[str]], None],
    ) -> None:
        """Raises a UserError for an unknown or unused name.

        Args:
            statements: From `GinParser`, or built in Python.
            config_classes: The config dataclasses, by the name that gin gives them.
            load_modules: Imports modules by dotted name or by file path.
        """
        self._config_classes = config_classes
        self._all_bindings = [statement for statement in statements if isinstance(statement, Binding)]
        self._imports = [statement for statement in statements if isinstance(statement, Import)]
        self._macros = {binding.name: binding for binding in self._all_bindings if not binding.parameter}
        self._definitions: dict[str, Any] = {}
        self._parameters: dict[tuple[str, int], dict[str, Binding]] = collections.defaultdict(dict)
        self._referenced_ids: set[int] = set()
        self._modules: dict[str, ModuleType] = {}
        self._module_names: list[str] = []
        self.bindings: dict[str, Binding] = {}

        self._import_modules(load_modules)
        for binding in self._all_bindings:
            self._add_binding(binding)
        self._check_macros()
        self._global_bindings = self._find_global_bindings()

    def _import_modules(self, load_modules: Callable[[Sequence[str]], None]) -> None:
        # MODULES comes first: it puts its files' directories on the search path.
        names = self.evaluate(self._macros[MODULES]) if MODULES in self._macros else []
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise UserError(f"{MODULES} cannot be {names!r}. Write it as \"['my_tasks.py']\".")
        for statement in [*(Import(name, None, Location(MODULES)) for name in names), *self._imports]:
            try:
                load_modules([statement.module])
            except UserError:
                statement.location.check_not_t5x()
                raise
            if statement.module not in self._module_names:
                self._module_names.append(statement.module)
            module = _get_loaded_module(statement.module)
            self._modules[statement.alias or module.__name__] = module

    def _add_binding(self, binding: Binding) -> None:
        for reference in find_nested(binding.value, Reference):
            self._referenced_ids.add(id(self._find_definition(reference.selector, binding.location)))
        definition: Any = self._find_definition(binding.selector, binding.location) if binding.parameter else None
        is_setting = self._is_config_class(definition)
        if binding.scope and (is_setting or not binding.parameter):
            raise binding.location.create_error(f"forumsum's settings have no scopes. Drop {binding.scope}/.")
        if binding.parameter:
            self._check_parameter(binding, definition, is_setting)
            self._parameters[binding.scope, id(definition)][binding.parameter] = binding
        name = f"{definition.__name__}.{binding.parameter}" if is_setting else binding.name
        self.bindings.pop(name, None)
        self.bindings[name] = binding

    def _is_config_class(self, definition: Any) -> bool:
        return any(definition is config_class for config_class in self._config_classes.values())

    def _check_parameter(self, binding: Binding, definition: Any, is_setting: bool) -> None:
        if is_setting:
            try:
                check_field_names(definition, [binding.parameter])
            except UserError as error:
                raise binding.location.create_error(str(error)) from None
            return
        names = _get_parameter_names(definition)
        if names is not None and binding.parameter not in names:
            suggestion = did_you_mean(binding.parameter, names)
            raise binding.location.create_error(f"{binding.selector} has no parameter {binding.parameter}.{suggestion}")

    def _find_definition(self, selector: str, location: Location) -> Any:
        """Returns the config class, registered configurable or module attribute that `selector` names."""
        if selector not in self._definitions:
            definition = self._config_classes.get(selector.removeprefix("forumsum."))
            for find in (_find_registered, self._find_module_attribute, self._find_unqualified):
                if definition is None:
                    definition = find(selector)
            if definition is None:
                raise location.create_error(self._explain_unknown_selector(selector, location))
            self._definitions[selector] = definition
        return self._definitions[selector]

    def _find_module_attribute(self, selector: str) -> Any:
        root = selector.partition(".")[0]
        modules = dict(self._modules)
        if root in _PREIMPORTED_PACKAGES:
            modules.setdefault(root, importlib.import_module(root))
        for name in sorted(modules, key=len, reverse=True):
            if selector.startswith(f"{name}."):
                return _get_nested_attribute(modules[name], selector.removeprefix(f"{name}."))
        return None

    def _find_unqualified(self, selector: str) -> Any:
        """Returns the attribute of that name, if the imported modules have exactly one."""
        candidates = [_get_nested_attribute(module, selector) for module in self._modules.values()]
        distinct = {id(candidate): candidate for candidate in candidates if candidate is not None}
        return distinct.popitem()[1] if len(distinct) == 1 else None

    def _explain_unknown_selector(self, selector: str, location: Location) -> str:
        if selector.endswith(("TrainingArguments", "GenerationConfig")):
            names = (binding.parameter for binding in self._all_bindings if binding.location is location)
            explanation = explain_huggingface_name(next(names, ""))
            return f"{selector} is a Hugging Face class. {explanation or 'See docs/from-huggingface.md.'}"
        candidates = list(self._config_classes)
        modules = self._modules | {name: sys.modules[name] for name in _PREIMPORTED_PACKAGES if name in sys.modules}
        for module_name, module in modules.items():
            candidates += [f"{module_name}.{name}" for name in dir(module) if not name.startswith("_")]
        suggestion = did_you_mean(selector, candidates) or " Import its module, and write MODULE.NAME."
        return f"There is no function or class {selector}.{suggestion}"

    def _check_macros(self) -> None:
        used_names = {macro.name for binding in self._all_bindings for macro in find_nested(binding.value, Macro)}
        for name in sorted(used_names - self._macros.keys()):
            self._get_constant(name)
        for name in self._macros:
            if name in KNOWN_MACROS or name in used_names:
                continue
            if find_t5x_line(name):
                raise create_t5x_error(f"The gin macro {name}")
            suggestion = did_you_mean(name, KNOWN_MACROS)
            explanation = explain_huggingface_name(name)
            if explanation and name.upper() not in KNOWN_MACROS:
                suggestion = f" {explanation}"
            raise UserError(f"Nothing uses the gin macro {name}.{suggestion}")

    def _get_constant(self, name: str) -> Any:
        if name in ("gin.REQUIRED", "REQUIRED"):
            return gin.REQUIRED
        try:
            return gin.query_parameter(name)
        except (ValueError, KeyError):
            raise UserError(f"%{name} is used but never set.{did_you_mean(name, self._macros)}") from None

    def _find_global_bindings(self) -> list[Binding]:
        global_bindings = []
        for binding in self.bindings.values():
            definition = self._definitions[binding.selector] if binding.parameter else None
            if definition is None or self._is_config_class(definition) or self.is_referenced(definition):
                continue
            if _find_registered(binding.selector) is None:
                raise binding.location.create_error(f"{binding.name} has no effect: nothing uses @{binding.selector}.")
            global_bindings.append(binding)
        return global_bindings

    def is_referenced(self, definition: Any) -> bool:
        """Returns whether any statement, even an overridden one, refers to a function or class."""
        return id(definition) in self._referenced_ids

    def evaluate(self, binding: Binding, scope: str = "") -> Any:
        """Returns the value of a binding.

        Raises:
            MissingValueError: It depends on a `%gin.REQUIRED`.
            UserError: It depends on itself, or a component's constructor fails.
        """
        try:
            return self._evaluate_binding(binding, scope)
        except RecursionError:
            raise UserError(f"{binding.name} depends on a value that is defined by itself. Set that value.") from None

    def _evaluate_binding(self, binding: Binding, scope: str) -> Any:
        return self._evaluate_value(binding.value, binding, scope)

    def _evaluate_value(self, value: Any, binding: Binding, scope: str) -> Any:
        if isinstance(value, Macro) and value.name in self._macros:
            return self._evaluate_binding(self._macros[value.name], "")
        if isinstance(value, Macro):
            value = self._get_constant(value.name)
        if value is gin.REQUIRED:
            raise MissingValueError(binding.name)
        if isinstance(value, Reference):
            return self._build_component(value, binding.location, value.scope or scope)
        if type(value) in (list, tuple):
            return type(value)(self._evaluate_value(item, binding, scope) for item in value)
        if type(value) is dict:
            return dict(self._evaluate_value(item, binding, scope) for item in value.items())
        return value

    def _build_component(self, reference: Reference, location: Location, scope: str) -> Any:
        definition = self._find_definition(reference.selector, location)
        is_config_class = self._is_config_class(definition)
        # As in gin, the scope a/b inherits the bindings of a and the unscoped ones.
        scope_parts = scope.split("/") if scope else []
        bindings: dict[str, Binding] = {}
        for depth in range(len(scope_parts) + 1):
            bindings |= self._parameters.get(("/".join(scope_parts[:depth]), id(definition)), {})
        arguments = {name: self._evaluate_binding(binding, scope) for name, binding in bindings.items()}
        if is_config_class:
            for name, binding in bindings.items():
                arguments[name] = validate_field(definition, name, arguments[name], binding.name)
        if not reference.is_call:
            return functools.partial(definition, **arguments) if arguments else definition
        try:
            component = definition(**arguments)
        except (TypeError, ValueError) as error:
            raise location.create_error(f"@{reference.selector}() failed: {error}") from error
        if not is_config_class:
            record_call(component, definition, arguments)
        return component

    def apply_global_bindings(self) -> None:
        """Binds the parameters of the user's own configurables in gin, after undoing those of the previous call."""
        with gin.unlock_config():
            while _overwritten_globals:
                gin.bind_parameter(*_overwritten_globals.popitem())
            for binding in self._global_bindings:
                value = self.evaluate(binding, binding.scope)
                parameter = inspect.signature(self._definitions[binding.selector]).parameters.get(binding.parameter)
                default = gin.REQUIRED if parameter is None else parameter.default
                previous = gin.get_bindings(binding.name.rpartition(".")[0]).get(binding.parameter, default)
                try:
                    gin.bind_parameter(binding.name, value)
                except ValueError as error:  # The configurable's allowlist or denylist excludes the parameter.
                    raise binding.location.create_error(str(error).splitlines()[0]) from None
                if previous is not inspect.Parameter.empty and previous is not gin.REQUIRED:
                    _overwritten_globals[binding.name] = previous

    def format_user_statements(self) -> tuple[str, ...]:
        """Returns gin for what a job's fields do not hold: the imports and the global bindings."""
        writer = GinWriter(scope_prefix="global_")
        for name in self._module_names:
            writer.add_import(name)
        for binding in self._global_bindings:
            writer.add_binding(binding.name, self.evaluate(binding, binding.scope))
        return tuple(line for line in writer.format().splitlines() if line)


def _get_loaded_module(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return sys.modules[name]
    path = Path(name).expanduser().resolve()
    modules: Iterable[ModuleType] = list(sys.modules.values())
    files = ((module, getattr(module, "__dict__", {}).get("__file__") or "") for module in modules)
    return next(module for module, file in files if file.endswith(path.name) and Path(file).resolve() == path)


def _get_nested_attribute(module: ModuleType, path: str) -> Any:
    """Returns None if there is no such attribute, and the function itself in place of gin's wrapper around it."""
    value: Any = module
    for name in path.split("."):
        value = getattr(value, name, None)
    if value is not None and not hasattr(value, "__qualname__"):
        record_constant(value, module.__name__, path)
    is_gin_wrapper = inspect.isfunction(value) and value.__code__.co_name == "gin_wrapper"
    return vars(value)["__wrapped__"] if is_gin_wrapper else value
