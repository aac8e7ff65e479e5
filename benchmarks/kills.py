"""Kill `lfekt retrain`, `withdraw` and `erase` at random moments, and check what the next run makes of it.

Runs are forked with the libraries already loaded, so that kills land in the work and not in imports.
"""

import math
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import polars as pl
import psutil

from lfekt.cli.main import main as command
from lfekt.data.erased import Erased
from lfekt.data.ingest import read_log
from lfekt.retraining.inbox import take_in
from lfekt.retraining.ledger import Ledger
from lfekt.servers.api import prefect_api
from lfekt.settings import DataSettings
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


KINDS = ("retrain", "withdraw", "erase")


def typed(words: list[str], output: Path) -> None:
    from lfekt.retraining import folder

    folder.QUIET_SECONDS = 0
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    command([*words, "--dataset", "kills", "--set", "model.dim=16", "--set", "train.max_epochs=4"])


@click.command(help=__doc__)
@click.option("--kills", default=30, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, seed: int) -> None:
    rng, learners = np.random.default_rng(seed), simulate(600, exercises=40, concepts=5, answers=40)
    learners = learners.with_columns(student=pl.format("pupil-{}-id", "student"))
    with (
        tempfile.TemporaryDirectory() as folder,
        prefect_api(workspace := Workspace(Path(folder, "workspace"))),
    ):
        from prefect.client.orchestration import get_client
        from prefect.settings import PREFECT_API_URL

        from lfekt import Tracer
        from lfekt.tasks.tracking import versions

        os.environ["PREFECT_API_URL"] = PREFECT_API_URL.value()
        forks, dataset = multiprocessing.get_context("forkserver"), workspace.dataset("kills")
        forks.set_forkserver_preload(LOADED)
        output = Path(folder, "output.txt")

        erased: list[str] = []

        def prepare(kind: str, day: int) -> list[str]:
            """Every day brings a file. A withdrawal or an erasure follows its retrain."""
            students = pl.col("student").rank("dense").is_between(4 * day, 4 * day + 40)
            layouts.write(rows := learners.filter(students), "own", dataset.logs / f"{day}.csv")
            if kind == "retrain":
                return [kind]
            assert run(["retrain"])[0] == 0, output.read_text()
            return [kind, f"{day}.csv" if kind == "withdraw" else rows["student"].min()]

        def check(words: list[str]) -> None:
            """A command that was killed before it had recorded anything is typed again."""
            tracer = Tracer.load("models:/kills@champion")
            assert 0 < tracer.predict(tracer.start(), learners["exercise"][0]) < 1
            states = {export.name: export.state for export in Ledger(dataset).exports.values()}
            recorded = states.get(words[-1]) == "withdrawn" or words[-1] in Erased.load(dataset.erased_file)
            assert run(["retrain"] if recorded else words)[0] == 0, output.read_text()
            if words[0] == "withdraw":
                (dataset.logs / words[1]).unlink()
            erased.extend(words[1:] * (words[0] == "erase"))
            whole = read_log(dataset.logs).table.filter(~pl.col("student").is_in(erased))
            assert take_in(dataset, DataSettings()).table.scan().collect().equals(whole)
            history = [version for version in versions.history(dataset) if not version.barred]
            assert [version for version in history if version.verdict == "promoted"][-1].champion
            assert len(whole) in [version.interactions for version in history]
            assert not list(dataset.folder.rglob(".partial-*"))
            for path in workspace.root.rglob("*") if erased else ():
                if path.is_file() and not path.is_relative_to(workspace.logs):
                    held = (
                        str(pl.read_parquet(path).rows()).encode()
                        if path.suffix == ".parquet"
                        else path.read_bytes()
                    )
                    assert not any(student.encode() in held for student in erased), path

        def run(words: list[str], kill_after: float = math.inf) -> tuple[int | None, float]:
            """Moments are in CPU seconds, which a busy machine does not stretch."""
            output.write_text("")
            process, used = forks.Process(target=typed, args=(words, output)), 0.0
            process.start()
            with suppress(psutil.NoSuchProcess):
                while process.is_alive() and used < kill_after:
                    time.sleep(0.01)
                    used = sum(psutil.Process(process.pid).cpu_times()[:2])
            process.kill()
            process.join()
            return process.exitcode, used

        run(prepare("retrain", day := 0))
        usual, killed = dict.fromkeys(KINDS, math.inf), Counter[str]()
        while killed.total() < kills:
            words = prepare(kind := min(KINDS, key=killed.__getitem__), day := day + 1)
            code, seconds = run(words, rng.uniform() * usual[kind])
            last_words = output.read_text().strip().rpartition("\n")[2][:60]
            assert code in (0, -9), output.read_text()
            check(words)
            if code:
                killed[kind] += 1
                click.echo(
                    f"{kind} killed at {seconds:.1f} of {usual[kind]:.1f} s, after {last_words!r}: recovered"
                )
            else:
                usual[kind] = seconds

        with get_client(sync_client=True) as client:
            stuck = [each for each in client.read_flow_runs() if not (each.state and each.state.is_final())]
        click.echo(
            f"{len(stuck)} runs stuck; {len(list(dataset.folder.glob('cache/*')))} intermediate results kept"
        )


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # a benchmark stays out of the user's servers
    os.environ.pop("PREFECT_API_URL", None)
    main()
