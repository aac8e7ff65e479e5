"""How far a log may move pretrained weights."""

from typing import Any

import numpy as np

from lfekt.evaluation import metrics
from lfekt.features.answers import Answers
from lfekt.models.base import Model
from lfekt.training import inference
from lfekt.training.batching import Windows

SMALL_LOG = 30_000  # training answers
DRAWN_BACK = 0.5  # the share of the way back to the start for the smallest logs. It falls to none


def draw_back(model: Model[Any], start: Model[Any], answers: int) -> None:
    """What a small log teaches is partly its own few students' and weeks'."""
    for values, first in zip(model.parameters(), start.parameters(), strict=True):
        values.data.lerp_(first.data, DRAWN_BACK * max(1 - answers / SMALL_LOG, 0))
    model.eval()


def improves(
    model: Model[Any], start: Model[Any], answers: int, valid: Answers, windows: Windows | None
) -> bool:
    """In AUC; on a small log, also in log loss by a standard error. An exercise's answers go together."""
    (correct, p), (_, before) = (inference.scored(each, valid, windows) for each in (model, start))
    gains = np.log(np.where(correct, p / before, (1 - p) / (1 - before)), dtype=np.float64)
    exercises = valid.columns["exercise_key"][valid.columns.get("scored", slice(None))]
    together = np.bincount(exercises, gains - gains.mean())
    shown = gains.sum() > np.sqrt(max(gains @ gains, together @ together))
    return metrics.auc(correct, p) > metrics.auc(correct, before) and bool(shown or answers >= SMALL_LOG)
