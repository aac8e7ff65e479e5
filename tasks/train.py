"""Training and scoring."""

from dataclasses import dataclass, replace
from pathlib import Path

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


def inputs_of(variant: Variant) -> tuple[object, ...]:
    """All that a fit follows from, beside its answers."""
    from lfekt.models.registry import own_files

    settings, own_models = variant.settings, [digest(Path(path)) for path in own_files()]
    return variant.model, own_models, settings.model, settings.train, settings.seed, settings.device


def plan(
    dataset: Dataset, variant: Variant, fold: int, features: Path, warm: Path | None, lasting: bool
) -> Job:
    bundle = dataset.result("bundle", features, *inputs_of(variant), warm, lasting=lasting)
    checkpoint = dataset.result("checkpoint", bundle, suffix=".safetensors")
    predictions = dataset.result("fold-predictions", bundle, suffix=".parquet")
    return Job(variant, fold, features, warm, checkpoint, bundle, predictions)


@task(persist_result=False, task_run_name="train {job.variant.name} fold {job.fold}")
def train(job: Job, predict: bool = True) -> None:
    """Train one fold, from its last epoch if a run was cut short, and predict for the test students."""
    from lfekt.training.bundle import Bundle

    fold, variant = Fold.load(job.features), job.variant
    progress = prefixed(f"{variant.name} fold {job.fold}")
    with placement.seat(variant.settings.device) as device:
        if not job.bundle.exists():
            settings, warm = replace(variant.settings, device=device), job.warm and Bundle.load(job.warm)
            bundle = fold.fit(
                variant.model, settings, warm=warm, checkpoint=job.checkpoint, progress=progress
            )
            bundle.save(job.bundle)
        job.checkpoint.unlink(missing_ok=True)
        if predict:
            write_table(fold.test(Bundle.load(job.bundle, device)), job.predictions)


@task(persist_result=False, task_run_name="evaluate {variant.name}")
def evaluate(dataset: Dataset, variant: Variant, jobs: list[Job], lasting: bool) -> Evaluation:
    out = dataset.result("predictions", *(job.bundle for job in jobs), lasting=lasting)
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
