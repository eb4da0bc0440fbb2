"""The whole job in `Seq2SeqTrainer`. whole_job.py runs this with the path of a JSON file of settings.

It uses SDPA, fused AdamW, batches grouped by length, and evaluation batches sorted by length. It scores with
`forumsum.rouge`, so that the slower `rouge-score` does not count against it.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import forumsum

INPUT_LENGTH, TARGET_LENGTH = 1024, 256


class SortedEvaluationTrainer(transformers.Seq2SeqTrainer):
    def _get_eval_sampler(self, eval_dataset: Any) -> None:
        """Keeps the sorted order. The length-grouped sampler shuffles a split that has only a few batches."""


def read_split(settings: dict[str, Any], split: str, tokenizer: Any) -> list[dict[str, list[int]]]:
    lines = Path(settings["data"], f"{split}.jsonl").read_text(encoding="utf-8").rstrip("\n").split("\n")
    rows = [row for row in map(json.loads, lines) if row["dialogue"]]
    dialogues = [row["dialogue"].replace("\r\n", "\n") for row in rows]
    inputs = tokenizer(dialogues, truncation=True, max_length=INPUT_LENGTH)["input_ids"]
    labels = tokenizer([row["summary"] for row in rows], truncation=True, max_length=TARGET_LENGTH)["input_ids"]
    examples = [{"input_ids": source, "labels": target} for source, target in zip(inputs, labels, strict=True)]
    return sorted(examples, key=lambda example: len(example["input_ids"]))


def create_arguments(settings: dict[str, Any]) -> transformers.Seq2SeqTrainingArguments:
    return transformers.Seq2SeqTrainingArguments(
        output_dir=settings["run_directory"],
        use_cpu=not settings["gpu"],
        bf16=settings["precision"] == "bfloat16",
        max_steps=settings["steps"],
        per_device_train_batch_size=settings["batch_size"],
        per_device_eval_batch_size=settings["peer_eval_batch_size"],
        train_sampling_strategy="group_by_length",
        optim="adamw_torch_fused",
        learning_rate=settings["learning_rate"],
        warmup_steps=settings["steps"] // 10,
        label_smoothing_factor=0.1,
        eval_strategy="steps",
        eval_steps=settings["validation_period"],
        save_steps=settings["validation_period"],
        save_total_limit=2,
        load_best_model_at_end=True,
        metric_for_best_model="mean_rouge",
        predict_with_generate=True,
        dataloader_num_workers=2 if settings["gpu"] else 0,
        dataloader_persistent_workers=settings["gpu"],
        logging_nan_inf_filter=False,  # The filter reads the loss on the host in every step.
        disable_tqdm=True,
        report_to="none",
    )


def main() -> None:
    settings_path = Path(sys.argv[1])
    settings = json.loads(settings_path.read_text())
    torch.set_float32_matmul_precision("high" if settings["gpu"] else "highest")
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings["model"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(settings["model"], dtype="float32")
    model.generation_config.update(
        num_beams=settings["beams"], max_length=settings["max_length"], no_repeat_ngram_size=0, early_stopping=True
    )

    def decode(ids: np.ndarray) -> list[str]:
        return tokenizer.batch_decode(np.where(ids < 0, tokenizer.pad_token_id, ids), skip_special_tokens=True)

    def compute_metrics(output: Any) -> dict[str, float]:
        predictions = decode(output.predictions)
        scores = forumsum.rouge(predictions=predictions, references=decode(output.label_ids)).as_dict()
        return {
            "mean_rouge": float(np.mean([scores[name] for name in ("rouge1", "rouge2", "rougeL")])),
            "summary_words": float(np.mean([len(text.split()) for text in predictions])),
        }

    trainer = SortedEvaluationTrainer(
        model,
        create_arguments(settings),
        transformers.DataCollatorForSeq2Seq(tokenizer, model, pad_to_multiple_of=8 if settings["gpu"] else None),
        train_dataset=read_split(settings, "train", tokenizer),
        eval_dataset=read_split(settings, "validation", tokenizer),
        compute_metrics=compute_metrics,
    )
    start_time = time.perf_counter()
    trainer.train()
    training_seconds = time.perf_counter() - start_time
    test_metrics: Any = trainer.predict(read_split(settings, "test", tokenizer)).metrics  # type: ignore[arg-type]
    validations = [entry for entry in trainer.state.log_history if "eval_runtime" in entry]
    validation_seconds = sum(entry["eval_runtime"] for entry in validations)
    phases = {
        "training steps and checkpoints": training_seconds - validation_seconds,
        "validation": validation_seconds,
        "test decoding": test_metrics["test_runtime"],
    }
    result = {
        "phases": phases,
        "steps": trainer.state.global_step,
        "validations": validations,
        "summary_words": test_metrics["test_summary_words"],
        "mean_rouge": test_metrics["test_mean_rouge"],
    }
    settings_path.with_name("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
