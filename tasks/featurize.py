"""The split by student, and each fold's features."""

from pathlib import Path

import polars as pl
from prefect import task

from lfekt.errors import LfektError
from lfekt.files import digest
from lfekt.folds import write_features, write_split
from lfekt.settings import Settings
from lfekt.tasks.results import Table
from lfekt.workspace import Dataset


@task(persist_result=False)
def split(dataset: Dataset, table: Table, settings: Settings) -> tuple[Path, int]:
    """The file of `student, fold, part`, and the number of folds."""
    given = Path(settings.split) if settings.split else None
    if given and not given.is_file():
        raise LfektError(f"{given}: no such split file")
    out = dataset.result(
        "split", table.fingerprint, digest(given) if given else settings.folds, suffix=".parquet"
    )
    if not out.exists():
        write_split(table.path, out, folds=settings.folds, given=given)
    return out, pl.read_parquet(out, glob=False)["fold"].n_unique()


@task(persist_result=False, task_run_name="featurize fold {fold}")
def featurize(dataset: Dataset, table: Table, split: Path, fold: int, warm: Path | None) -> Path:
    out = dataset.result("features", table.fingerprint, split, fold, warm)
    if not out.exists():
        write_features(table.path, split, fold, out, warm=warm)
    return out
