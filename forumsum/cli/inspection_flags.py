"""The flags that `stats` and `show` share."""

import argparse
from typing import TYPE_CHECKING

from forumsum.cli.data_flags import add_data_flags, apply_data_flags
from forumsum.cli.gin_flags import add_gin_flags, read_settings
from forumsum.errors import UserError
from forumsum.sources.options import ReadOptions

if TYPE_CHECKING:
    from forumsum.pipeline.inspection.model_inputs import ModelInputInspector


def add_inspection_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="a run directory, a Hugging Face directory, a hub name or a .model file")
    parser.add_argument("--prefix", help="goes before every input (default: the model's own)")
    add_gin_flags(parser)
    add_data_flags(parser)


def apply_inspection_flags(
    args: argparse.Namespace, objective: str | None = None
) -> tuple[ReadOptions, "ModelInputInspector | None"]:
    """Returns the options for reading files, and an inspector if --model is given."""
    read_options = apply_data_flags(args)
    if args.prefix is not None and not args.model:
        raise UserError("--prefix goes before a model's input. Give --model MODEL too.")
    if objective and not args.model:
        raise UserError("What --objective masks depends on a model's tokens. Give --model MODEL too.")
    if not (args.model or args.gin_file or args.gin_bindings or args.gin_values):
        return read_options, None  # The gin settings import JAX.

    from forumsum.data.objective import Objective
    from forumsum.pipeline.inspection.model_inputs import ModelInputInspector
    from forumsum.tokenization.preprocessor import Text
    from forumsum.training.config import Training
    from forumsum.training.initial_model import load_model_or_vocabulary

    settings = read_settings(args, {"Text.prefix": args.prefix, "OBJECTIVE": objective}, read_options)
    read_options = settings.apply_to(ReadOptions())
    if not args.model:
        return read_options, None
    loaded = load_model_or_vocabulary(args.model)
    inspector = ModelInputInspector(
        loaded.model,
        text=settings.apply_to(Text()),
        inherited=loaded.text,
        objective=settings.apply_to(Objective()),
        seed=settings.apply_to(Training()).seed,
    )
    return read_options, inspector
