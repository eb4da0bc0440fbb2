"""Prepares the examples that a run trains and validates on."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from etils import epath

from forumsum.checkpoints.loading import LoadedModel
from forumsum.conversations.views import GIVEN, RULES
from forumsum.data.objective import Objective, PassageFormat
from forumsum.errors import UserError
from forumsum.evaluation.tasks import EvaluationTask
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.pretraining_corpus import Corpus
from forumsum.pipeline.sampler import ExampleTransform, MixtureSampler, TaskExamples, select_subset
from forumsum.pipeline.splits import MAX_HELD_OUT_ROWS, Selection
from forumsum.pipeline.token_store import StoreReader, is_store, open_store
from forumsum.pipeline.transforms.gap_sentences import GapSentenceTransform
from forumsum.pipeline.transforms.name_augmentation import SpeakerNameAugmentation
from forumsum.sources.layout_check import check_training_layout
from forumsum.tokenization.model_bundle import Model
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Example, Text, report_truncation
from forumsum.training.config import Job

log = logging.getLogger(__name__)

SPLIT_VERSION = 2
"""Of the held-out validation split. Version 1 groups exact duplicates only; version 2 groups near duplicates too."""


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """The examples of a run. Each list has one entry per task.

    Attributes:
        text: The preprocessing settings that are stored with the weights.
        sampler: Gives each step's examples from `train`.
        evaluation_tasks: `validation`, read into memory. In pretraining it has one fixed draw of the masks.
        objective: Set in pretraining.
        split_version: The `SPLIT_VERSION` that the run started with.
    """

    text: Text
    train: list[TaskExamples]
    sampler: MixtureSampler
    validation: list[Selection]
    evaluation_tasks: list[EvaluationTask]
    objective: Objective | None
    split_version: int

    @property
    def is_pretraining(self) -> bool:
        return self.objective is not None

    @property
    def validation_examples(self) -> list[Example]:
        return [example for task in self.evaluation_tasks for example in task.examples]

    @property
    def validation_input_lengths(self) -> list[int]:
        return [len(example.inputs) for example in self.validation_examples]


@dataclasses.dataclass(frozen=True)
class StoreLocations:
    """Where a run's token stores are.

    Attributes:
        run_directory: Has the run's own stores, which are reused if their source and settings are unchanged.
        output_directory: Where other data is tokenized to. It is temporary, except on a new run's primary host.
    """

    run_directory: epath.Path
    output_directory: epath.Path

    def load(
        self,
        store_name: str,
        dataset: Dataset,
        split: str,
        model: Model,
        text: Text,
        inherited_text: Text,
        passages: PassageFormat | None,
    ) -> list[StoreReader]:
        arguments = split, model, text, inherited_text
        stored = dataset.find_records(*arguments, self.run_directory / store_name, passages)
        return stored or dataset.load_records(*arguments, self.output_directory / store_name, passages)


def get_text_hashes(tasks: Sequence[TaskExamples]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.uint64), *(task.index["text"] for task in tasks)])


def count_exact_duplicates(validation: Sequence[TaskExamples], train: Sequence[TaskExamples]) -> int:
    return int(np.isin(get_text_hashes(validation), get_text_hashes(train)).sum())


def _check_layout(dataset: Dataset, readers: list[StoreReader]) -> None:
    """Refuses files that were certainly misread. A task's author has chosen its layout."""
    if dataset.is_task:
        return
    for reader in readers:
        if not reader.part.text.own_ids:
            check_training_layout(dataset.name, (reader[row].conversation for row in range(len(reader))))


def _select_usable_examples(reader: StoreReader) -> TaskExamples:
    task_name = reader.part.task
    if reader.part.passages:
        if not len(reader):
            raise UserError(f"{task_name} has no text to pretrain on.")
        return Corpus(reader)
    selection = Selection.from_labelled_rows(reader)
    if not len(selection):
        raise UserError(
            f"{task_name} has no summaries. Name their column with --summary-column, or a file with --summaries. "
            "To pretrain on it, give --objective gap-sentences."
        )
    skipped_count = len(reader) - len(selection)
    if skipped_count:
        log.warning(
            "%s: %s of %s conversations have no summary and are left out.", task_name, skipped_count, len(reader)
        )
    return selection


def _select_training_tasks(dataset: Dataset, readers: list[StoreReader]) -> list[TaskExamples]:
    tasks = [_select_usable_examples(reader) for reader in readers if reader.part.rate]
    if not tasks:
        raise UserError(f"Every task of {dataset.name} that has a train split has the rate 0. Give one a higher rate.")
    return tasks


def _choose_stored_text(tasks: list[TaskExamples], user_text: Text) -> Text:
    """Of a mixture, the plainest task's: a task can request narration or bring its own ids, but not undo either."""
    parts = [task.records.part for task in tasks]
    chosen = max(parts, key=lambda part: (not part.text.own_ids, part.text.view == "turns", part.rate))
    if any(part.text != chosen.text for part in parts):
        log.info("The tasks are read in different ways. The model will read new input as %s is read.", chosen.task)
    return Text(prefix=user_text.prefix).with_fallback(chosen.text)


def _hold_out(tasks: list[TaskExamples], split_version: int) -> tuple[list[TaskExamples], list[TaskExamples]]:
    train: list[TaskExamples] = []
    validation: list[TaskExamples] = []
    for task in tasks:
        kept, held_out = task.hold_out(group_near_duplicates=split_version >= 2)
        name = task.records.part.task
        train.append(kept)
        if len(held_out):
            validation.append(held_out)
            total = len(kept) + len(held_out)
            log.warning(
                "%s has no validation split, so %d of its %d examples are held out.", name, len(held_out), total
            )
        else:
            log.warning("%s has no validation split, and too few distinct threads to hold some out.", name)
    return train, validation


def _select_few_shot_subset(task: TaskExamples, count: int, seed: int) -> Selection:
    if count > len(task):
        name = task.records.part.task
        raise UserError(f"TRAIN_EXAMPLES is {count}, but {name} has only {len(task)} examples to train on.")
    return select_subset(task, count, seed)


def _use_original_stores(tasks: list[TaskExamples], locations: StoreLocations) -> list[TaskExamples]:
    """Returns the same rows from the store that the run wrote at its start, which fixes a T5X task's random draws."""
    directory = locations.run_directory / "train"
    if not is_store(str(directory)):
        return tasks
    _, readers = open_store(directory)
    originals = {(reader.part.task, len(reader)): reader for reader in readers}

    def get_original(reader: StoreReader) -> StoreReader:
        return originals.get((reader.part.task, len(reader)), reader)

    return [dataclasses.replace(task, records=get_original(task.records)) for task in tasks]


def _create_transform(job: Job, model: Model, task: TaskExamples, objective: Objective | None) -> ExampleTransform:
    text = task.records.part.text
    if objective:
        return GapSentenceTransform(model, text, objective)
    # A store's ids may come from code that this run lacks: a T5X task, or a user's narrator.
    can_tokenize_again = not text.own_ids and (text.view == "turns" or text.narrator in (RULES, GIVEN))
    if job.training.swap_names and can_tokenize_again and isinstance(task, Selection):
        return SpeakerNameAugmentation(ConversationPreprocessor(model, text), task)
    return None


def _create_evaluation_task(
    dataset: Dataset, model: Model, selection: Selection, objective: Objective | None
) -> EvaluationTask:
    part = selection.records.part
    if objective:
        # The masks are the same under every seed, so that runs can be compared.
        transform = GapSentenceTransform(model, part.text, objective)
        rows = selection.rows.tolist()
        examples = [transform(passage, 0, 0, row) for passage, row in zip(selection, rows, strict=True)]
        return EvaluationTask(part.task, part.split, examples, part.text)
    source = next(source for source in dataset.sources if source.name == part.task)
    return EvaluationTask(part.task, part.split, list(selection), part.text, source.pretokenized, source.metric_fns)


def _report_data(job: Job, model: Model, data: TrainingData) -> None:
    """Logs truncation and train/validation overlap."""
    for task in data.train:
        report_truncation(task.records.part.task, task.index["inputs_cut"], task.index["targets_cut"])
    duplicate_count = count_exact_duplicates(data.validation, data.train)
    if duplicate_count:
        total = sum(map(len, data.validation))
        log.warning("%d of the %d validation conversations also occur in the training data.", duplicate_count, total)
    for evaluation_task in data.evaluation_tasks:
        evaluation_task.report_long_inputs(f"{evaluation_task.task} (validation)", model, job.decoding)


def prepare_training_data(
    job: Job, initial_model: LoadedModel, locations: StoreLocations, stored_split_version: int | None = None
) -> TrainingData:
    """Tokenizes the data that is not yet in a token store, and selects the run's examples from the stores.

    Args:
        stored_split_version: Of the run that is resumed. None for a new run.

    Raises:
        UserError: If the data cannot be read, or has nothing to train on.
    """
    model = initial_model.model
    split_version = stored_split_version or SPLIT_VERSION
    dataset = Dataset(job.data, job.reading)
    objective = dataset.resolve_objective(job.objective)
    passages = objective.passages if objective else None

    # The validation data is opened first, so that a mistake in it is reported before the long tokenization.
    validation_data = None if job.validation.is_disabled else job.validation.data
    has_validation_data = validation_data is not None
    validation_dataset = dataset if validation_data is None else Dataset(validation_data, job.reading)
    validation_split = None
    if has_validation_data or ("validation" in dataset.splits and not job.validation.is_disabled):
        validation_split = validation_dataset.select_split(None, "validation")

    # Only the prefix is inherited: a model that was trained on narrated text reads a plain task as plain text.
    inherited_text = Text(prefix=initial_model.text.prefix)
    train_split = dataset.select_split(None, "train")
    readers = locations.load("train", dataset, train_split, model, job.text, inherited_text, passages)
    if stored_split_version is None and not (passages or job.reading.skip_layout_check):
        _check_layout(dataset, readers)
    train = _select_training_tasks(dataset, readers)
    text = _choose_stored_text(train, job.text)

    held_out: list[TaskExamples] = []
    if validation_split is not None:
        user_text = job.text.with_fallback(Text(*text.lengths)) if objective else job.text
        fallback_text = text if has_validation_data else inherited_text
        readers = locations.load(
            "validation", validation_dataset, validation_split, model, user_text, fallback_text, passages
        )
        held_out = [_select_usable_examples(reader) for reader in readers]
    elif not job.validation.is_disabled:
        train, held_out = _hold_out(train, split_version)

    if job.examples:
        train = [_select_few_shot_subset(task, job.examples, job.training.seed) for task in train]
    max_validation_size = job.validation.examples or (MAX_HELD_OUT_ROWS if objective else None)
    validation = [select_subset(task, max_validation_size or len(task), 0) for task in held_out]

    transforms = [_create_transform(job, model, task, objective) for task in train]
    sampler = MixtureSampler(_use_original_stores(train, locations), job.training.seed, transforms)
    evaluation_tasks = [_create_evaluation_task(validation_dataset, model, task, objective) for task in validation]
    data = TrainingData(text, train, sampler, validation, evaluation_tasks, objective, split_version)
    if not objective:
        _report_data(job, model, data)
    return data
