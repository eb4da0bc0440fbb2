"""The table in which commands print ROUGE."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.text import Text

from forumsum.cli.escapes import escape_control_characters
from forumsum.cli.tables import create_plain_table, create_results_console
from forumsum.metrics.rouge import MEASURE_LABELS, Scores

if TYPE_CHECKING:  # Keeps the start-up of `score` short.
    from forumsum.evaluation.report import EvaluationReport


def _print_table(systems: Mapping[str, Mapping[str, Any]], p_values: Mapping[str, Mapping[str, float]]) -> None:
    console = create_results_console()
    table = create_plain_table(console)
    table.add_column("", overflow="fold")
    for heading in (*MEASURE_LABELS.values(), "count"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, scores in systems.items():
        table.add_row(Text(name), *(f"{scores[measure]:.2f}" for measure in MEASURE_LABELS), str(scores["count"]))
        intervals = ("{:.2f}-{:.2f}".format(*scores["intervals"][measure]) for measure in MEASURE_LABELS)
        table.add_row("  95% interval", *intervals, style="dim")
        if name in p_values:
            table.add_row("  p, paired", *(f"{p_values[name][measure]:.3f}" for measure in MEASURE_LABELS), style="dim")
    console.print(table)
    for signature in dict.fromkeys(scores["signature"] for scores in systems.values()):
        console.print(signature, style="dim", soft_wrap=True)


def print_scores(systems: Mapping[str, Scores]) -> None:
    """Prints each system's means on one line and their confidence intervals on the next, and then the settings."""
    _print_table({name: scores.as_dict() for name, scores in systems.items()}, {})


def print_evaluation(report: "EvaluationReport") -> None:
    """Prints a model's ROUGE above its baselines', and then every other metric."""
    baselines = report["baselines"]
    _print_table({report.title: report} | baselines, {name: scores["p"] for name, scores in baselines.items()})
    for line in report.format_details():
        print(escape_control_characters(line))
