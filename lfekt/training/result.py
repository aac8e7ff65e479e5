"""What a fit reports, and how long the fits that go on from it train."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

from lfekt.settings import Settings

# A warm start gets this many epochs if every answer is new, and fewer in proportion. The earlier model has
# already met the old answers many times.
WARM_EPOCHS = 20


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


def for_warm_start(settings: Settings, share_new: float) -> Settings:
    """Unless the user has set the epochs."""
    return with_epochs(settings, settings.train.max_epochs or max(2, math.ceil(WARM_EPOCHS * share_new)))
