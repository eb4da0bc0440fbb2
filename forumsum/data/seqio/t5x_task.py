"""Runs a SeqIO task that was written for T5X, with its own preprocessors, vocabulary and metrics."""

import collections
import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from forumsum.conversations.types import Conversation, Turn
from forumsum.data.seqio.finite_dataset import read_finite_dataset
from forumsum.data.seqio.frameworks import deterministic_ops, seqio, tf, tfds
from forumsum.data.seqio.tfds_builders import format_unprepared_message, prepare_tfds, translate_tfds_errors
from forumsum.data.source import PostprocessedExample, check_split
from forumsum.errors import UserError
from forumsum.metrics.functions import compute_metrics
from forumsum.storage.permissions import register_input

log = logging.getLogger(__name__)

_SEED = 0
_FEATURES = ("inputs", "targets")
_DEFAULT_LENGTHS = {"inputs": 512, "targets": 128}


class T5xTask:
    """Implements `PretokenizedTask` for any SeqIO task."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self._logged_messages: set[str] = set()

    def check_available(self) -> None:
        """Raises a UserError with the remedy if the task cannot be read yet."""
        self._check_features(self._task.output_features)
        if not all(builder.is_prepared() for builder in self._get_builders()):
            raise UserError(format_unprepared_message(self._task.name))

    def prepare(self, source: str | None) -> None:
        """Builds the TFDS data sets that the task reads. `source` is the value of --from."""
        builders = self._get_builders()
        if not builders:
            raise UserError(f"The task {self._task.name} reads no TFDS data set, so there is nothing to prepare.")
        for builder in builders:
            prepare_tfds(builder, source)

    def get_splits(self) -> tuple[str, ...]:
        """Returns the split names."""
        return tuple(map(str, self._task.source.splits))

    def read(self, split: str) -> Iterator[Conversation]:
        """Streams the text that the task tokenizes, including its prefix."""
        try:
            examples = self._iterate_examples(split, None)
        except UserError:  # Some preprocessors, such as span corruption, require lengths.
            examples = self._iterate_examples(split, _DEFAULT_LENGTHS)
        return (self._create_conversation(key, example, split) for key, example in examples)

    def check_vocabulary(self, pieces: Sequence[str], model: str) -> None:
        for feature in _FEATURES:
            vocabulary = self._task.output_features[feature].vocabulary
            if isinstance(vocabulary, seqio.SentencePieceVocabulary):
                with self._translate_errors("load its vocabulary"):
                    task_pieces = vocabulary.tokenizer.IdToPiece(list(range(vocabulary.vocab_size)))
                name = vocabulary.sentencepiece_model_file
                difference = _describe_difference(task_pieces, pieces)
            else:
                name = type(vocabulary).__name__
                difference = "only a SentencePiece vocabulary can be a model's"
            if difference:
                raise UserError(
                    f"The task {self._task.name} tokenizes its {feature} with {name}, which is not the vocabulary of "
                    f"{model}: {difference}. Use a model with that vocabulary, or forumsum.register_task, which "
                    "serves any model."
                )

    def iterate_tokenized(
        self, split: str, input_length: int, target_length: int
    ) -> Iterator[tuple[Conversation, np.ndarray, np.ndarray]]:
        self._log_once(
            f"{self._task.name} is read once with a fixed seed: random preprocessors are frozen at one sample."
        )
        full_input_count = 0
        for key, example in self._iterate_examples(split, {"inputs": input_length, "targets": target_length}):
            inputs = np.asarray(example["inputs"], np.int32)
            targets = np.asarray(example["targets"], np.int32)
            conversation = self._create_conversation(key, example, split)
            full_input_count += len(inputs) == input_length
            # SeqIO appends EOS to an empty target too, which would then count as a summary.
            yield conversation, inputs, targets if conversation.summaries else targets[:0]
        if full_input_count:  # A preprocessor may truncate before SeqIO does, so the lost tokens cannot be counted.
            log.warning("%s: %d inputs fill the input length, and may be truncated.", self._task.name, full_input_count)

    def postprocess(
        self, split: str, predictions: dict[str, str], input_length: int, target_length: int
    ) -> dict[str, PostprocessedExample]:
        if self._task.postprocessor is None or not predictions:
            return {}
        results = {}
        for key, (target, output) in self._run_postprocessor(split, predictions, input_length, target_length).items():
            prediction = tf.compat.as_text(output) if isinstance(output, str | bytes) else predictions[key]
            results[key] = PostprocessedExample(prediction, _extract_texts(target))
        return results

    def compute_metrics(
        self,
        split: str,
        predictions: dict[str, str],
        input_length: int,
        target_length: int,
        compute_scores: Callable[[], Sequence[float]] | None = None,
    ) -> dict[str, float]:
        task = self._task
        metric_fns = list(task.predict_metric_fns)
        if compute_scores is not None:
            metric_fns += task.score_metric_fns
        if len(task.metric_objs) > len(metric_fns):
            self._log_once(f"{task.name} has metrics whose inputs are not available. They are skipped.")
        if not metric_fns or not predictions:
            return {}
        pairs = self._run_postprocessor(split, predictions, input_length, target_length)
        targets, outputs = zip(*(pairs[key] for key in predictions), strict=True)
        return compute_metrics(metric_fns, targets=targets, predictions=outputs, compute_scores=compute_scores)

    def _run_postprocessor(
        self, split: str, predictions: dict[str, str], input_length: int, target_length: int
    ) -> dict[str, tuple[Any, Any]]:
        """Returns the postprocessed (target, prediction) of each id in `predictions`."""
        pairs = {}
        for key, example in self._iterate_examples(split, {"inputs": input_length, "targets": target_length}):
            if key in predictions:
                target = self._call_postprocessor(self._get_text(example, "targets"), example, is_target=True)
                pairs[key] = target, self._call_postprocessor(predictions[key], example, is_target=False)
                if len(pairs) == len(predictions):
                    return pairs
        raise UserError(
            f"Only {len(pairs)} of {len(predictions)} predictions have the id of an example in {self._task.name}'s "
            f"{split} split. If the task has changed since they were made, make them again."
        )

    def _call_postprocessor(self, text: str, example: Mapping[str, Any], *, is_target: bool) -> Any:
        with self._translate_errors("run its postprocess_fn"):
            return self._task.postprocess_fn(text, example=example, is_target=is_target)

    def _get_references(self, example: Mapping[str, Any], split: str) -> tuple[str, ...]:
        """Returns the references that `postprocess_fn` supplies, or else the target, so that a token store has them.

        A transformation that also applies to predictions is left to `postprocess`. As in T5X, reading the training
        split never calls `postprocess_fn`, which may need features that only the other splits have.
        """
        target = self._get_text(example, "targets")
        if not target:
            return ()
        if split != "train" and self._task.postprocessor is not None:
            references = _extract_texts(self._call_postprocessor(target, example, is_target=True))
            if references and references != _extract_texts(self._call_postprocessor(target, example, is_target=False)):
                return references
        return (target,)

    def _get_builders(self) -> list[Any]:
        if not isinstance(self._task.source, seqio.TfdsDataSource):
            return []
        loader = self._task.source.tfds_dataset
        with translate_tfds_errors(loader.name or self._task.name):
            if not loader.tfds_splits:
                return [loader.builder]
            # `loader.builder` does not cover a source whose splits come from several data sets.
            return [
                tfds.builder(name, data_dir=data_dir) if name else tfds.builder_from_directory(data_dir)
                for name, data_dir in dict.fromkeys(map(loader.get_split_params, loader.tfds_splits))
            ]

    def _check_features(self, names: Collection[str]) -> None:
        for feature in _FEATURES:
            if feature not in names:
                raise UserError(
                    f"The task {self._task.name} has no output feature {feature!r}. "
                    "A summarizer needs inputs and targets."
                )

    def _iterate_examples(self, split: str, lengths: Mapping[str, int] | None) -> Iterator[tuple[str, dict[str, Any]]]:
        check_split(self._task.name, split, self.get_splits())
        for builder in self._get_builders():
            register_input(builder.data_dir)
        with self._translate_errors("be read"):
            task = _make_seedable(self._task, split)
            with deterministic_ops(_SEED):
                dataset, examples = read_finite_dataset(task, split, lengths, _SEED)
        self._check_features(dataset.element_spec)  # A feature may be optional.
        return self._assign_ids(examples, split)

    def _assign_ids(self, examples: Iterator[Any], split: str) -> Iterator[tuple[str, dict[str, Any]]]:
        id_counts: collections.Counter[str] = collections.Counter()
        with self._translate_errors("be read"):
            for number, tensors in enumerate(examples, 1):
                example = tf.nest.map_structure(lambda x: x.numpy() if isinstance(x, tf.Tensor) else x, tensors)
                raw_id = example.get("id")
                if not isinstance(raw_id, bytes | np.integer):
                    yield f"{split}-{number}", example
                    continue
                key = raw_id.decode(errors="replace") if isinstance(raw_id, bytes) else str(raw_id)
                id_counts[key] += 1  # A preprocessor may make several examples of one row.
                yield (key if id_counts[key] == 1 else f"{key}#{id_counts[key]}"), example

    def _create_conversation(self, key: str, example: Mapping[str, Any], split: str) -> Conversation:
        text = self._get_text(example, "inputs")
        return Conversation(key, (Turn("", text),) if text else (), self._get_references(example, split))

    def _get_text(self, example: Mapping[str, Any], feature: str) -> str:
        text = example.get(f"{feature}_pretokenized")
        if isinstance(text, bytes):
            return text.decode(errors="replace")
        return str(self._task.output_features[feature].vocabulary.decode(example[feature].tolist()))

    def _log_once(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log.info("%s", message)

    @contextlib.contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # The user's own code runs here.
            # TensorFlow puts the trace through the user's code first, and the cause last.
            lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
            cause = next((line for line in reversed(lines) if line and not line.startswith("[[")), repr(error))
            raise UserError(f"The task {self._task.name} cannot {action}: {cause}") from error


def _extract_texts(value: Any) -> tuple[str, ...]:
    """Returns the non-blank texts of a string or a sequence of strings. Any other value, such as a label, has none."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | bytes) for item in items):
        return ()
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items)
    return tuple(text for text in texts if text.strip())


def _accepts_seed(source: Any, split: str) -> bool:
    """Returns whether a FunctionDataSource's `dataset_fn` has a `seed` parameter. SeqIO has no accessor for it."""
    try:
        source.get_dataset(split, shuffle=False, seed=_SEED)
    except ValueError:  # If the function itself raised this, reading without a seed raises it again.
        return False
    return True


def _make_seedable(task: Any, split: str) -> Any:
    """Returns an equivalent task that SeqIO can read with a seed and without its offline cache."""
    source = task.source
    if isinstance(source, seqio.FunctionDataSource) and not _accepts_seed(source, split):

        def build_dataset(split: str, shuffle_files: bool, seed: int | None = None) -> Any:
            return source.get_dataset(split, shuffle=False)

        task = task.replace(source=seqio.FunctionDataSource(build_dataset, source.splits))
    if task.requires_caching:  # The token store is that cache.
        steps = [step for step in task.preprocessors if not isinstance(step, seqio.CacheDatasetPlaceholder)]
        task = task.replace(preprocessors=steps)
    return task


def _describe_difference(task_pieces: Sequence[str], model_pieces: Sequence[str]) -> str:
    """Returns "" if each of the task's ids has the same piece in the model's vocabulary, which may be larger."""
    for index, (task_piece, model_piece) in enumerate(zip(task_pieces, model_pieces, strict=False)):
        is_same_sentinel = model_piece.startswith("<extra_id_") and task_piece == f"▁{model_piece}"
        if task_piece != model_piece and not is_same_sentinel:
            return f"id {index} is {task_piece!r} to the task and {model_piece!r} to the model"
    if len(task_pieces) > len(model_pieces):
        return f"the task has {len(task_pieces):,} pieces and the model {len(model_pieces):,}"
    return ""
