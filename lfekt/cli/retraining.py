"""Commands that keep a champion: `retrain`, `versions` and `promote`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import click

from lfekt.cli.options import dataset_option, json_option, settings_options
from lfekt.cli.running import run_flow, show
from lfekt.errors import LfektError
from lfekt.text import columns, one_line

SET_ASIDE, ALERT = 3, 4  # exit statuses


@click.command()
@dataset_option
@click.option("--rebuild", is_flag=True, help="Decide afresh how the logs are read, and read them all again.")
@settings_options
@json_option
def retrain(dataset: str, rebuild: bool, given: dict[str, Any], as_json: bool) -> None:
    """Screen the new logs in logs/NAME/, and train a challenger to the champion.

    Exits with 3 if a file was newly set aside, and with 4 after any other alert.
    """
    from lfekt.workspace import Workspace

    if not (logs := Workspace.locate().dataset(dataset).logs).is_dir():
        raise LfektError(f"There is no folder {logs}: retraining reads the logs that you put there")
    run_retrain(dataset, given, as_json, rebuild=rebuild)


def run_retrain(
    dataset: str,
    given: dict[str, Any],
    as_json: bool,
    after: Sequence[str] = (),
    rebuild: bool = False,
    **more: Any,
) -> None:
    """`after` is printed with the outcome, and `more` joins its JSON."""
    from lfekt.retraining.alerts import Outcome

    # Not torch or Great Expectations: most nights' runs for most datasets end before they need them.
    outcome = run_flow("retrain", ["mlflow"], given, dataset=dataset, rebuild=rebuild)[dataset]
    alerts = [{name: alert[name] for name in ("kind", "text")} for alert in outcome["alerts"]]
    lines = map(one_line, [Outcome(**outcome).describe(dataset), *after])
    show(list(lines), outcome | {"alerts": alerts} | more, as_json)
    if alerts:
        raise SystemExit(SET_ASIDE if any(alert["kind"] == "set aside" for alert in alerts) else ALERT)


@click.command()
@click.option("--dataset", metavar="NAME", help="The dataset's name.  [default: each in the workspace]")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def versions(dataset: str | None, as_json: bool) -> None:
    """List a dataset's models, with their verdicts and how each did while it served."""
    tracked, workspace = tracking()
    names = (
        [dataset] if dataset is not None else sorted(path.name for path in workspace.root.glob("datasets/*"))
    )
    found = [(name, version) for name in names for version in tracked.history(workspace.dataset(name))]
    if dataset is not None and not found:
        raise LfektError(f"The dataset {dataset} has no versions")
    header = ["dataset", "version", "made (UTC)", "model", "answers", "gate AUC"]
    header += ["served answers", "served AUC", "served log loss", "verdict"]
    rows = [
        (
            name,
            f"{v.version}{' champion' * v.champion}",
            v.created[:16].replace("T", " "),
            v.model,
            f"{v.interactions:,}",
            f"{v.auc:.4f}",
            f"{v.served_answers:,}" * bool(v.served_answers),
            *("" if score is None else f"{score:.4f}" for score in (v.served_auc, v.served_log_loss)),
            f"barred: {v.barred}" if v.barred else f"{v.verdict}: {v.reason}",
        )
        for name, v in found
    ]
    show(columns(header, rows), [{"dataset": name} | asdict(version) for name, version in found], as_json)


@click.command()
@click.argument("version", type=int)
@dataset_option
def promote(version: int, dataset: str) -> None:
    """Make a version the champion: roll back, or overrule the gate."""
    from lfekt.training.bundle import Bundle

    tracked, workspace = tracking()
    chosen = workspace.dataset(dataset)
    with chosen.locked(partial(click.echo, err=True)):
        found = tracked.find(tracked.history(chosen, settle=True), chosen, version)
        if found.barred:
            raise LfektError(f"Version {version} cannot serve: {found.barred}")
        # The alias never points at a model that cannot load.
        Bundle.load(tracked.fetch(chosen, found).bundle)
        tracked.set_champion(chosen, version)
    click.echo(f"models:/{dataset}@{tracked.ALIAS} is version {version}")


def tracking() -> tuple[Any, Any]:
    from lfekt.servers.api import prepare_client
    from lfekt.workspace import Workspace

    workspace = Workspace.locate()
    if not workspace.own_mlflow and not workspace.mlflow_database.exists():
        raise LfektError(f"No model has been trained in {workspace.root}")
    prepare_client(workspace)
    from lfekt.tasks.tracking import versions as tracked

    return tracked, workspace
