"""Retraining on a real log that arrives in instalments, against training on the whole from scratch."""

import json
import os
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import polars as pl

from lfekt.servers.api import prefect_api
from lfekt.workspace import Workspace

INSTALMENTS = 10
OVERLAP = 0.2  # of an instalment, with the next


@click.command(help=__doc__)
@click.argument("log", type=Path)
@click.option("--scatter", is_flag=True, help="Deal rows out at random, so that every history has late rows.")
@click.option("--settings", default="{}", help="JSON.")
def main(log: Path, scatter: bool, settings: str) -> None:
    rows = pl.read_csv(log, infer_schema=False)
    if scatter:
        rows = rows.sample(fraction=1, shuffle=True, seed=0)
    size = -(-len(rows) // INSTALMENTS)
    with tempfile.TemporaryDirectory() as folder, prefect_api(workspace := Workspace(Path(folder))):
        from lfekt.flows.retrain import retrain
        from lfekt.retraining import inbox
        from lfekt.tasks.tracking import client, versions

        inbox.QUIET_SECONDS = 0

        def night(name: str, file: str, part: pl.DataFrame) -> tuple[versions.Version, float, float]:
            dataset = workspace.dataset(name)
            dataset.logs.mkdir(exist_ok=True)
            part.write_csv(dataset.logs / file)
            began = time.perf_counter(), time.process_time()
            outcome = retrain(name, json.loads(settings))[name]
            wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
            version = versions.history(dataset)[-1]
            figures = client.connect(workspace).get_run(version.mlflow_run_id).data.metrics
            click.echo(
                f"{name} {file}: {version.interactions:,} answers, {outcome['outcome']}, "
                f"AUC {version.auc:.4f}, {figures['epochs']:.0f} epochs in {figures['train_seconds']:.1f} s, "
                f"flow {wall:.1f} s ({cpu:.1f} CPU s)"
            )
            return version, figures["train_seconds"], cpu

        for number in np.random.default_rng(0).permutation(INSTALMENTS).tolist():
            part = rows.slice(number * size, round(size * (1 + OVERLAP)))
            last, *warm = night("instalments", f"{number}.csv", part.sample(fraction=1, shuffle=True, seed=1))
        whole, *scratch = night("whole", "whole.csv", rows)

        # The gate scored the champion on the last table's test students, if a later challenger lost.
        gate = client.connect(workspace).get_run(last.mlflow_run_id).data.metrics
        champion = last.auc if last.champion else gate["gate.all.champion_auc"]
        click.echo(f"same table: {last.data == whole.data}")
        click.echo(f"champion's AUC {champion:.4f}, from scratch {whole.auc:.4f}")
        click.echo(
            f"warm/scratch: training {warm[0] / scratch[0]:.2f}, flow's CPU {warm[1] / scratch[1]:.2f}"
        )


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # a benchmark stays out of the user's servers
    os.environ.pop("PREFECT_API_URL", None)
    main()
