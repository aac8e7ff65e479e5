"""Scores of predictions."""

import math

import numpy as np
from numpy.typing import ArrayLike

from lfekt.features.answers import Array

CALIBRATION_BINS = 10


def auc_of_counts(wrong: Array, right: Array) -> Array:
    """From counts by prediction, lowest first, along axis 0. Ties count a half; one class gives NaN."""
    with np.errstate(invalid="ignore"):
        area: Array = (right * (wrong.cumsum(0) - wrong / 2)).sum(0) / (right.sum(0) * wrong.sum(0))
    return area


def auc(correct: ArrayLike, p: ArrayLike) -> float:
    """The area under the ROC curve."""
    _, rank = np.unique(np.asarray(p), return_inverse=True)
    right = np.bincount(rank, np.asarray(correct, float))
    return float(auc_of_counts(np.bincount(rank) - right, right))


def auc_error(correct: ArrayLike) -> float:
    """The standard error of an AUC near a half, were the answers independent. One class gives infinity."""
    right, answers = float(np.sum(np.asarray(correct, float))), np.size(correct)
    return math.sqrt((answers + 1) / (12 * right * (answers - right))) if 0 < right < answers else math.inf


def score(correct: ArrayLike, p: ArrayLike) -> dict[str, float]:
    """AUC, accuracy, log loss, and the expected calibration error over ten bins of equal width."""
    y, chance = np.asarray(correct, float), np.asarray(p, float)
    bins = np.minimum((chance * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return {
        "auc": auc(y, chance),
        "acc": float(((chance > 0.5) == y).mean()),
        "log_loss": float(-np.log(np.where(y == 1, chance, 1 - chance).clip(1e-7)).mean()),
        "calibration_error": float(np.abs(np.bincount(bins, y - chance)).sum() / len(y)),
    }
