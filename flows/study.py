"""The paper's section 5 on any log: baselines, ablations and sequence lengths, in one report."""

import json
from typing import Any

from prefect import flow

from lfekt.errors import LfektError
from lfekt.evaluation.study import plan
from lfekt.flows import stages
from lfekt.settings import Settings, resolve
from lfekt.tasks import placement, train
from lfekt.tasks.reporting import log, publish, say
from lfekt.tasks.results import Prepared, Variant
from lfekt.tasks.study import report
from lfekt.tasks.tracking import runs, studies
from lfekt.training.result import FoldResult
from lfekt.workspace import Dataset


@flow(name="lfekt", persist_result=False)
def study(
    logs: list[str] | None = None,
    dataset: str | int | None = None,
    settings: dict[str, Any] | None = None,
    ablations: bool = True,
    lengths: list[int] | None = None,
    trials: int = 0,
) -> dict[str, dict[str, Any]]:
    """Train every arm of the study and write its report. Return a summary for each dataset.

    Args:
        logs: Files, folders or database URLs that make one dataset. By default, its folder in `logs/`.
        dataset: Its name. By default the first log's or, with no logs, each dataset in `logs/`.
        settings: Nested or dotted keys. `models` is by default every model but the ablations.
        ablations: Whether to train LFEKT's six ablations.
        lengths: Sequence lengths for LFEKT, LPKT and AKT. By default 50, 100, 200 and 500.
        trials: Each model's budget for tuning. With 0, models keep their defaults.
    """
    if trials < 0:
        raise LfektError(f"The number of trials cannot be {trials}.")

    def work(opened: Dataset, paths: list[str]) -> dict[str, Any]:
        own, given = stages.given_for(opened, settings)  # a dataset's own `models` are those that it serves
        resolved = resolve(own, {"models": plan.default_models()}, given)
        arms = plan.arms(resolved.models, ablations, plan.LENGTHS if lengths is None else lengths)
        return _run(opened, paths, resolved, arms, trials)

    return stages.on_logs(logs, dataset, work)


def _run(
    dataset: Dataset, logs: list[str], settings: Settings, arms: list[plan.Arm], trials: int
) -> dict[str, Any]:
    from lfekt.reports.study.report import PAGE, SUMMARY

    stages.check([Variant(arm.name, arm.model, settings) for arm in arms])
    table = stages.read(dataset, logs, settings)
    prepared = stages.prepare(dataset, table, settings)
    tuned, tried = _tune(dataset, prepared, settings, trials)
    say(f"The study has {len(arms)} arms of {len(prepared.features)} fold(s). If stopped, it resumes.")
    evaluations = stages.fit(dataset, prepared, [Variant(a.name, a.model, a.settings(tuned)) for a in arms])
    results = [
        plan.Result(arm, each.predictions, [f.bundle for f in each.folds], [f.training for f in each.folds])
        for arm, each in zip(arms, evaluations, strict=True)
    ]
    folder = report(dataset, plan.Study(dataset.name, table.path, prepared.split, settings, results, tried))
    summary: dict[str, Any] = json.loads((folder / SUMMARY).read_text())
    summary["mlflow_run_id"] = studies.record_report(dataset, table, folder, summary)
    summary["report"] = str(folder / PAGE)
    for arm, each in zip(arms, evaluations, strict=True):
        summary["models"][arm.name] |= each.places(
            runs.track(dataset, prepared, each, artifacts=arm.compared)
        )
    rows = [(each.variant.name, f"{each.mean['auc']:.4f}", f"{each.mean['acc']:.4f}") for each in evaluations]
    publish(dataset, "study", f"The report is {folder / PAGE}", ("arm", "AUC", "accuracy"), rows)
    summary["lines"] += ["", summary["headline"], summary["protocol"], ""]
    summary["lines"] += [f"Report  {folder / PAGE}", f"MLflow  {runs.link(dataset)}"]
    log(*summary["lines"])
    return summary


def _tune(
    dataset: Dataset, prepared: Prepared, settings: Settings, trials: int
) -> tuple[dict[str, Settings], dict[str, list[plan.Trial]]]:
    """Each model's settings, and its trials. A round is one trial of every model, on the first fold."""
    from lfekt.evaluation.study.tuning import Search, best

    searches = {model: Search(model, settings) for model in settings.models}
    open_ = {model: search for model, search in searches.items() if search.space and trials}
    for number in range(trials if open_ else 0):
        variants = [
            Variant(f"{model} trial {number}", model, search.ask()) for model, search in open_.items()
        ]
        jobs = [train.plan(dataset, variant, 0, prepared.features[0], False) for variant in variants]
        if left := [{"job": job, "predict": False} for job in jobs if not job.bundle.exists()]:
            placement.side_by_side(train.train, left, settings, prepared.table.answers * len(left))
        for search, job in zip(open_.values(), jobs, strict=True):
            search.tell(FoldResult.of(job.bundle))
    for model, search in open_.items():
        studies.record_search(dataset, model, search.trials, best(search.trials))
    tuned = {model: search.chosen() for model, search in searches.items()}
    return tuned, {model: search.trials for model, search in open_.items()}
