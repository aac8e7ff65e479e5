"""The command `backtest`."""

from typing import Any

import click

from lfekt.cli.options import json_option, model_options, optional_logs
from lfekt.cli.running import FOR_TRAINING, run_flow, show


@click.command()
@optional_logs
@click.option("--dataset", metavar="NAME", help="The dataset's name.  [default: the first log's]")
@click.option(
    "--from",
    "since",
    default="0.7",
    show_default=True,
    metavar="SHARE_OR_DATE",
    help="Train on the answers before this, and score the rest.",
)
@click.option("--every", metavar="PERIOD", help="Retrain so often, such as 12h, 7d or 2w.  [default: never]")
@model_options
@json_option
def backtest(
    logs: tuple[str, ...], dataset: str | None, given: dict[str, Any], as_json: bool, **cut: Any
) -> None:
    """Train on a log's past, and score the answers that came after.

    Without LOG, the dataset's folder in logs/ is read. No model is registered.
    """
    from lfekt.data.sources import log_files

    log_files(logs)
    found = run_flow("backtest", FOR_TRAINING, given, logs=list(logs), dataset=dataset, **cut)
    for summary in found.values():
        show(["", *summary.pop("lines")], summary, as_json)
