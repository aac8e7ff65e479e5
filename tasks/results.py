"""What the stages hand to each other: paths and a few figures."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfekt.data.stored import StoredTable
from lfekt.settings import Settings
from lfekt.training.result import FoldResult


@dataclass(frozen=True)
class Prepared:
    """A table that has been split, featurized and validated."""

    table: StoredTable
    split: Path
    features: list[Path]  # a folder for each fold
    page: Path  # the validation's


@dataclass(frozen=True)
class Variant:
    """A model under some settings, of which `seed`, `device`, `model` and `train` count."""

    name: str  # in progress lines, tables and MLflow
    model: str
    settings: Settings


@dataclass(frozen=True)
class ScoredFold:
    bundle: Path
    training: FoldResult
    scores: dict[str, float]  # on the test students


@dataclass(frozen=True)
class Evaluation:
    """A variant, trained on each fold and scored on the test students."""

    variant: Variant
    folds: list[ScoredFold]
    predictions: Path
    mean: dict[str, float]
    spread: dict[str, float]  # the standard deviation over folds

    @property
    def bundle(self) -> Path:
        return self.folds[0].bundle

    @property
    def valid_auc(self) -> float:
        """Models are chosen by this, never on the test students."""
        known = [fold.training.valid_auc for fold in self.folds if math.isfinite(fold.training.valid_auc)]
        return sum(known) / max(len(known), 1)

    def places(self, run: str) -> dict[str, str]:
        return {"predictions": str(self.predictions), "bundle": str(self.bundle), "mlflow_run_id": run}

    def figures(self) -> dict[str, Any]:
        trained = [fold.training for fold in self.folds]
        return self.mean | {
            "train_seconds": sum(result.train_seconds for result in trained),
            "epochs": sum(result.epochs for result in trained),
            "train_interactions": round(sum(result.train_interactions for result in trained) / len(trained)),
        }
