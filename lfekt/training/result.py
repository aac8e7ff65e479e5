"""What a fit reports."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from lfekt.settings import Settings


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

    @classmethod
    def of(cls, bundle: Path) -> "FoldResult":
        return cls(**json.loads((bundle / "bundle.json").read_text())["notes"]["result"])


def with_epochs(settings: Settings, epochs: int) -> Settings:
    return replace(settings, train=replace(settings.train, max_epochs=epochs))
