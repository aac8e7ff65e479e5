"""Commands that keep a champion: `retrain`, `versions` and `promote`."""

from functools import partial
from typing import Any

import click

from lfekt.cli.options import dataset_option, json_option, settings_options
from lfekt.cli.pipeline import as_strict_json

# Not torch or Great Expectations: most nights' runs for most datasets end before they need them.
SLOW_IMPORTS = ("lfekt.flows.retrain", "mlflow")


@click.command()
@dataset_option
@click.option("--rebuild", is_flag=True, help="Forget the answers of files that are no longer in logs/NAME/.")
@settings_options
@json_option
def retrain(dataset: str, rebuild: bool, given: dict[str, Any], as_json: bool) -> None:
    """Train on from the champion with the new logs in logs/NAME/."""
    from lfekt.errors import LfektError
    from lfekt.servers.api import prefect_api
    from lfekt.settings import resolve
    from lfekt.workspace import Workspace

    resolve(given)
    chosen = Workspace.locate().dataset(dataset)
    if not chosen.logs.is_dir():
        raise LfektError(f"There is no folder {chosen.logs}: retraining reads the logs that you put there")
    with prefect_api(chosen.workspace, SLOW_IMPORTS):
        from lfekt.flows.retrain import retrain as flow
        from lfekt.tasks.gate import Outcome

        outcome = flow(dataset, given, rebuild)[dataset]
    click.echo(as_strict_json(outcome) if as_json else Outcome(**outcome).describe(chosen))


@click.command()
@click.option("--dataset", metavar="NAME", help="The dataset's name.  [default: each in the workspace]")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def versions(dataset: str | None, as_json: bool) -> None:
    """List a dataset's models, with their data, scores and verdicts."""
    from dataclasses import asdict

    from lfekt.errors import LfektError
    from lfekt.text import columns

    registry, workspace = _registry()
    names = (
        [dataset] if dataset is not None else sorted(path.name for path in workspace.root.glob("datasets/*"))
    )
    found = [(name, version) for name in names for version in registry.history(workspace.dataset(name))]
    if dataset is not None and not found:
        raise LfektError(f"The dataset {dataset} has no versions")
    if as_json:
        click.echo(as_strict_json([{"dataset": name} | asdict(version) for name, version in found]))
        return
    header = ("dataset", "version", "made (UTC)", "model", "answers", "data", "AUC", "log loss", "verdict")
    rows = [
        (
            name,
            f"{v.version}{' champion' * v.champion}",
            v.created[:16].replace("T", " "),
            v.model,
            f"{v.interactions:,}",
            v.data[:8],
            f"{v.auc:.4f}",
            f"{v.log_loss:.4f}",
            f"{v.verdict}: {v.reason}",
        )
        for name, v in found
    ]
    click.echo("\n".join(columns(header, rows)))


@click.command()
@click.argument("version", type=int)
@dataset_option
def promote(version: int, dataset: str) -> None:
    """Make a version the champion: roll back, or overrule the gate."""
    from lfekt.bundle import Bundle

    registry, workspace = _registry()
    chosen = workspace.dataset(dataset)
    with chosen.locked(partial(click.echo, err=True)):
        found = registry.find(registry.history(chosen, settle=True), chosen, version)
        Bundle.load(
            registry.fetch(chosen, found).bundle
        )  # the alias never points at a model that cannot load
        registry.set_champion(chosen, version)
    click.echo(f"models:/{dataset}@{registry.ALIAS} is version {version}")


def _registry() -> tuple[Any, Any]:
    from lfekt.errors import LfektError
    from lfekt.servers.api import prepare_client
    from lfekt.workspace import Workspace

    workspace = Workspace.locate()
    if not workspace.own_mlflow and not workspace.mlflow_database.exists():
        raise LfektError(f"No model has been trained in {workspace.root}")
    prepare_client(workspace)
    from lfekt.tasks.tracking import versions as registry

    return registry, workspace
