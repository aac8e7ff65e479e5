"""Kill `lfekt retrain` at random moments, and check the workspace, the champion and the next run.

Runs are forked with the libraries already loaded, so that kills land in the work and not in imports.
"""

import math
import multiprocessing
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import polars as pl
import psutil

from lfekt.cli.main import main as command
from lfekt.data.ingest import read_log
from lfekt.servers.api import prefect_api
from lfekt.simulation import layouts
from lfekt.simulation.learners import simulate
from lfekt.workspace import Workspace

LOADED = [
    "lfekt.flows.retrain",
    "lfekt.training.fitting",
    "great_expectations",
    "mlflow.pyfunc",
    "torch._dynamo",
    "numba",
]


def retrain(output: Path) -> None:
    from lfekt.retraining import inbox

    inbox.QUIET_SECONDS = 0
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    command(["retrain", "--dataset", "kills", "--set", "model.dim=16", "--set", "train.max_epochs=4"])


@click.command(help=__doc__)
@click.option("--kills", default=30, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, seed: int) -> None:
    rng, learners = np.random.default_rng(seed), simulate(400, exercises=40, concepts=5, answers=40)
    with tempfile.TemporaryDirectory() as folder, prefect_api(workspace := Workspace(Path(folder))):
        from prefect.client.orchestration import get_client
        from prefect.settings import PREFECT_API_URL

        from lfekt import Tracer
        from lfekt.tasks.tracking import versions

        os.environ["PREFECT_API_URL"] = PREFECT_API_URL.value()
        forks, dataset = multiprocessing.get_context("forkserver"), workspace.dataset("kills")
        forks.set_forkserver_preload(LOADED)
        output = Path(folder, "output.txt")

        def arrive(day: int) -> None:
            students = pl.col("student").rank("dense").is_between(4 * day, 4 * day + 40)
            layouts.write(learners.filter(students), "own", dataset.logs / f"{day}.csv")

        def run(kill_after: float = math.inf) -> tuple[int | None, float]:
            """Moments are in CPU seconds, which a busy machine does not stretch."""
            output.write_text("")
            process, used = forks.Process(target=retrain, args=(output,)), 0.0
            process.start()
            with suppress(psutil.NoSuchProcess):
                while process.is_alive() and used < kill_after:
                    time.sleep(0.01)
                    used = sum(psutil.Process(process.pid).cpu_times()[:2])
            process.kill()
            process.join()
            return process.exitcode, used

        for day in 0, 1:
            arrive(day)
            _, usual = run()
        killed = 0
        while killed < kills:
            arrive(day := day + 1)
            code, seconds = run(rng.uniform(0, usual))
            if code == 0:
                usual = seconds
                continue
            assert code == -9, output.read_text()
            killed, last_words = killed + 1, output.read_text().strip().rpartition("\n")[2][:60]
            tracer = Tracer.load("models:/kills@champion")
            assert 0 < tracer.predict(tracer.start(), learners["exercise"][0]) < 1
            assert run()[0] == 0, output.read_text()
            table = max(dataset.folder.glob("cache/table-*"), key=lambda path: path.stat().st_mtime)
            assert pl.read_parquet(table / "interactions.parquet").equals(read_log(dataset.logs).table)
            history = versions.history(dataset)
            assert len(history) == day + 1 and [v for v in history if v.verdict == "promoted"][-1].champion
            assert not list(dataset.folder.rglob(".partial-*"))
            click.echo(f"kill {killed} at {seconds:.1f} of {usual:.1f} s, after {last_words!r}: recovered")

        with get_client(sync_client=True) as client:
            stuck = [each for each in client.read_flow_runs() if not (each.state and each.state.is_final())]
        click.echo(
            f"{len(stuck)} runs stuck; {len(list(dataset.folder.glob('cache/*')))} intermediate results kept"
        )


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # a benchmark stays out of the user's servers
    os.environ.pop("PREFECT_API_URL", None)
    main()
