"""A study in MLflow: a run that holds its report, and a run for each search with a child for each trial."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfekt.data.stored import StoredTable
from lfekt.evaluation.study.plan import Trial
from lfekt.tasks.tracking.client import with_retries
from lfekt.tasks.tracking.runs import _experiment, _log
from lfekt.workspace import Dataset

if TYPE_CHECKING:
    from mlflow import MlflowClient


@with_retries
def record_search(
    client: "MlflowClient", dataset: Dataset, model: str, trials: list[Trial], best: Trial
) -> None:
    experiment = _experiment(client, dataset)
    parent = client.create_run(experiment, run_name=f"{model} tuning").info.run_id
    for number, trial in enumerate(trials):
        tags, trained = {"mlflow.parentRunId": parent}, trial.training
        run = client.create_run(experiment, run_name=f"{model} trial {number}", tags=tags).info.run_id
        final = {"best_valid_auc": trained.valid_auc, "train_seconds": trained.train_seconds}
        _log(client, run, {"model": model} | trial.changes, {0: final} | dict(enumerate(trained.curves, 1)))
        client.set_terminated(run)
    params = {"model": model, "trials": len(trials)} | best.changes
    _log(client, parent, params, {0: {"best_valid_auc": best.training.valid_auc}})
    client.set_terminated(parent)


@with_retries
def record_report(
    client: "MlflowClient", dataset: Dataset, table: StoredTable, folder: Path, summary: dict[str, Any]
) -> str:
    tags = {"mlflow.note.content": f"{summary['headline']}. {summary['protocol']}"}
    run = str(client.create_run(_experiment(client, dataset), run_name="study", tags=tags).info.run_id)
    params = {"model": summary["best"], "data.fingerprint": table.fingerprint}
    _log(client, run, params, {0: summary["models"][summary["best"]]})
    client.log_artifacts(run, str(folder))
    client.set_terminated(run)
    return run
