"""Builds a job from gin files and bindings, and formats a job as gin."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forumsum.configuration.components import get_instance_fields, is_config, is_in_memory_data
from forumsum.configuration.gin_parser import Binding, GinParser, Reference, Statement
from forumsum.configuration.gin_resolver import GinResolver, MissingValueError
from forumsum.configuration.gin_writer import GinWriter, Required, Verbatim, has_user_definition
from forumsum.configuration.macros import FEATURE_LENGTH_FIELDS, FEATURE_LENGTHS, MACROS, OVERRIDING_FIELDS
from forumsum.configuration.validation import validate_field
from forumsum.data.objective import Objective
from forumsum.data.task_discovery import load_modules
from forumsum.decoding.config import Decoding
from forumsum.distributed.mesh import Sharding
from forumsum.errors import UserError
from forumsum.models.config import Architecture
from forumsum.models.families.registry import get_model_family
from forumsum.sources.options import ReadOptions
from forumsum.tokenization.preprocessor import Text
from forumsum.training.config import Job, Training, Validation


@dataclasses.dataclass(frozen=True)
class EvalPaths:
    """The settings that only `eval` has."""

    model: str | None = None
    out: str | None = None


SECTIONS: dict[str, type] = {
    "training": Training,
    "validation": Validation,
    "objective": Objective,
    "text": Text,
    "decoding": Decoding,
    "sharding": Sharding,
    "reading": ReadOptions,
}
"""The fields of a `Job` that are config classes themselves."""

CONFIG_CLASSES: dict[str, type] = {cls.__name__: cls for cls in (Job, *SECTIONS.values(), Architecture)}

_MACRO_BY_SETTING = {setting: macro for macro, setting in MACROS.items()}
_REQUIRED_FLAGS = {"out": "--out DIR", "data": "--data DATA"}


class Settings:
    """Only the settings that the user gave, so that the others can come from a checkpoint or from the defaults."""

    def __init__(self, statements: Sequence[Statement], extra_classes: Sequence[type] = ()) -> None:
        """Imports the statements' modules and evaluates their bindings.

        Args:
            statements: In order of increasing precedence.
            extra_classes: Config classes that gin may set besides a job's, such as `Study`.

        Raises:
            UserError: A name is unknown or a value is invalid.
        """
        self._statements = statements
        self._extra_classes = extra_classes
        classes = CONFIG_CLASSES | {cls.__name__: cls for cls in extra_classes}
        self._resolver = GinResolver(statements, classes, load_modules)
        self._classes = classes | {EvalPaths.__name__: EvalPaths}
        self._fields: dict[type, dict[str, Any]] = {cls: {} for cls in self._classes.values()}
        self._missing: dict[tuple[type, str], MissingValueError] = {}
        for name, binding in self._resolver.bindings.items():
            self._apply_binding(name, binding)
        self._resolver.apply_global_bindings()

    @classmethod
    def from_job(cls, job: Job, extra_classes: Sequence[type] = ()) -> "Settings":
        """Returns the settings in which `job` differs from the defaults."""
        parser = GinParser()
        parser.parse_line("\n".join(job.gin_statements), "Job.gin_statements")
        bindings = []
        for config_class, name, value in _iterate_fields(job):
            default = next(field.default for field in dataclasses.fields(config_class) if field.name == name)
            if isinstance(value, Architecture):
                value = Reference("", Architecture.__name__, is_call=True)
            if config_class is Architecture or type(value) is not type(default) or value != default:
                bindings.append(Binding.from_name(f"{config_class.__name__}.{name}", value))
        # In a job, `steps` takes precedence over `epochs`, so it must be the later binding.
        bindings.sort(key=lambda binding: binding.name not in OVERRIDING_FIELDS)
        return cls([*parser.statements, *bindings], extra_classes)

    def override(self, values: Mapping[str, Any]) -> "Settings":
        """Returns these settings with Python values bound to macros or to `Class.field` names."""
        bindings = [Binding.from_name(name, value) for name, value in values.items()]
        return Settings([*self._statements, *bindings], self._extra_classes)

    def get_fields(self, config_class: type) -> dict[str, Any]:
        """Returns the fields of `config_class` that the user set."""
        return dict(self._fields[config_class])

    def apply_to[T](self, config: T) -> T:
        """Returns `config` with the fields that the user set."""
        return dataclasses.replace(config, **self._fields[type(config)])  # type: ignore[type-var]

    def apply_global_bindings(self) -> None:
        """Makes these the settings of the user's own configurables again, after other settings were loaded."""
        self._resolver.apply_global_bindings()

    def check_required(self, config_class: type | None = None) -> None:
        """Raises a UserError if a setting, of any class or of `config_class`, is still `%gin.REQUIRED`."""
        errors = [error for (owner, _), error in self._missing.items() if config_class in (None, owner)]
        if errors:
            raise errors[0]

    def build_job(self) -> Job:
        """Returns the job.

        Raises:
            UserError: A required setting has no value, or a setting of `eval` has one.
        """
        if any(self._fields[EvalPaths].values()):
            raise UserError(
                "CHECKPOINT_PATH and EVAL_OUTPUT_DIR are for `forumsum eval`. Training takes INITIAL_CHECKPOINT_PATH."
            )
        for field, flag in _REQUIRED_FLAGS.items():
            value = self._fields[Job].get(field, "")
            if isinstance(value, str) and not value:
                macro = _MACRO_BY_SETTING[f"Job.{field}"]
                raise UserError(f"{macro} is not set. Give {flag} or --gin.{macro}=...")
        self.check_required()
        fields: dict[str, Any] = {name: self.apply_to(cls()) for name, cls in SECTIONS.items()}
        fields["gin_statements"] = self._resolver.format_user_statements()
        return Job(**fields | self._fields[Job])

    def _apply_binding(self, name: str, binding: Binding) -> None:
        class_name, _, field = MACROS.get(name, name).rpartition(".")
        if name == FEATURE_LENGTHS:
            self._apply_feature_lengths(binding)
        elif class_name == Architecture.__name__:  # The reference evaluates these.
            if not self._resolver.is_referenced(Architecture):
                raise UserError(f"{name} applies only to MODEL = @Architecture(). A pretrained model has its own.")
        elif class_name in self._classes:
            config_class = self._classes[class_name]
            try:
                self._set_field(config_class, field, self._resolver.evaluate(binding), name)
            except MissingValueError as error:
                self._mark_missing(config_class, field, error)

    def _apply_feature_lengths(self, binding: Binding) -> None:
        try:
            lengths = self._resolver.evaluate(binding)
        except MissingValueError as error:
            for field in FEATURE_LENGTH_FIELDS.values():
                self._mark_missing(Text, field, error)
            return
        if lengths is None:
            lengths = {}
        if not isinstance(lengths, Mapping) or not lengths.keys() <= FEATURE_LENGTH_FIELDS.keys():
            example = {"inputs": 512, "targets": 128}
            raise UserError(f'{FEATURE_LENGTHS} cannot be {lengths!r}. Write it as "{example}".')
        for feature, field in FEATURE_LENGTH_FIELDS.items():
            self._set_field(Text, field, lengths.get(feature), FEATURE_LENGTHS)

    def _set_field(self, config_class: type, field: str, value: Any, label: str) -> None:
        self._fields[config_class][field] = validate_field(config_class, field, value, label)
        self._missing.pop((config_class, field), None)
        overriding_field = OVERRIDING_FIELDS.get(f"{config_class.__name__}.{field}")
        if overriding_field and value is not None:
            self._set_field(config_class, overriding_field, None, label)

    def _mark_missing(self, config_class: type, field: str, error: MissingValueError) -> None:
        self._fields[config_class].pop(field, None)
        self._missing[config_class, field] = error


def load_settings(
    gin_files: str | Path | Sequence[str | Path] = (),
    bindings: str | Sequence[str] | Mapping[str, Any] = (),
    search_paths: Sequence[str | Path] = (),
    extra_classes: Sequence[type] = (),
) -> Settings:
    """Returns the settings of gin files and bindings. The arguments are those of `load_job` and `Settings`."""
    parser = GinParser(search_paths)
    for name in [gin_files] if isinstance(gin_files, str | Path) else gin_files:
        parser.parse_file(name)
    if isinstance(bindings, Mapping):
        parser.statements += [Binding.from_name(name, value) for name, value in bindings.items()]
    else:
        for line in [bindings] if isinstance(bindings, str) else bindings:
            parser.parse_line(line, line)
    return Settings(parser.statements, extra_classes)


def load_job(
    gin_files: str | Path | Sequence[str | Path] = (),
    bindings: str | Sequence[str] | Mapping[str, Any] = (),
    search_paths: Sequence[str | Path] = (),
) -> Job:
    """Builds a job from gin, as `forumsum train` does.

    Args:
        gin_files: One file or several, of which later ones take precedence. The shipped files are found by name.
        bindings: Overrides of the files: lines of gin, or a dictionary from gin names to Python values.
        search_paths: Further directories that hold gin files.

    Raises:
        UserError: A file is missing or invalid, a name is unknown, or a value is invalid or missing.
    """
    return load_settings(gin_files, bindings, search_paths).build_job()


def _iterate_fields(job: Job) -> Iterator[tuple[type, str, Any]]:
    """Yields the class, name and value of each setting, in the order of `config.gin`."""
    for name, value in get_instance_fields(job).items():
        if name not in SECTIONS and name != "gin_statements":
            yield Job, name, value
    configs = [(cls, getattr(job, name)) for name, cls in SECTIONS.items()]
    if is_config(job.model):
        configs.append((Architecture, job.model))
    for config_class, config in configs:
        for name, value in get_instance_fields(config).items():
            yield config_class, name, value


def _find_family_definition(name: str) -> Any:
    """Returns a user's family itself where gin can refer to it, since another process may not have it registered."""
    with contextlib.suppress(UserError):
        family = get_model_family(name)
        if has_user_definition(family):
            return family
    return name


def format_gin(job: Job) -> str:
    """Returns a self-contained gin file that describes `job`.

    Importable components become imports and references. What gin cannot express, such as a lambda or in-memory data,
    becomes `%gin.REQUIRED` with a comment.
    """
    writer = GinWriter()
    for line in job.gin_statements:
        writer.add_line(line)
    previous_class = None
    for config_class, field, value in _iterate_fields(job):
        if config_class is not previous_class:
            writer.add_line()
            previous_class = config_class
        setting = f"{config_class.__name__}.{field}"
        if is_in_memory_data(field, value):
            value = Required(f"in-memory data ({type(value).__name__})")
        elif isinstance(value, Architecture):
            value = Verbatim("@Architecture()")
        elif setting == "Architecture.family":
            value = _find_family_definition(value)
        elif setting == "Validation.selection_direction" and value == job.validation.default_selection_direction:
            value = None  # It must follow the metric, if this file is reused with another.
        elif setting in OVERRIDING_FIELDS and value is not None:
            # Read back after the field that overrides it, this value would win.
            section = job.training if config_class is Training else job.decoding
            value = value if getattr(section, OVERRIDING_FIELDS[setting]) is None else None
        writer.add_binding(_MACRO_BY_SETTING.get(setting, setting), value)
    return writer.format()
