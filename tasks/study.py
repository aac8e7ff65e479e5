"""The study's report."""

from pathlib import Path

from prefect import task

from lfekt.evaluation.study.plan import Study
from lfekt.tasks.reporting import say
from lfekt.workspace import Dataset


@task(persist_result=False, name="report study")
def report(dataset: Dataset, study: Study) -> Path:
    from lfekt.reports.study.report import write

    arms, predictions = zip(*((result.arm, result.predictions) for result in study.results), strict=True)
    out = dataset.result("study", arms, *predictions, study.trials, lasting=True)
    if not out.exists():
        say("Resampling students and drawing the figures")
        write(study, out)
    return out
