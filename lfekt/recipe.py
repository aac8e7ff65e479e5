"""What training is told, where None means the model's own default, and what it reports."""

from dataclasses import dataclass, field
from typing import Literal

Backend = Literal["auto", "torch", "numba", "triton"]


@dataclass(frozen=True)
class ModelSettings:
    dim: int | None = None
    dropout: float | None = None
    # Other fields of a model's config, such as `blocks` for AKT. A model takes those that it has.
    options: dict[str, bool | int | float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainSettings:
    window: int | None = None  # answers in a training sequence
    evaluate_in_windows: bool = False  # restart the state at each window when scoring, as papers do
    max_epochs: int | None = None
    patience: int | None = None  # epochs without a better validation score before stopping
    batch_size: int | None = None  # sequences in a batch; by default batches are sized by answers
    learning_rate: float | None = None
    weight_decay: float | None = None
    backend: Backend = "auto"
    threads: int = 1  # for each fold; folds run side by side


@dataclass(frozen=True)
class FoldResult:
    epochs: int
    best_epoch: int
    train_seconds: float
    train_interactions: int
    valid_auc: float
    device: str
    backend: str
    warm: bool
    curves: list[dict[str, float]]
