"""A backtest in MLflow: a run for each model, whose steps are the weeks."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from lfekt.tasks.backtest import Job
from lfekt.tasks.tracking import runs
from lfekt.tasks.tracking.client import with_retries
from lfekt.workspace import Dataset

if TYPE_CHECKING:
    from mlflow import MlflowClient


@with_retries
def record(
    client: "MlflowClient",
    dataset: Dataset,
    job: Job,
    slices: dict[str, dict[str, Any]],
    report: Path,
    asked: dict[str, str | None],
) -> str:
    from lfekt.reports.backtest import PAGE, PERIODS

    params, tags = runs.described(job.variant, job.table)
    del params["folds"]
    name, summary = job.variant.name, job.summary()
    run = runs.begin(
        client, dataset, f"{name} backtest", tags | {"mlflow.note.content": job.plan.description}
    )
    client.log_artifact(run, str(report / PAGE))
    client.log_artifact(run, summary.pop("predictions"))
    client.log_artifacts(run, summary.pop("bundle"), "bundle")
    summary |= {
        f"{part}.{score}": x for part, own in slices.items() if part != "all" for score, x in own.items()
    }
    periods = pl.read_csv(
        report / PERIODS, glob=False, schema_overrides={"model": pl.String, "auc": pl.Float64}
    )
    periods = periods.filter(model=name).drop("from", "model").rename(lambda score: f"period.{score}")
    params |= {"protocol": "backtest", "fits": len(job.plan.cuts)} | asked
    runs._log(client, run, params, {0: summary} | dict(enumerate(periods.iter_rows(named=True), 1)))
    client.set_terminated(run)
    return run
