"""The contract of a model family. All families share one network, and differ only in what is recorded here."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from forumsum.errors import UserError
from forumsum.models.huggingface.mapping import HuggingFaceMapping


@dataclasses.dataclass(frozen=True)
class DropoutAxes:
    """The axes along which dropout masks are broadcast. By default every value is dropped independently.

    Attributes:
        hidden: Axes of activations of shape [rows, length, features].
        attention: Axes of attention weights of shape [rows, heads, queries, keys].
        stack_output: Whether the outputs of the encoder and of the decoder get dropout too.
    """

    hidden: tuple[int, ...] = ()
    attention: tuple[int, ...] = ()
    stack_output: bool = False


@dataclasses.dataclass(frozen=True)
class ModelFamily:
    """Everything that varies by model family.

    Attributes:
        name: The value of `Architecture.family`, which runs and exports store.
        architecture: The family's defaults for `Architecture` fields, where they are not Pegasus-Base's.
        dropout_axes: How dropout masks are broadcast.
        prefix: The default of `Text.prefix`.
        default_learning_rate: For fine-tuning with AdamW at a hidden size of 768.
        huggingface: The `transformers` model types that the family is imported from. An export uses the first whose
            `matches` accepts the architecture.
    """

    name: str
    architecture: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    dropout_axes: DropoutAxes = DropoutAxes()
    prefix: str = ""
    default_learning_rate: float = 1e-4
    huggingface: tuple[HuggingFaceMapping, ...] = dataclasses.field(default=(), hash=False)

    def derive(
        self,
        name: str,
        *,
        architecture: Mapping[str, Any] | None = None,
        model_type: str | None = None,
        model_class: str | None = None,
        **changes: Any,
    ) -> "ModelFamily":
        """Returns a new family that is based on this one.

        Args:
            name: The new family's name.
            architecture: `Architecture` defaults that override this family's.
            model_type: A `transformers` model type that has this family's config keys and tensor names, and
                hard-codes `architecture`. By default the new family is exported as this one is.
            model_class: The `transformers` class of `model_type`.
            **changes: Other attributes of `ModelFamily`.

        Raises:
            UserError: If only one of `model_type` and `model_class` is given, or there is no mapping to base them on.
        """
        overrides = dict(architecture or {})
        if model_type or model_class:
            if not (model_type and model_class and self.huggingface):
                raise UserError(
                    f"Model family {name!r} needs both model_type and model_class, and a base family that has a "
                    "Hugging Face mapping."
                )
            base = self.huggingface[-1]
            mapping = dataclasses.replace(
                base, model_type=model_type, model_class=model_class, architecture={**base.architecture, **overrides}
            )
            changes["huggingface"] = (mapping,)
        return dataclasses.replace(self, name=name, architecture={**self.architecture, **overrides}, **changes)
