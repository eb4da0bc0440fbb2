"""Fine-tunes a small model on the sample of forum threads that ships in the package, and shows what that changed.

The threads and their summaries are model-written. The model, about 300 MB, is downloaded once.

example:
  forumsum demo --out runs/demo
"""

import argparse
import textwrap
from pathlib import Path

import forumsum

MODEL = "google/flan-t5-small"
SAMPLE = Path(forumsum.__file__).parent / "tasks" / "sample"
_SHOWN_EXAMPLE_COUNT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="keep the run in this directory (default: discard it)")
    parser.add_argument("--model", default=MODEL, help="default: %(default)s")


def _format_paragraph(label: str, text: str) -> str:
    return textwrap.fill(text, 110, initial_indent=f"{label:>10}  ", subsequent_indent=" " * 12) or f"{label:>10}"


def run(args: argparse.Namespace) -> None:
    from forumsum.checkpoints.loading import load_model
    from forumsum.cli.score_table import print_scores
    from forumsum.conversations.views import lines_of
    from forumsum.decoding.config import Decoding
    from forumsum.evaluation.evaluate import evaluate_model
    from forumsum.pipeline.dataset import Dataset
    from forumsum.storage.cleanup import create_temporary_directory
    from forumsum.tokenization.preprocessor import Text
    from forumsum.training.config import Job, Training, Validation
    from forumsum.training.train import train

    dataset = Dataset(SAMPLE)
    decoding = Decoding(alpha=0.8, max_length=96, no_repeat_ngram=3)
    with create_temporary_directory() as temporary_directory:
        output_directory = args.out or str(temporary_directory)
        # No checkpoint is selected on the threads that are scored below.
        job = Job(
            out=output_directory,
            data=str(SAMPLE),
            model=args.model,
            training=Training(epochs=4),
            validation=Validation(data="none"),
            decoding=decoding,
        )
        train(job)
        before = evaluate_model(load_model(args.model), dataset, "validation", Text(), decoding)
        after = evaluate_model(load_model(output_directory), dataset, "validation", Text(), decoding)

    for index, conversation in enumerate(after.conversations[:_SHOWN_EXAMPLE_COUNT]):
        for line_index, line in enumerate(lines_of(conversation, "turns")):
            print(_format_paragraph("" if line_index else "thread", line))
        print(_format_paragraph("reference", conversation.summaries[0]))
        print(_format_paragraph("before", before.summaries[index]))
        print(_format_paragraph("after", after.summaries[index]))
        print()
    print(f"{args.model} on {after.scores.count} held-out threads of the model-written sample:")
    print_scores({"before fine-tuning": before.scores, "after fine-tuning": after.scores})
    if args.out:
        print(f"\nTry it on a chat of your own: forumsum summarize --model {args.out} chat.txt")
