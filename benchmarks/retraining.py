"""Nightly retraining: on a real log that arrives by the week, and what a warm retrain costs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import polars as pl

from benchmarks.accuracy import OURS, name_of, show
from lfekt.data.ingest import read_log
from lfekt.evaluation import folds, metrics
from lfekt.evaluation.backtest import backtest
from lfekt.servers.api import prefect_api
from lfekt.settings import Settings
from lfekt.simulation.learners import simulate
from lfekt.workspace import Workspace

ANSWER = ["student", "order"]


@click.group(help=__doc__)
def main() -> None:
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # a benchmark stays out of the user's servers
    os.environ.pop("PREFECT_API_URL", None)


def weeks_of(times: pl.Series) -> pl.Series:
    return times.dt.truncate("1w").rank("dense")


@main.command()
@click.argument("logs", nargs=-1, type=Path)
def weeks(logs: tuple[Path, ...]) -> None:
    """Each week's champion on the next week, against the backtest's one model, on the same answers."""
    with tempfile.TemporaryDirectory() as home, prefect_api(workspace := Workspace(Path(home))):
        from lfekt import Tracer
        from lfekt.flows.retrain import retrain
        from lfekt.retraining import folder

        folder.QUIET_SECONDS = 0
        for log in logs:
            rows, table = pl.read_csv(log, infer_schema=False), read_log(log).table
            clock = next(name for name in ("start", "timestamp", "end") if name in rows.columns)
            week = weeks_of(rows[clock].str.to_datetime(time_zone="UTC"))
            never = backtest(table, OURS, Settings()).rows
            table = table.with_columns(week=weeks_of(table.get_column("end", default=table["start"])))
            scored = table.join(never.select(*ANSWER, "p"), ANSWER, "left", maintain_order="left")["p"]
            (dataset := workspace.dataset(name_of(log))).logs.mkdir()
            served, counts = [], Counter[str]()
            for number in week.unique().sort():
                if (later := (table["week"] == number) & scored.is_not_null()).any():
                    champion = Tracer.load(f"models:/{dataset.name}@champion").bundle
                    served.append(folds.predict_later(champion, table, later.to_numpy()))
                rows.filter(week == number).write_csv(dataset.logs / f"{number}.csv")
                outcome = retrain(dataset.name)[dataset.name]
                counts.update([outcome["outcome"], *(alert["kind"] for alert in outcome["alerts"])])
            show(log=dataset.name, weeks=week.max(), whole=outcome["answers"] == len(table), **counts)
            for name, found in ("never retrained", never), ("champions", pl.concat(served)):
                show(
                    log=dataset.name,
                    model=name,
                    answers=len(found),
                    **metrics.score(found["correct"], found["p"]),
                )


@main.command()
@click.argument("log", type=Path, required=False)
def warm(log: Path | None) -> None:
    """The command on a tenth more answers, against one on them all. By default, 1.1 million simulated."""
    if log:
        rows = pl.read_csv(log, infer_schema=False)
    else:
        rows = simulate(5500, seed=3, exercises=2000, concepts=100, answers=200).sort("start")
        rows = rows.drop("order", "true_p", "true_skill").with_columns(pl.col("concepts").list.join("|"))
    first = len(rows) * 10 // 11
    with tempfile.TemporaryDirectory() as home:

        def night(name: str, part: pl.DataFrame) -> float:
            (logs := Path(home, "logs", name)).mkdir(parents=True, exist_ok=True)
            part.write_csv(logs / f"{len(part)}.csv")
            time.sleep(3)  # a file that has just been written is waited for
            command = [sys.executable, "-m", "lfekt", "retrain", "--dataset", name, "--json"]
            began = time.perf_counter()
            found = json.loads(subprocess.check_output(command, env=os.environ | {"LFEKT_HOME": home}))
            show(dataset=name, seconds=(seconds := time.perf_counter() - began), **found)
            return seconds

        night("growing", rows[:first])
        show(warm_over_scratch=night("growing", rows[first:]) / night("whole", rows))


if __name__ == "__main__":
    main()
