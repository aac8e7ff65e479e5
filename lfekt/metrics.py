"""Scores of predictions, and their uncertainty over students."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lfekt.answers import Array

Weighted = Callable[[Array], float]  # a metric as a function of the answers' weights
CALIBRATION_BINS = 10


def _weighted_auc(correct: Array, p: Array) -> Weighted:
    _, rank = np.unique(p, return_inverse=True)

    def metric(weights: Array) -> float:
        right = np.bincount(rank, weights * correct)
        wrong = np.bincount(rank, weights) - right
        pairs = right.sum() * wrong.sum()
        return float((right * (wrong.cumsum() - wrong / 2)).sum() / pairs) if pairs else float("nan")

    return metric


def _weighted_log_loss(correct: Array, p: Array) -> Weighted:
    losses = -np.log(np.where(correct == 1, p, 1 - p).clip(1e-7))
    return lambda weights: float(np.average(losses, weights=weights))


def _weighted_accuracy(correct: Array, p: Array) -> Weighted:
    hits = (p > 0.5) == correct
    return lambda weights: float(np.average(hits, weights=weights))


_METRICS = {"auc": _weighted_auc, "acc": _weighted_accuracy, "log_loss": _weighted_log_loss}


def auc(correct: ArrayLike, p: ArrayLike) -> float:
    """The area under the ROC curve, ties counting a half; NaN for a single class."""
    return _weighted_auc(np.asarray(correct), np.asarray(p))(np.ones(np.shape(p)))


def score(correct: ArrayLike, p: ArrayLike) -> dict[str, float]:
    """AUC, accuracy, log loss, and the expected calibration error over ten bins of equal width."""
    y, chance = np.asarray(correct, float), np.asarray(p, float)
    scores = {name: metric(y, chance)(np.ones_like(y)) for name, metric in _METRICS.items()}
    bins = np.minimum((chance * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return scores | {"calibration_error": float(np.abs(np.bincount(bins, y - chance)).sum() / len(y))}


class Difference(NamedTuple):
    mean: float
    low: float  # of the 95% interval
    high: float
    p_value: float  # two-sided


def paired_bootstrap(
    students: ArrayLike,
    correct: ArrayLike,
    p_a: ArrayLike,
    p_b: ArrayLike,
    metric: Literal["auc", "acc", "log_loss"] = "auc",
    *,
    draws: int = 1000,
    seed: int = 0,
) -> Difference:
    """The metric of a minus that of b. Students are resampled, since their answers are not independent."""
    names, student = np.unique(np.asarray(students), return_inverse=True)
    a, b = (_METRICS[metric](np.asarray(correct, float), np.asarray(p, float)) for p in (p_a, p_b))
    rng = np.random.default_rng(seed)
    samples = []
    for _ in range(draws):
        times_drawn = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        weights = times_drawn.astype(float)[student]
        samples.append(a(weights) - b(weights))
    found = np.array(samples)[~np.isnan(samples)]
    mean = a(np.ones(len(student))) - b(np.ones(len(student)))
    if len(names) < 2 or not len(found):
        return Difference(mean, -np.inf, np.inf, 1.0)
    low, high = np.quantile(found, [0.025, 0.975])
    tail = (min((found <= 0).sum(), (found >= 0).sum()) + 1) / (len(found) + 1)
    return Difference(mean, float(low), float(high), min(1.0, 2 * float(tail)))
