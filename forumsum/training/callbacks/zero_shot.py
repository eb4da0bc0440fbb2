"""Zero-shot evaluation on other tasks during training."""

import dataclasses
import logging

from forumsum.checkpoints.loading import LoadedModel
from forumsum.checkpoints.run_directory import RunDirectory
from forumsum.distributed import multihost
from forumsum.evaluation.scoring import decode_and_score
from forumsum.evaluation.tasks import EvaluationTask, load_evaluation_tasks
from forumsum.pipeline.dataset import Dataset
from forumsum.storage.json_files import read_jsonl, write_jsonl
from forumsum.tokenization.preprocessor import Text
from forumsum.training.callbacks.base import StepInfo
from forumsum.training.callbacks.checkpoint import CheckpointCallback
from forumsum.training.callbacks.periodic import PeriodicEvaluation
from forumsum.training.evaluator import create_generator, describe_evaluation
from forumsum.training.resolved_config import ResolvedConfig
from forumsum.training.run_logs import get_zero_shot_path

log = logging.getLogger(__name__)


def load_zero_shot_tasks(config: ResolvedConfig, initial_model: LoadedModel) -> dict[str, list[EvaluationTask]]:
    """Reads the validation split, or else the test split, of each entry of `Validation.zero_shot`."""
    trained_model = dataclasses.replace(initial_model, text=config.text)
    tasks = {}
    for name in config.validation.zero_shot:
        dataset = Dataset(name, config.job.reading)
        split = dataset.select_split(None, "validation", "test")
        tasks[dataset.name] = load_evaluation_tasks(
            trained_model, dataset, split, Text(), config.decoding, config.validation.examples
        )
    return tasks


class ZeroShot(PeriodicEvaluation):
    """Evaluates on `tasks` as often as the run validates, into `zero_shot.jsonl`. It never selects a checkpoint."""

    def __init__(
        self,
        config: ResolvedConfig,
        initial_model: LoadedModel,
        tasks: dict[str, list[EvaluationTask]],
        run_directory: RunDirectory,
        checkpoint: CheckpointCallback,
    ) -> None:
        super().__init__(config.validation.period)
        self._config = config
        self._model = initial_model.model
        self._tasks = tasks
        self._path = get_zero_shot_path(run_directory)
        self._checkpoint = checkpoint

    def evaluate(self, info: StepInfo) -> None:
        rows = multihost.run_on_primary(lambda: read_jsonl(self._path))
        if any(row["step"] == info.step for row in rows):
            return
        validation = self._config.validation
        example_count = sum(len(task.examples) for tasks in self._tasks.values() for task in tasks)
        with self._checkpoint.save_before("Zero-shot evaluation", example_count, info) as report_progress:
            alpha = self._checkpoint.manager.get_metadata(info.step).alpha
            generator = create_generator(self._model, info.state.weights, self._config.decoding, alpha)
            for name, tasks in self._tasks.items():
                result = decode_and_score(
                    self._model, generator, tasks, report_progress, validation.multi_reference, validation.metric_fns
                )
                rows.append({"step": info.step, "task": name, "split": tasks[0].split, **result.as_dict()})
                description = describe_evaluation(result, validation.multi_reference)
                log.info("Step %d: zero-shot on %s: %s.", info.step, name, description)
        multihost.run_on_primary(lambda: write_jsonl(self._path, rows))
