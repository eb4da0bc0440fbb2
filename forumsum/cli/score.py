"""Scores any system's summaries with ROUGE-1, ROUGE-2, ROUGE-L and ROUGE-Lsum, with 95% intervals.

A file holds a summary a line, or a table (JSON Lines, JSON, CSV, Parquet) with "id" and "summary". Conversations with
summaries serve as references. Files are joined by id where both have ids, and by position otherwise.

examples:
  forumsum score --predictions predictions.txt --references references.txt
  forumsum score --predictions predictions.jsonl --references test.csv --json
  forumsum score --predictions results.csv --prediction-column generated_summary --references results.csv
"""

import argparse
import json
import os

from forumsum.cli.escapes import escape_control_characters
from forumsum.cli.reading_flags import add_encoding_flag
from forumsum.cli.scoring_flags import add_multi_reference_flag
from forumsum.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--predictions", required=True, metavar="FILE", help="the system's summaries; - reads a pipe")
    parser.add_argument(
        "--references",
        required=True,
        action="extend",
        nargs="+",
        metavar="FILE",
        help="the reference summaries; several files give each example several references",
    )
    parser.add_argument(
        "--prediction-column", default="", metavar="NAME", help="the column of --predictions that holds the predictions"
    )
    parser.add_argument(
        "--reference-column", default="", metavar="NAME", help="the column of --references that holds the references"
    )
    add_multi_reference_flag(parser)
    add_encoding_flag(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a table")


def run(args: argparse.Namespace) -> None:
    from forumsum.cli.score_table import print_scores
    from forumsum.metrics.reference_alignment import pair_summaries
    from forumsum.metrics.rouge import rouge
    from forumsum.sources.summaries import read_summaries

    if [args.predictions, *args.references].count("-") > 1:
        raise UserError("Standard input can be read only once. Give - for one file, and names for the others.")
    predictions = read_summaries(args.predictions, "prediction", args.prediction_column, encoding=args.encoding)
    references = [
        read_summaries(path, "reference", args.reference_column, encoding=args.encoding) for path in args.references
    ]
    scores = rouge(*pair_summaries(predictions, references), multi_reference=args.multi_reference or "max")
    if args.json:
        print(json.dumps(scores.as_dict()))
    else:
        print_scores({escape_control_characters(os.path.basename(predictions.name)): scores})
