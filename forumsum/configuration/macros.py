"""The gin macros and the settings that they stand for. Any other setting is named `Class.field`."""

CONFIG_CLASS_NAMES = (
    "Job",
    "Training",
    "Validation",
    "Objective",
    "Text",
    "Decoding",
    "Sharding",
    "ReadOptions",
    "Architecture",
    "Study",
)

MACROS = {
    "MODEL": "Job.model",
    "MODEL_DIR": "Job.out",
    "MIXTURE_OR_TASK_NAME": "Job.data",
    "INITIAL_CHECKPOINT_PATH": "Job.initial_checkpoint",
    "RANDOM_WEIGHTS": "Job.random_weights",
    "VOCABULARY": "Job.vocabulary",
    "TRAIN_EXAMPLES": "Job.examples",
    "OBJECTIVE": "Objective.kind",
    "TRAIN_STEPS": "Training.steps",
    "EPOCHS": "Training.epochs",
    "BATCH_SIZE": "Training.batch_size",
    "LEARNING_RATE": "Training.learning_rate",
    "DROPOUT_RATE": "Training.dropout",
    "LABEL_SMOOTHING": "Training.label_smoothing",
    "RANDOM_SEED": "Training.seed",
    "CHECKPOINT_PERIOD": "Training.checkpoint_period",
    "VALIDATION": "Validation.data",
    "EVAL_PERIOD": "Validation.period",
    "MULTI_REFERENCE": "Validation.multi_reference",
    "CHECKPOINT_PATH": "EvalPaths.model",
    "EVAL_OUTPUT_DIR": "EvalPaths.out",
}

MODULES = "MODULES"
"""A list of what --module takes. gin's own `import` cannot name a file by its path."""

FEATURE_LENGTHS = "TASK_FEATURE_LENGTHS"
FEATURE_LENGTH_FIELDS = {"inputs": "input_length", "targets": "target_length"}

KNOWN_MACROS = (*MACROS, FEATURE_LENGTHS, MODULES)

OVERRIDING_FIELDS = {"Training.epochs": "steps", "Decoding.alpha": "length_penalty"}
"""A setting and the field that takes precedence over it. Setting the first clears the second, so the later one wins."""
