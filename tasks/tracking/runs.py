"""An MLflow experiment for each dataset, a parent run for each model, and a child run for each fold."""

import math
import re
import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from prefect import task
from prefect.runtime import flow_run

from lfekt.data.stored import StoredTable
from lfekt.servers.api import running_servers
from lfekt.settings import as_overrides
from lfekt.tasks.results import Evaluation, Prepared, Variant
from lfekt.tasks.tracking.client import with_retries
from lfekt.training.result import FoldResult
from lfekt.workspace import Dataset, code_version, key_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

_WRITER = "lfekt.writer"  # a tag that tells our unfinished runs from those of other workspaces


@task(persist_result=False, task_run_name="track {evaluation.variant.name}")
def track(dataset: Dataset, prepared: Prepared, evaluation: Evaluation, artifacts: bool = True) -> str:
    """Record an evaluation, with its predictions and bundles if `artifacts`. Return the parent run's id."""
    return _record(dataset, prepared, evaluation, artifacts)


@with_retries
def _record(
    client: "MlflowClient", dataset: Dataset, prepared: Prepared, evaluation: Evaluation, artifacts: bool
) -> str:
    variant, experiment = evaluation.variant, _experiment(client, dataset)
    params, tags = described(variant, prepared.table)
    params["folds"], parent = len(evaluation.folds), begin(client, dataset, variant.name, tags)
    spread = {f"{name}_sd": value for name, value in evaluation.spread.items()}
    _log(client, parent, params, {0: evaluation.figures() | spread})
    client.log_artifact(parent, str(prepared.page))
    if artifacts:
        client.log_artifact(parent, str(evaluation.predictions))
        client.log_artifacts(parent, str(evaluation.bundle), "bundle")

    for number, fold in enumerate(evaluation.folds):
        name, result = f"{variant.name} fold {number}", fold.training
        child = client.create_run(
            experiment, run_name=name, tags=tags | {"mlflow.parentRunId": parent}
        ).info.run_id
        _log_fit(client, child, params | {"fold": number}, result, fold.scores)
        if artifacts:
            client.log_artifacts(child, str(fold.bundle), "bundle")
        client.set_terminated(child)
    client.set_terminated(parent)
    return parent


@with_retries
def track_challenger(
    client: "MlflowClient",
    dataset: Dataset,
    table: StoredTable,
    variant: Variant,
    bundle: Path,
    page: Path,
    scores: dict[str, float],
) -> str:
    params, tags = described(variant, table)
    del params["folds"]
    run, result = begin(client, dataset, f"{variant.name} retrain", tags), FoldResult.of(bundle)
    _log_fit(client, run, params | {"protocol": "retrain", "warm": result.warm}, result, scores)
    client.log_artifact(run, str(page))
    client.set_terminated(run)
    return run


def _log_fit(
    client: "MlflowClient", run: str, params: dict[str, object], result: FoldResult, scores: dict[str, float]
) -> None:
    counts = ("epochs", "best_epoch", "train_seconds", "train_interactions")
    final = (
        scores | {count: getattr(result, count) for count in counts} | {"best_valid_auc": result.valid_auc}
    )
    ran = {"device": result.device, "backend": result.backend}
    _log(client, run, params | ran, {0: final} | dict(enumerate(result.curves, 1)))


def described(variant: Variant, table: StoredTable) -> tuple[dict[str, object], dict[str, str]]:
    """A run's parameters and tags."""
    settings = {key: value for key, value in as_overrides(variant.settings).items() if value is not None}
    params = {
        key: value for key, value in settings.items() if not key.startswith(("models", "run.", "retrain."))
    }
    params |= {
        "model": variant.model,
        "data.fingerprint": table.fingerprint,
        "data.interactions": table.answers,
    }
    tags = {"lfekt.version": version("lfekt"), "lfekt.code": code_version()[:20]}
    return params, tags | {"prefect.run": str(flow_run.id)}


def begin(client: "MlflowClient", dataset: Dataset, name: str, tags: dict[str, str]) -> str:
    """A new parent run."""
    experiment, writer = _experiment(client, dataset), key_of(str(dataset.folder))
    # We hold the dataset's lock, so these were cut short by an outage or a kill.
    unfinished = f"tags.`{_WRITER}` = '{writer}' AND attributes.status = 'RUNNING'"
    for run in client.search_runs([experiment], unfinished):
        for child in client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{run.info.run_id}'"):
            client.delete_run(child.info.run_id)
        client.delete_run(run.info.run_id)
    return str(client.create_run(experiment, run_name=name, tags=tags | {_WRITER: writer}).info.run_id)


@with_retries
def add_metrics(client: "MlflowClient", dataset: Dataset, run: str, figures: Mapping[str, float]) -> None:
    _log(client, run, {}, {0: figures})


def _log(
    client: "MlflowClient", run: str, params: Mapping[str, object], steps: Mapping[int, Mapping[str, float]]
) -> None:
    from mlflow.entities import Metric, Param

    def allowed(name: str) -> str:
        return re.sub(r"[^\w.-]", "_", name)

    now = int(time.time() * 1000)
    metrics = [
        Metric(allowed(name), float(value), now, step)
        for step, figures in steps.items()
        for name, value in figures.items()
        if value is not None and math.isfinite(value)
    ]
    client.log_batch(run, metrics, [Param(allowed(name), str(value)) for name, value in params.items()])


def _experiment(client: "MlflowClient", dataset: Dataset) -> str:
    workspace = dataset.workspace
    if found := client.get_experiment_by_name(dataset.name):
        if found.lifecycle_stage == "deleted":  # MLflow lets no other experiment take the name
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)
    artifacts = workspace.mlflow_artifacts / dataset.name
    # The tag tells the UI that these are training runs, not traces of a language model.
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return str(
        client.create_experiment(dataset.name, None if workspace.own_mlflow else artifacts.as_uri(), tags)
    )


@with_retries
def link(client: "MlflowClient", dataset: Dataset) -> str:
    """Where a user can see the dataset's runs."""
    server = dataset.workspace.own_mlflow or running_servers(dataset.workspace).get("mlflow")
    if server is None:
        return f"run `lfekt up`, then open the experiment {dataset.name}"
    if not server.startswith("http"):
        return f"the experiment {dataset.name}, at MLFLOW_TRACKING_URI"
    without_password = re.sub(r"//[^/]*@", "//", server.rstrip("/"))
    return (
        f"{without_password}/#/experiments/{_experiment(client, dataset)}/runs?workflowType=machine_learning"
    )
