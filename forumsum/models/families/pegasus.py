"""Pegasus (Zhang et al., 2020) and Pegasus-X (Phang et al., 2022). `Architecture`'s own defaults are Pegasus-Base."""

import dataclasses
from typing import TYPE_CHECKING, Any

from forumsum.models.families import bart
from forumsum.models.families.base import DropoutAxes, ModelFamily
from forumsum.models.huggingface.mapping import COMMON_FIXED_FIELDS

if TYPE_CHECKING:
    from forumsum.models.config import Architecture
    from forumsum.models.weights import Weights

_TRANSFORMERS_NORM_EPSILON = 1e-5
# Block attention is implemented as a mask over whole rows, so its memory is quadratic in the length.
_MAX_BLOCK_ATTENTION_POSITIONS = 4096
_CONFIG_DEFAULTS = {"scale_embedding": False, "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
_FIXED_FIELDS = (*COMMON_FIXED_FIELDS, "gated", "scale_output")


class PegasusMapping(bart.BartMapping):
    def find_unsupported_fields(self, architecture: "Architecture") -> list[str]:
        # `prepare_export` handles a missing `start_id`.
        fields = [field for field in super().find_unsupported_fields(architecture) if field != "start_id"]
        if architecture.norm_epsilon > _TRANSFORMERS_NORM_EPSILON:
            fields.append("norm_epsilon")
        if architecture.positions == "relative":
            fields.append("positions")
        return fields

    def prepare_export(self, architecture: "Architecture", weights: "Weights") -> tuple["Architecture", "Weights"]:
        """Adds the attention biases and position tables that the original Pegasus lacks.

        The `transformers` decoder starts from the embedding of id 0. Subtracting that from the first position
        embedding leaves the original's zero vector. The larger norm epsilon changes a logit by about 1e-5 of its size.
        """
        import numpy as np

        from forumsum.models.positions import compute_sinusoidal_table
        from forumsum.models.weights import get_weight_shapes

        start_id = architecture.start_id or 0
        exported = dataclasses.replace(architecture, attention_bias=True, positions="learned", start_id=start_id)
        zeros = {name: np.zeros(spec.shape, np.float32) for name, spec in get_weight_shapes(exported).items()}
        weights = zeros | weights
        if architecture.positions != "learned":
            for stack in ("encoder", "decoder"):
                weights[f"{stack}/positions"] = compute_sinusoidal_table(architecture, architecture.max_positions)
        if architecture.start_id is None:
            scale = architecture.hidden_size**0.5 if architecture.scale_embedding else 1
            table = np.array(weights["decoder/positions"])
            table[0] -= weights["embedding"][0] * scale
            weights["decoder/positions"] = table
        return exported, weights


class PegasusXMapping(bart.BartMapping):
    def matches(self, architecture: "Architecture") -> bool:
        return architecture.global_tokens > 0

    def finish_import(
        self, architecture: "Architecture", config_json: dict[str, Any], model_name: str
    ) -> "Architecture":
        architecture = super().finish_import(architecture, config_json, model_name)
        max_positions = min(architecture.max_positions, _MAX_BLOCK_ATTENTION_POSITIONS)
        return dataclasses.replace(architecture, max_positions=max_positions)

    def find_unsupported_fields(self, architecture: "Architecture") -> list[str]:
        fields = super().find_unsupported_fields(architecture)
        if architecture.norm_epsilon > _TRANSFORMERS_NORM_EPSILON:
            fields.append("norm_epsilon")
        return fields


PEGASUS = ModelFamily(
    name="pegasus",
    dropout_axes=DropoutAxes(hidden=(1,), attention=(0, 1)),
    huggingface=(
        PegasusXMapping(
            model_type="pegasus_x",
            model_class="PegasusXForConditionalGeneration",
            config_keys={
                **bart.CONFIG_KEYS,
                "global_tokens": "num_global_tokens",
                "block_size": "block_size",
                "staggered": "stagger_local_blocks",
            },
            tensor_rules=(
                (r"/global_tokens$", "/embed_global/weight"),
                (r"/global_norm/", "/global_self_attn_layer_norm/"),
                *bart.TENSOR_RULES,
            ),
            architecture={"norm_epsilon": _TRANSFORMERS_NORM_EPSILON},
            fixed_fields=(*_FIXED_FIELDS, "positions", "attention_bias", "output_bias"),
            config_defaults={**_CONFIG_DEFAULTS, "scale_embedding": True},
            has_bos=False,
        ),
        PegasusMapping(
            model_type="pegasus",
            model_class="PegasusForConditionalGeneration",
            config_keys=bart.CONFIG_KEYS,
            tensor_rules=bart.TENSOR_RULES,
            architecture={"attention_bias": True, "norm_epsilon": _TRANSFORMERS_NORM_EPSILON, "positions": "sines"},
            fixed_fields=_FIXED_FIELDS,
            config_defaults=_CONFIG_DEFAULTS,
            has_bos=False,
        ),
    ),
)
