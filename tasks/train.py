"""Training and scoring."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from prefect import task

from lfekt.data.writing import write_table
from lfekt.evaluation import metrics
from lfekt.evaluation.folds import Fold
from lfekt.files import atomic_write, digest
from lfekt.tasks import placement
from lfekt.tasks.reporting import prefixed
from lfekt.tasks.results import Evaluation, ScoredFold, Variant
from lfekt.training.result import FoldResult
from lfekt.workspace import Dataset


@dataclass(frozen=True)
class Job:
    """One fold of one variant: what it reads, and where its results go."""

    dataset: Dataset
    variant: Variant
    fold: int
    features: Path
    bundle: Path
    predictions: Path

    @property
    def done(self) -> bool:
        return self.bundle.exists() and self.predictions.exists()


def inputs_of(variant: Variant) -> tuple[object, ...]:
    """All that a fit follows from, beside its answers."""
    from lfekt.models.registry import own_files

    settings, own_models = variant.settings, [digest(Path(path)) for path in own_files()]
    return variant.model, own_models, settings.model, settings.train, settings.seed, settings.device


def plan(dataset: Dataset, variant: Variant, fold: int, features: Path, lasting: bool) -> Job:
    bundle = dataset.result("bundle", features, *inputs_of(variant), lasting=lasting)
    predictions = dataset.result("fold-predictions", bundle, suffix=".parquet")
    return Job(dataset, variant, fold, features, bundle, predictions)


@contextmanager
def resumable(dataset: Dataset, bundle: Path, name: str) -> Iterator[dict[str, Any]]:
    """The options by which the fit of a bundle reports, and goes on from its last epoch after a kill."""
    checkpoint = dataset.result("checkpoint", bundle, suffix=".safetensors")
    yield {"checkpoint": checkpoint, "progress": prefixed(name)}
    checkpoint.unlink(missing_ok=True)


@task(persist_result=False, task_run_name="train {job.variant.name} fold {job.fold}")
def train(job: Job, predict: bool = True) -> None:
    """Train one fold, from its last epoch if a run was cut short, and predict for the test students."""
    from lfekt.training.bundle import Bundle

    fold, variant = Fold.load(job.features), job.variant
    with placement.seat(variant.settings.device) as device:
        with resumable(job.dataset, job.bundle, f"{variant.name} fold {job.fold}") as options:
            if not job.bundle.exists():
                fold.fit(variant.model, replace(variant.settings, device=device), **options).save(job.bundle)
        if predict:
            write_table(fold.test(Bundle.load(job.bundle, device)), job.predictions)


@task(persist_result=False, task_run_name="evaluate {variant.name}")
def evaluate(dataset: Dataset, variant: Variant, jobs: list[Job]) -> Evaluation:
    out = dataset.result("predictions", *(job.bundle for job in jobs), lasting=True)
    path = out / "predictions.parquet"
    if not out.exists():
        with atomic_write(out) as draft:
            each_fold = pl.scan_parquet([job.predictions for job in jobs], glob=False)
            each_fold.sink_parquet(draft / path.name, mkdir=True)
    folds = []
    for job in jobs:
        rows = pl.read_parquet(job.predictions, columns=["correct", "p"], glob=False)
        folds.append(
            ScoredFold(job.bundle, FoldResult.of(job.bundle), metrics.score(rows["correct"], rows["p"]))
        )
    scores = pl.DataFrame([fold.scores for fold in folds])
    mean, spread = (summary.row(0, named=True) for summary in (scores.mean(), scores.std().fill_null(0)))
    return Evaluation(variant, folds, path, mean, spread)
