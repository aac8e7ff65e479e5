"""Training and scoring."""

import os
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from prefect import task

from lfekt import metrics
from lfekt.files import digest, whole
from lfekt.folds import read_result, train_fold, write_predictions
from lfekt.tasks import placement
from lfekt.tasks.reporting import say
from lfekt.tasks.results import Evaluation, Fold, Variant
from lfekt.workspace import Dataset


@dataclass(frozen=True)
class Job:
    """One fold of one variant: what it reads, and where its results go."""

    variant: Variant
    fold: int
    features: Path
    warm: Path | None
    checkpoint: Path
    bundle: Path
    predictions: Path

    @property
    def done(self) -> bool:
        return self.bundle.exists() and self.predictions.exists()


def plan(
    dataset: Dataset, variant: Variant, fold: int, features: Path, warm: Path | None, lasting: bool
) -> Job:
    settings = variant.settings
    own_models = [digest(Path(path)) for path in os.environ.get("LFEKT_MODELS", "").split(os.pathsep) if path]
    inputs = (
        features,
        variant.model,
        own_models,
        settings.model,
        settings.train,
        settings.seed,
        settings.device,
    )
    bundle = dataset.result("bundle", *inputs, warm, lasting=lasting)
    checkpoint = dataset.result("checkpoint", bundle, suffix=".safetensors")
    predictions = dataset.result("fold-predictions", bundle, suffix=".parquet")
    return Job(variant, fold, features, warm, checkpoint, bundle, predictions)


@task(persist_result=False, task_run_name="train {job.variant.name} fold {job.fold}")
def train(job: Job, predict: bool = True) -> None:
    """Train one fold, from its last epoch if a run was cut short, and predict for the test students."""
    settings = job.variant.settings
    with placement.seat(settings.device) as device:
        if not job.bundle.exists():
            train_fold(
                job.features,
                job.variant.model,
                job.bundle,
                model_settings=settings.model,
                train_settings=settings.train,
                seed=settings.seed,
                device=device,
                warm=job.warm,
                checkpoint=job.checkpoint,
                progress=lambda line: say(f"[{job.variant.name} fold {job.fold}] {line}"),
            )
        job.checkpoint.unlink(missing_ok=True)
        if predict:
            write_predictions(job.features, job.bundle, job.predictions, device=device)


@task(persist_result=False, task_run_name="evaluate {variant.name}")
def evaluate(dataset: Dataset, variant: Variant, jobs: list[Job], lasting: bool) -> Evaluation:
    out = dataset.result("predictions", *(job.bundle for job in jobs), lasting=lasting)
    path = out / "predictions.parquet"
    if not out.exists():
        with whole(out) as draft:
            each_fold = pl.scan_parquet([job.predictions for job in jobs], glob=False)
            each_fold.sink_parquet(draft / path.name, mkdir=True)
    folds = []
    for job in jobs:
        rows = pl.read_parquet(job.predictions, columns=["correct", "p"], glob=False)
        folds.append(Fold(job.bundle, read_result(job.bundle), metrics.score(rows["correct"], rows["p"])))
    scores = pl.DataFrame([fold.scores for fold in folds])
    mean, spread = (summary.row(0, named=True) for summary in (scores.mean(), scores.std().fill_null(0)))
    return Evaluation(variant, folds, path, mean, spread)
