"""Recognizes gin that was written for T5X, so that its error can point to the guide."""

import re

from forumsum.errors import UserError

T5X_PACKAGES = ("t5x", "flaxformer", "__gin__", "__main__")
_MACROS = (
    "MIXTURE_OR_TASK_MODULE|USE_CACHED_TASKS|INFER_OUTPUT_DIR|EVAL_STEPS|EVALUATOR_[A-Z_]+|JSON_WRITE_N_RESULTS|"
    "USE_HARDWARE_RNG|LOSS_NORMALIZING_FACTOR|Z_LOSS|OPTIMIZER"
)
_CONFIGURABLES = (
    r"DatasetConfig|(?:Save|Restore)?CheckpointConfig|\w*PjitPartitioner|(?:EncoderDecoder|DecoderOnly)Model|T5Config|"
    r"(?:train|eval|infer)_script|trainer\.Trainer|num_microbatches|create_learning_rate_scheduler|Adafactor|"
    r"beam_search|seqio\.(?:Evaluator|SentencePieceVocabulary)"
)
_PACKAGE = f"(?:{'|'.join(T5X_PACKAGES)})"
_T5X_PATTERN = re.compile(
    rf"""^\s*(?:(?:from|import)\s+{_PACKAGE}\b|include\s+["']{_PACKAGE}/|(?:train|evaluate|infer)\.\w+\s*=)"""
    rf"""|(?<![\w"'])(?:{_MACROS}|{_CONFIGURABLES})\b"""
)


def create_t5x_error(location: str) -> UserError:
    """Returns the error for T5X gin at `location`."""
    return UserError(f"{location} was written for T5X. docs/from-t5x.md shows the equivalent settings.")


def find_t5x_line(text: str) -> int | None:
    """Returns the number of the first line with a T5X name. Call it only for invalid gin: users may reuse the names."""
    for number, line in enumerate(text.split("\n"), 1):
        if _T5X_PATTERN.search(line.partition("#")[0]):
            return number
    return None
