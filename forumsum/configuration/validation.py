"""Validates the frozen dataclasses that hold all settings against their annotations."""

import dataclasses
import functools
import inspect
import math
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal

import msgspec

from forumsum.configuration.huggingface_names import explain_huggingface_name
from forumsum.errors import UserError, did_you_mean

_SCALAR_TYPES = (type(None), bool, int, float, str)


def check_field_names(config_class: type, names: Iterable[str]) -> None:
    """Raises a UserError for a name that is not a field. It suggests our name for a Hugging Face one or a typo."""
    field_names = [field.name for field in dataclasses.fields(config_class)]
    for name in names:
        if name not in field_names:
            explanation = explain_huggingface_name(name)
            suggestion = f" {explanation}" if explanation else did_you_mean(name, field_names)
            raise UserError(f"{config_class.__name__} has no setting {name}.{suggestion}")


def reject_unknown_settings[T](config_class: type[T]) -> type[T]:
    """Class decorator, above `@dataclass`, that passes the constructor's keywords through `check_field_names`."""
    initialize = config_class.__init__

    @functools.wraps(initialize)
    def check_and_initialize(self: T, *args: Any, **kwargs: Any) -> None:
        check_field_names(type(self), kwargs)
        initialize(self, *args, **kwargs)

    config_class.__init__ = check_and_initialize  # type: ignore[method-assign, assignment]
    return config_class


@functools.cache
def get_field_types(config_class: type) -> dict[str, Any]:
    """Returns each field's annotation, with its constraints."""
    return typing.get_type_hints(config_class, include_extras=True)


def get_union_members(annotation: Any) -> list[Any]:
    """Returns the alternatives of a union, through type aliases. Any other annotation is its own single member."""
    if isinstance(annotation, typing.TypeAliasType):
        return get_union_members(annotation.__value__)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [member for argument in typing.get_args(annotation) for member in get_union_members(argument)]
    return [annotation]


def _is_plain_type(annotation: Any) -> bool:
    """Returns whether `annotation` describes JSON-like data, which msgspec validates."""
    origin = typing.get_origin(annotation)
    arguments = [argument for argument in typing.get_args(annotation) if argument is not ...]
    if origin is Annotated:
        return _is_plain_type(arguments[0])
    if origin in (tuple, list, Sequence):
        return all(_is_plain_type(member) for argument in arguments for member in get_union_members(argument))
    return origin in (Literal, dict) or annotation in _SCALAR_TYPES


def _matches_type(value: Any, annotation: Any) -> bool:
    """Returns whether a component or in-memory data fits one member of a field's annotation."""
    origin = typing.get_origin(annotation) or annotation
    if annotation is Any:
        return True
    if _is_plain_type(annotation):
        return type(value) is annotation
    if origin is Callable:
        return callable(value)
    if origin in (tuple, list, Sequence) and typing.get_args(annotation):
        item_types = get_union_members(typing.get_args(annotation)[0])
        if not isinstance(value, list | tuple):
            return False
        return all(any(_matches_type(item, item_type) for item_type in item_types) for item in value)
    if getattr(origin, "_is_protocol", False):
        methods = [name for name in vars(origin) if name == "__call__" or not name.startswith("_")]
        return not isinstance(value, type) and all(hasattr(value, name) for name in methods)
    return isinstance(origin, type) and isinstance(value, origin)


def _describe_type(annotation: Any) -> str:
    origin = typing.get_origin(annotation) or annotation
    if origin is Callable:
        return "a function"
    if origin is Iterable:
        return "a list of rows"
    if origin in (tuple, list, Sequence) and typing.get_args(annotation):
        item_types = get_union_members(typing.get_args(annotation)[0])
        return f"a list, each item {' or '.join(map(_describe_type, item_types))}"
    return f"an instance of {getattr(origin, '__name__', origin)}"


def _format_value(value: Any) -> str:
    """Returns a short form of `value`. Rows are left out: they can be large and private."""
    items = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, _SCALAR_TYPES):
        return repr(value)
    if all(isinstance(item, _SCALAR_TYPES) for item in items):
        return reprlib.repr(value)
    classes = [item for item in items if inspect.isclass(item)]
    if classes:
        return f"the class {classes[0].__name__} (write {classes[0].__name__}() for an instance)"
    return f"this {type(value).__name__}"


def _get_choices(members: list[Any]) -> list[str]:
    literals = [member for member in members if typing.get_origin(member) is Literal]
    return [str(choice) for literal in literals for choice in typing.get_args(literal)]


def validate_field(config_class: type, field: str, value: Any, label: str) -> Any:
    """Converts `value` to the type of a field. Components and in-memory data are type-checked and passed through.

    Args:
        config_class: A config dataclass.
        field: The name of one of its fields.
        value: The value to validate.
        label: What an error calls the setting, such as a macro's name.

    Raises:
        UserError: The field does not exist, or `value` does not fit its annotation.
    """
    check_field_names(config_class, [field])
    members = get_union_members(get_field_types(config_class)[field])
    plain_types = [member for member in members if _is_plain_type(member)]
    object_types = [member for member in members if not _is_plain_type(member)]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif getattr(value, "shape", None) == ():  # A NumPy scalar.
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        raise UserError(f"{label} cannot be {value!r}. Give a finite number.")

    if not isinstance(value, _SCALAR_TYPES):
        for object_type in object_types:
            if not _matches_type(value, object_type):
                continue
            if dataclasses.is_dataclass(object_type) and type(value) is object_type:
                return validate_config(value)
            is_component_list = field != "data" and isinstance(value, list)
            return tuple(value) if is_component_list else value

    if isinstance(value, dict):  # gin's spelling of a nested dataclass, such as `Study.published`.
        plain_types += [member for member in object_types if dataclasses.is_dataclass(member)]
    alternatives = [_describe_type(object_type) for object_type in object_types]
    reason = f"Give {' or '.join(alternatives)}"
    if plain_types:
        try:
            # Not strict for a float, so that 1e4 is accepted as a number of steps.
            return msgspec.convert(value, typing.Union[*plain_types], strict=not isinstance(value, float))
        except msgspec.ValidationError as error:
            choices = _get_choices(plain_types)
            if choices:
                reason = ", or ".join([f"Choose one of {', '.join(choices)}", *alternatives])
            elif plain_types != [type(None)]:
                reason = str(error).replace("`", "").replace("null", "None")
    raise UserError(f"{label} cannot be {_format_value(value)}. {reason}.")


def replace_validated[T](config: T, **changes: Any) -> T:
    """Returns a copy of `config` with `changes`, each validated by `validate_field`."""
    config_class = type(config)
    values = {
        name: validate_field(config_class, name, value, f"{config_class.__name__}.{name}")
        for name, value in changes.items()
    }
    return dataclasses.replace(config, **values)  # type: ignore[type-var]


def validate_config[T](config: T) -> T:
    """Returns a copy of `config` with every field validated, those of nested configs included."""
    return replace_validated(config, **vars(config))
