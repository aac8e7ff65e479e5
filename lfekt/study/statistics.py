"""Every figure of a study, from saved predictions: a mean over folds, with its uncertainty over students."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from lfekt import metrics
from lfekt.answers import Array
from lfekt.encoder import Encoder
from lfekt.study.plan import Result

DRAWS, DRAWS_AT_A_TIME = 1000, 100
RANKS = 1024  # a draw's AUC is counted over so many bands of predictions, which moves it by about 1e-5
FIRST_ANSWERS = 10
SLICES = {"first_attempts": "first attempts", "first_ten": "first ten answers", "unseen": "unseen exercises"}


def _times_drawn(students: int) -> Iterator[Array]:
    """(students, draws). Every model meets the same draws, which is what pairs them."""
    rng = np.random.default_rng(0)
    for _ in range(DRAWS // DRAWS_AT_A_TIME):
        draws = [rng.integers(students, size=students) for _ in range(DRAWS_AT_A_TIME)]
        yield np.stack([np.bincount(draw, minlength=students) for draw in draws], 1).astype(float)


def resample(rows: pl.DataFrame) -> dict[str, Array]:
    """AUC and accuracy in each draw of the students, with replacement, averaged over the folds."""
    student, band = pl.col("student").rank("dense") - 1, pl.col("p").rank("min").cast(pl.Int64) - 1
    students, folds = rows["student"].n_unique(), []
    for fold in rows.partition_by("fold"):
        who, rank, correct, p = fold.select(student, (band * RANKS // pl.len()).alias("band"), "correct", "p")
        cells = (rank * 2 + correct).to_numpy(), who.to_numpy()
        counts = sparse.csr_array((np.ones(len(fold)), cells), (2 * RANKS, students))
        folds.append((counts, np.bincount(who, (p > 0.5) == correct, students)))
    found = []
    for weights in _times_drawn(students):
        each = []
        for counts, hits in folds:
            wrong, right = (counts @ weights).reshape(RANKS, 2, -1).swapaxes(0, 1)
            with np.errstate(invalid="ignore"):  # a draw of a single class has no AUC
                auc = (right * (wrong.cumsum(0) - wrong / 2)).sum(0) / (right.sum(0) * wrong.sum(0))
            each.append((auc, hits @ weights / (right + wrong).sum(0)))
        found.append(np.mean(each, 0))
    auc, acc = np.concatenate(found, 1)
    return {"auc": auc, "acc": acc} if students > 1 else {"auc": auc * np.nan, "acc": acc * np.nan}


def interval(draws: Array) -> tuple[float, float]:
    """The middle 95%."""
    known = draws[~np.isnan(draws)]
    low, high = np.quantile(known, [0.025, 0.975]) if len(known) else (np.nan, np.nan)
    return float(low), float(high)


def p_value(differences: Array) -> float:
    """Two-sided. Differences within rounding of zero count against both sides."""
    known = differences[~np.isnan(differences)]
    return min(1.0, 2 * float(min((known <= 1e-9).sum(), (known >= -1e-9).sum()) + 1) / (len(known) + 1))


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

    def against(self, other: "Scores", metric: str) -> metrics.Difference:
        differences = self.draws[metric] - other.draws[metric]
        mean = self.mean[metric] - other.mean[metric]
        return metrics.Difference(mean, *interval(differences), p_value(differences))
