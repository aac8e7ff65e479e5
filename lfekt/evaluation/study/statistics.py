"""Every figure of a study, from saved predictions: a mean over folds, with its uncertainty over students."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from lfekt.evaluation import metrics
from lfekt.evaluation.intervals import Difference, resample
from lfekt.evaluation.study.plan import Result
from lfekt.features.answers import Array
from lfekt.features.encoder import Encoder

FIRST_ANSWERS = 10
SLICES = {"first_attempts": "first attempts", "first_ten": "first ten answers", "unseen": "unseen exercises"}


def auc_within_exercises(rows: pl.DataFrame) -> float:
    """How well answers to one exercise are ranked: the mean of exercises' AUCs, weighted by their answers."""
    correct = pl.col("correct").cast(pl.Float64)
    right, wrong = correct.sum(), (1 - correct).sum()
    auc = ((pl.col("p").rank() * correct).sum() - right * (right + 1) / 2) / (right * wrong)
    each = rows.group_by("exercise").agg(pl.len(), auc=auc).filter(pl.col("auc").is_finite())
    return float(np.average(each["auc"], weights=each["len"])) if len(each) else np.nan


def fold_scores(rows: pl.DataFrame, encoder: Encoder) -> dict[str, float]:
    chosen = {
        "first_attempts": pl.struct("student", "exercise").is_first_distinct(),
        "first_ten": pl.col("order") < FIRST_ANSWERS,
        "unseen": ~pl.col("exercise").is_in(encoder.exercises),
    }
    scores = metrics.score(rows["correct"], rows["p"]) | {"auc_within_exercises": auc_within_exercises(rows)}
    for name, rule in chosen.items():
        part = rows.filter(rule)
        scores[f"auc_{name}"] = metrics.auc(part["correct"], part["p"]) if len(part) else np.nan
        scores[f"answers_{name}"] = len(part)
    return scores


@dataclass(frozen=True)
class Scores:
    result: Result
    mean: dict[str, float]
    spread: dict[str, float]  # the standard deviation over folds; NaN for one fold
    draws: dict[str, Array]
    calibration: pl.DataFrame  # `p` and `correct`, the means of each tenth of the predictions

    @classmethod
    def of(cls, result: Result) -> "Scores":
        rows = pl.read_parquet(result.predictions, glob=False)
        folds = (
            pl.DataFrame(
                fold_scores(rows.filter(fold=fold), Encoder.load(bundle))
                | {"valid_auc": training.valid_auc, "train_seconds": training.train_seconds}
                for fold, (bundle, training) in enumerate(zip(result.bundles, result.training, strict=True))
            )
            .cast(pl.Float64)
            .fill_nan(None)
        )
        mean, spread = (x.fill_null(np.nan).row(0, named=True) for x in (folds.mean(), folds.std()))
        tenth = (pl.col("p").rank("min").cast(pl.Int64) - 1) * 10 // pl.len()
        calibration = rows.group_by(tenth=tenth).agg(pl.col("p", "correct").mean()).sort("tenth")
        return cls(result, mean, spread, resample(rows), calibration)

    @property
    def name(self) -> str:
        return self.result.arm.name

    def against(self, other: "Scores", metric: str) -> Difference:
        return Difference.of(self.mean[metric] - other.mean[metric], self.draws[metric] - other.draws[metric])
