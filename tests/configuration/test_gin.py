from pathlib import Path

import pytest
from commands import get_error_message, list_checkpoint_steps, read_rows, read_train_job, run_successfully
from seqio_sandbox import sandbox  # noqa: F401
from tiny import write_tiny_model

from forumsum.checkpoints.loading import load_model
from forumsum.models.weights import count_parameters
from forumsum.training.config import Training

ROOT = Path(__file__).parents[2]
SHIPPED = [str(path.relative_to(ROOT)) for name in ("gin", "t5x_configs") for path in (ROOT / name).rglob("*.gin")]
SHIPPED = [name for name in SHIPPED if "studies" not in name]  # tests/studies has those.
PEGASUS = "--gin_file=t5x_configs/pegasus_base_samsum.gin"
REQUIRED_FLAGS = "--data=d", "--out=o"


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SHIPPED))
def test_shipped_file_round_trips(name):
    data = [] if name.startswith("t5x_configs") else ["--data=d", "--gin.TRAIN_STEPS=1"]
    cleared = "--gin.CHECKPOINT_PATH=None", "--gin.VOCABULARY=None"
    job, text = read_train_job(f"--gin_file={name}", "--gin.MODEL_DIR=o", *cleared, *data)
    Path("config.gin").write_text(text)
    assert read_train_job("--gin_file=config.gin") == [job, text]
    assert (job.model is None) == name.startswith("gin/runs")


@pytest.mark.slow
def test_pegasus_config_matches_paper():
    job, _ = read_train_job(PEGASUS, "--out=o")
    training = job.training
    assert (training.learning_rate, training.dropout, training.label_smoothing) == (1e-4, 0.1, 0.1)
    assert (training.batch_size, training.optimizer, job.text.lengths) == (1024, "adafactor", (512, 128))
    assert (job.decoding.beams, job.decoding.alpha) == (5, 0.8)
    assert count_parameters(job.model) == 223_023_360


@pytest.mark.slow
def test_pegasus_config_trains(chat_splits):
    size = {"encoder_layers": 1, "decoder_layers": 1, "hidden_size": 32, "ffn_size": 32, "heads": 4, "head_size": 8}
    flags = [f"--gin.Architecture.{name}={value}" for name, value in size.items()]
    flags += ["--gin.RANDOM_WEIGHTS=true", f"--gin.VOCABULARY={write_tiny_model('vocabulary', 'pegasus')}"]
    flags += ["--gin.TRAIN_STEPS=1", "--gin.BATCH_SIZE=4", "--validation=none"]
    run_successfully("train", PEGASUS, *flags, "--data", chat_splits, "--out=2024")
    (row,) = read_rows("2024/metrics.jsonl")
    assert row["learning_rate"] == 1e-4 and list_checkpoint_steps("2024") == [1]
    assert load_model("2024").model.config.hidden_size == 32


@pytest.mark.slow
@pytest.mark.parametrize("path", ["runs/a-b", "2024", "1e3", "True", "/a b/c#1", "it's", "gs://b/c", "[a]", "é\\"])
def test_unquoted_path(path):
    job, text = read_train_job("--data=d", f"--gin.MODEL_DIR={path}")
    Path("config.gin").write_text(text)
    assert job.out == read_train_job("--gin_file=config.gin")[0].out == path


def test_values_keep_their_types():
    flags = "MODEL_DIR='a'", "TRAIN_STEPS=1e3", "LEARNING_RATE=1", "Training.schedule=constant", "Text.prefix=a: "
    lengths = "--gin.TASK_FEATURE_LENGTHS={'inputs': 64, 'targets': %N}"
    job, _ = read_train_job("--data=d", *(f"--gin.{flag}" for flag in flags), lengths, "--gin.N=16")
    assert (job.out, job.text.prefix, job.text.lengths) == ("a", "a: ", (64, 16))
    assert repr(job.training) == repr(Training(steps=1000, learning_rate=1.0, schedule="constant"))


def test_precedence(tmp_path):
    (tmp_path / "lib").mkdir()
    Path("lib/base.gin").write_text("BATCH_SIZE = 1\nRANDOM_SEED = 1\nMODEL_DIR = 'a'\nTRAIN_STEPS = %gin.REQUIRED")
    Path("lib/a.gin").write_text(
        "include 'base.gin'\nTraining.batch_size = 2\nDecoding.length_penalty = 2\nReadOptions.id_column = 'a'"
    )
    command = "--gin_search_paths=x,lib", "--gin_file=a.gin", "--data=d"
    assert "needs a value for TRAIN_STEPS" in get_error_message("train", *command)
    flags = "--gin.RANDOM_SEED=3", "--gin_bindings=RANDOM_SEED = 2", "--gin.EPOCHS=2", "--gin.Decoding.alpha=1"
    job, _ = read_train_job(*command, *flags, "--out=c", "--gin.MODEL_DIR=b", "--id-column=b")
    assert (job.out, job.training) == ("c", Training(epochs=2, batch_size=2, seed=3))
    assert (job.decoding.length_penalty, job.reading.id_column) == (None, "b")
    assert read_train_job(PEGASUS, "--out=o", "--gin.EPOCHS=2")[0].training.steps is None


def test_config_gin_keeps_modules_and_global_bindings(tmp_path):
    import gin

    (tmp_path / "lib").mkdir()
    Path("named.py").write_text("")
    Path("lib/own.py").write_text("import gin\n@gin.configurable\ndef own_cleaner(limit=0): return limit")
    flags = "--module=named", "--module=lib/own.py", "--gin.own_cleaner.limit=%LIMIT", "--gin.LIMIT=7"
    _, text = read_train_job(*REQUIRED_FLAGS, *flags)
    assert text.startswith("import named\nMODULES = ['lib/own.py']\n")
    Path("config.gin").write_text(text)
    read_train_job("--gin_file=config.gin")
    assert gin.get_configurable("own_cleaner")() == 7
    read_train_job(*REQUIRED_FLAGS)
    assert gin.get_configurable("own_cleaner")() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--gin.BATCH_SIZ=8", "BATCH_SIZ. Did you mean BATCH_SIZE?"),
        ("--gin.batch_size=8", "Did you mean BATCH_SIZE?"),
        ("--gin.Training.stepz=8", "Did you mean steps?"),
        ("--gin.Trainig.steps=8", "Did you mean Training?"),
        ("--gin.BATCH_SIZE=eight", "BATCH_SIZE cannot be 'eight'"),
        ("--gin.BATCH_SIZE=2.5", "BATCH_SIZE cannot be 2.5"),
        ("--gin.BATCH_SIZE=True", "BATCH_SIZE cannot be True"),
        ("--gin.BATCH_SIZE=@Architecture()", "BATCH_SIZE cannot be"),
        ("--gin.BATCH_SIZE=", "BATCH_SIZE cannot be ''"),
        ("--gin.BATCH_SIZE", "Write --gin.BATCH_SIZE=VALUE"),
        ("--gin.BATCH_SIZE=%SIZE", "%SIZE is used but never set"),
        ("--gin.BATCH_SIZE=%BATCH_SIZE", "defined by itself"),
        ("--gin.LEARNING_RATE=1e999", "Give a finite number"),
        ("--gin.DROPOUT_RATE=1", "DROPOUT_RATE cannot be 1"),
        ("--gin.Training.optimizer=sgd", "Choose one of adamw, adafactor"),
        ("--gin.Architecture.heads=2", "applies only to MODEL = @Architecture()"),
        ("--gin.TASK_FEATURE_LENGTHS={inputs: 8}", "Write it as"),
        ("--gin.TASK_FEATURE_LENGTHS={'input': 8}", "Write it as"),
        ("--gin.MODULES=3", "Write it as"),
        ("--gin.train/Training.steps=1", "no scopes"),
        ("--gin_bindings=MODEL = @Architecture", "MODEL cannot be"),
        ("--gin_bindings=MODEL = @Architectur()", "Did you mean Architecture?"),
        pytest.param(f"--gin_bindings=N = {'[' * 2000}", "not valid gin", id="deep"),
        ("--gin_file=t5x_configs/bart_samsum.gin", "Did you mean t5x_configs/bart_base_samsum.gin?"),
        ("--gin.Training.optimizer=@optax.lionn", "Did you mean optax.lion?"),
        ("--gin.optax.lion.b3=0.5", "no parameter b3"),
        ("--gin.optax.lion.b1=0.5", "nothing uses @optax.lion"),
        ("--gin.Training.schedule=@optax.cosine_decay_schedule()", "decay_steps"),
        ("--gin.Training.loss=@unimported.loss", "no function or class unimported.loss"),
        ("--gin.Training.gradient_checkpointing=True", "Training.remat"),
        ("--gin.NUM_BEAMS=4", "Decoding.beams"),
        ("--gin.Seq2SeqTrainingArguments.max_steps=4", "Training.steps"),
        ("--num_train_epochs=3", "--epochs"),
        ("--learning_rate=1e-4", "--learning-rate"),
        ("--gradient-accumulation-steps=4", "--batch-size"),
        ("--per_device_eval_batch_size=4", "--gin.Decoding.batch_size"),
        ("--epochs=0", "EPOCHS cannot be 0"),
        ("--gin_file=broken.gin", "broken.gin, line 2 is not valid gin"),
        ("--gin_file=cycle.gin", "includes itself"),
    ],
)
def test_invalid_flag(flag, expected):
    Path("broken.gin").write_text("BATCH_SIZE = 8\nMODEL = facebook/bart-base\n")
    Path("cycle.gin").write_text("include 'cycle.gin'")
    assert expected in get_error_message("train", *REQUIRED_FLAGS, flag)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("from __gin__ import dynamic_registration\nimport seqio", 1),
        ("# Our chats.\nimport __main__ as train_script", 2),
        ("BATCH_SIZE = 8\r\nfrom t5x.examples.t5 import network\r\n", 2),
        ("import t5_tasks_that_are_not_here\n\ninclude 't5x/configs/runs/finetune.gin'", 3),
        ('include "flaxformer/t5x/configs/longt5/models/longt5_1_1_base.gin"', 1),
        ("CHATS = @train/utils.DatasetConfig()", 1),
        ("train/utils.DatasetConfig:\n  pack = False\n  split = 'train'", 1),
        ("train_script.train:\n  eval_period = 50", 1),
        ("TRAIN_STEPS = 1_000_500\nVOCABULARY = @seqio.SentencePieceVocabulary()", 2),
        ("models.EncoderDecoderModel.predict_batch_with_aux.num_decodes = 2", 1),
    ],
)
def test_t5x_file_is_detected(text, line):
    """The files are model-written."""
    Path("t5x_run.gin").write_text(text)
    Path("outer.gin").write_text("include 'gin/runs/finetune.gin'\ninclude 't5x_run.gin'")
    for name in ("t5x_run.gin", "outer.gin"):
        error = get_error_message("train", *REQUIRED_FLAGS, f"--gin_file={name}")
        assert f"t5x_run.gin, line {line}, was written for T5X. docs/from-t5x.md" in error


@pytest.mark.parametrize(
    "flag",
    [
        "--gin_file=t5x/examples/t5/t5_1_1/small.gin",
        "--gin_bindings=from t5x import models",
        "--gin.USE_CACHED_TASKS=False",
        "--gin.MIXTURE_OR_TASK_MODULE='my_tasks'",
        "--gin.partitioning.PjitPartitioner.num_partitions=2",
        "--gin.Trainer.num_microbatches=4",
        "--gin.train.eval_period=50",
    ],
)
def test_t5x_flag_is_detected(flag):
    assert "docs/from-t5x.md" in get_error_message("train", *REQUIRED_FLAGS, flag)


def test_t5x_detection_ignores_comments_values_and_user_macros():
    Path("t5x").mkdir()
    Path("t5x/mine.gin").write_text("EVAL_STEPS = 5\nEVAL_PERIOD = %EVAL_STEPS")
    assert read_train_job(*REQUIRED_FLAGS, "--gin_file=t5x/mine.gin")[0].validation.period == 5
    Path("a.gin").write_text("MODEL = 't5x/model'  # Was @EncoderDecoderModel().\nTraining.optimiser = 'Adafactor'")
    assert "Did you mean optimizer?" in get_error_message("train", *REQUIRED_FLAGS, "--gin_file=a.gin")


def test_output_directory_is_required():
    assert "Give --out DIR or --gin.MODEL_DIR=" in get_error_message(
        "train", "--gin_file=t5x_configs/bart_base_samsum.gin"
    )


def test_training_flags_override_gin():
    job, _ = read_train_job(PEGASUS, "--out=o", "--learning-rate=3e-5", "--epochs=2", "--batch-size=8")
    assert (job.training.learning_rate, job.training.epochs, job.training.batch_size) == (3e-5, 2, 8)
    assert job.training.steps is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_with_byte_order_mark(encoding):
    Path("a.gin").write_bytes("Text.prefix = 'é '\r\nBATCH_SIZE = 2\r\n".encode(encoding))
    job, _ = read_train_job(*REQUIRED_FLAGS, "--gin_file=a.gin")
    assert (job.text.prefix, job.training.batch_size) == ("é ", 2)
