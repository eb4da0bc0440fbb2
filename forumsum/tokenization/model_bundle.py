"""A model with its tokenizer, whether it came from a run, from Hugging Face or from random initialization."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

from forumsum.errors import UserError
from forumsum.models.config import Architecture
from forumsum.tokenization.tokenizer import Tokenizer

if TYPE_CHECKING:  # Reading data must not import JAX.
    from forumsum.models.weights import Weights


@dataclasses.dataclass(frozen=True)
class Model:
    """An architecture with its tokenizer and lazily loaded weights.

    Attributes:
        name: The name or path that the user gave.
        config: The architecture.
        tokenizer: The tokenizer.
        load_weights: Reads the float32 weights.
        force_bos: Decoding forces `config.bos_id`, if set, as the first token. False for a Hugging Face checkpoint
            without `forced_bos_token_id`. True for a run's checkpoints, because every training target starts with BOS.
    """

    name: str
    config: Architecture
    tokenizer: Tokenizer
    load_weights: Callable[[], "Weights"]
    force_bos: bool = True

    def __post_init__(self) -> None:
        self.config.check()
        # JAX would silently clamp an id that is out of range.
        if len(self.tokenizer.pieces) > self.config.vocab_size:
            raise UserError(
                f"The tokenizer of {self.name} has {len(self.tokenizer.pieces):,} ids, but the model's vocab_size is "
                f"{self.config.vocab_size:,}. Use the tokenizer that the model was trained with."
            )
