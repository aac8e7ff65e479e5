"""What the stages hand to each other: paths and a few figures."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lfekt.recipe import FoldResult
from lfekt.settings import Settings


@dataclass(frozen=True)
class Table:
    """A dataset's interaction table. Two are equal if they hold the same answers."""

    path: Path = field(compare=False)
    fingerprint: str  # of the answers, whichever files they came in
    answers: int


@dataclass(frozen=True)
class Prepared:
    """A table that has been split, featurized and validated."""

    table: Table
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
class Fold:
    bundle: Path
    training: FoldResult
    scores: dict[str, float]  # on the test students


@dataclass(frozen=True)
class Evaluation:
    """A variant, trained on each fold and scored on the test students."""

    variant: Variant
    folds: list[Fold]
    predictions: Path
    mean: dict[str, float]
    spread: dict[str, float]  # the standard deviation over folds

    @property
    def bundle(self) -> Path:
        """Fold 0's: its students keep their parts as logs grow, so a retrain can go on from it."""
        return self.folds[0].bundle

    def figures(self) -> dict[str, Any]:
        trained = [fold.training for fold in self.folds]
        return self.mean | {
            "train_seconds": sum(result.train_seconds for result in trained),
            "epochs": sum(result.epochs for result in trained),
            "train_interactions": round(sum(result.train_interactions for result in trained) / len(trained)),
        }
