"""Train on a log's past, and score the answers that came after."""

import json
from typing import Any

from prefect import flow

from lfekt.errors import LfektError
from lfekt.evaluation.backtest import PAST, first_cut, period
from lfekt.flows import stages
from lfekt.settings import Settings, resolve
from lfekt.tasks import backtest as tasks
from lfekt.tasks import placement, validate
from lfekt.tasks.reporting import log, publish, say
from lfekt.tasks.results import Variant
from lfekt.tasks.tracking import backtests, runs
from lfekt.text import columns
from lfekt.workspace import Dataset


@flow(name="lfekt", persist_result=False)
def backtest(
    logs: list[str] | None = None,
    dataset: str | int | None = None,
    settings: dict[str, Any] | None = None,
    since: float | str = PAST,
    every: str | None = None,
) -> dict[str, dict[str, Any]]:
    """Backtest each model. Return a summary for each dataset. No model is registered.

    Args:
        logs: Files, folders or database URLs that make one dataset. By default, its folder in `logs/`.
        dataset: Its name. By default the first log's or, with no logs, each dataset in `logs/`.
        settings: Nested or dotted keys, such as `{"models": ["lfekt-plus", "elo"]}`.
        since: The share of the answers that train, or the date from which answers are scored.
        every: How often to retrain, such as `7d`. By default never.
    """

    def work(opened: Dataset, paths: list[str]) -> dict[str, Any]:
        return _run(opened, paths, resolve(*stages.given_for(opened, settings)), str(since), every)

    return stages.on_logs(logs, dataset, work)


def _run(
    dataset: Dataset, logs: list[str], settings: Settings, since: str, every: str | None
) -> dict[str, Any]:
    from lfekt.reports.backtest import HEADER, PAGE, SUMMARY

    if settings.split:
        raise LfektError("A backtest splits by time, so it cannot use a split file.")
    variants = [Variant(model, model, settings) for model in settings.models]
    stages.check(variants)
    first_cut(since, settings.data)  # a slip is reported before any long work
    spacing = None if every is None else period(every)
    table = stages.read(dataset, logs, settings)
    validate.conclude(dataset, table, stages.screen(dataset, table))
    plan = tasks.cut(table, since, spacing)

    jobs = [tasks.Job.of(dataset, table, variant, plan) for variant in variants]
    if left := [{"job": job} for job in jobs if not job.out.exists()]:
        placement.side_by_side(tasks.run, left, settings, table.answers * len(left))
    if len(left) < len(jobs):
        say(f"{len(jobs) - len(left)} of {len(jobs)} backtests are reused: same data, same settings")
    folder = tasks.report(dataset, jobs)
    found, models = json.loads((folder / SUMMARY).read_text()), {}
    for job, slices in zip(jobs, found["slices"].values(), strict=True):
        run = backtests.record(dataset, job, slices, folder, {"from": since, "every": every})
        models[job.variant.name] = job.summary() | {"slices": slices, "mlflow_run_id": run}

    publish(dataset, "backtest", plan.description, HEADER, found["rows"])
    places = {
        "Report": folder / PAGE,
        "Predictions": jobs[0].summary()["predictions"],
        "MLflow": runs.link(dataset),
    }
    lines = [plan.description, *columns(HEADER, found["rows"]), *found["words"], ""]
    lines += [f"{what:<12} {where}" for what, where in places.items()]
    log(*lines)
    about = {"protocol": plan.description, "timed": plan.timed, "report": str(folder / PAGE), "lines": lines}
    return {
        "dataset": dataset.name,
        "interactions": table.answers,
        "models": models,
        "leads": found["leads"],
    } | about
