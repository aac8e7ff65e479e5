"""Whether a challenger replaces the champion."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import polars as pl

from lfekt.evaluation import metrics
from lfekt.evaluation.folds import Fold
from lfekt.evaluation.intervals import auc_lead

DRAWS = 300  # of students, for an interval
HEADER = ("group", "students", "answers", "challenger's AUC", "against", "its AUC", "95% interval of the gap")


@dataclass(frozen=True)
class Comparison:
    """The challenger's AUC and a rival's, on one group of held-out answers."""

    group: str
    rival: str
    students: int
    answers: int
    auc: float
    rival_auc: float
    interval: tuple[float, float] = (math.nan, math.nan)  # paired, 95%, of auc - rival_auc

    def __str__(self) -> str:
        return f"AUC {self.auc:.4f} against {self.rival_auc:.4f}"

    def row(self) -> tuple[object, ...]:
        """Under `HEADER`."""
        gap = "{:+.4f} to {:+.4f}".format(*self.interval) if math.isfinite(self.interval[0]) else ""
        return (
            self.group,
            self.students,
            self.answers,
            f"{self.auc:.4f}",
            self.rival,
            f"{self.rival_auc:.4f}",
            gap,
        )


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str
    comparisons: list[Comparison] = field(default_factory=list)

    def figures(self) -> dict[str, float]:
        own = {f"gate.{each.group}.auc": each.auc for each in self.comparisons}
        return own | {f"gate.{each.group}.{each.rival}_auc": each.rival_auc for each in self.comparisons}


@dataclass(frozen=True)
class Outcome:
    outcome: Literal["promoted", "kept", "unchanged"]
    champion: int | None
    reason: str

    def describe(self, dataset: str) -> str:
        state = f"is version {self.champion}" if self.champion else "is not set"
        return f"models:/{dataset}@champion {state} ({self.outcome}: {self.reason})"


def held_out_answers(fold: Fold, predictions: Path, champions: Path | None) -> pl.DataFrame:
    """The fold's test students, less any that the champion was fitted on. `champions` is `Champion.score`."""
    answer = "student", "order"
    rows = pl.scan_parquet(predictions, glob=False).filter(fold=fold.number).rename({"p": "challenger"})
    item_mean = fold.features["test"].select(*answer, (1 - pl.col("difficulty")).alias("item mean"))
    rows = rows.join(item_mean, on=answer, maintain_order="left")
    if champions:
        unfitted = pl.scan_parquet(champions, glob=False).filter(~pl.col("fitted"))
        rows = rows.join(
            unfitted.select(*answer, "champion", "new_student", "new_answer"),
            on=answer,
            maintain_order="left",
        )
    return rows.collect()


def judge(held_out: pl.DataFrame) -> Verdict:
    """Decide on the answers of students that neither model was fitted on.

    The columns are `student`, `correct` and the predictions `challenger` and `item mean`. Where there is
    a champion they include its predictions, `champion`, and the flags `new_student` and `new_answer`.
    """
    if not held_out["challenger"].is_between(0, 1).fill_null(False).all():
        return Verdict(False, "the challenger's predictions are not all probabilities")
    floor = _compare(held_out, "all", "item mean")
    if floor is None:
        return Verdict(False, "too few students were held out from both models to compare them")
    if "champion" not in held_out.columns:
        if floor.auc <= floor.rival_auc:
            return Verdict(False, f"the model does not beat the item mean: {floor}", [floor])
        return Verdict(True, f"the first model to beat the item mean: {floor}", [floor])

    overall = _compare(held_out, "all", "champion")
    assert overall is not None
    groups = [
        _compare(held_out.filter(~pl.col("new_student")), "earlier students", "champion", interval=True),
        _compare(held_out.filter("new_student"), "new students", "champion", interval=True),
    ]
    coin = held_out.with_columns(chance=0.5)
    signal = _compare(coin.filter("new_answer"), "new answers", "chance", interval=True)
    shown = [comparison for comparison in (floor, overall, *groups, signal) if comparison]

    if signal and _is_noise(signal, held_out.filter(~pl.col("new_answer"))):
        return Verdict(False, f"the new answers look random: the challenger's AUC is {signal.auc:.4f}", shown)
    if floor.auc <= floor.rival_auc:
        return Verdict(False, f"the challenger does not beat the item mean: {floor}", shown)
    for group in groups:
        if group and group.interval[1] < 0:
            return Verdict(False, f"the challenger is worse on {group.group}: {group}", shown)
    if overall.auc <= overall.rival_auc:
        return Verdict(False, f"the challenger is not better overall: {overall}", shown)
    return Verdict(True, f"better overall and no worse on earlier or new students: {overall}", shown)


def _is_noise(signal: Comparison, old: pl.DataFrame) -> bool:
    """Whether the new answers are far less predictable than the old.

    A model that has met a flood of random labels learns to spot it, and so can win overall with
    nothing learnt about students. The interval keeps a handful of new answers from tripping this.
    """
    if old["correct"].n_unique() < 2:
        return False
    usual = _auc(old, "champion") - 0.5
    return signal.auc - 0.5 < usual / 4 and signal.interval[1] < usual / 2


def _auc(rows: pl.DataFrame, model: str) -> float:
    return metrics.auc(rows["correct"].to_numpy(), rows[model].to_numpy())


def _compare(rows: pl.DataFrame, group: str, rival: str, *, interval: bool = False) -> Comparison | None:
    """None where the rows lack right or wrong answers, and so have no AUC."""
    if rows["correct"].n_unique() < 2:
        return None
    found = Comparison(
        group, rival, rows["student"].n_unique(), rows.height, _auc(rows, "challenger"), _auc(rows, rival)
    )
    if not interval:
        return found
    gap = auc_lead(rows, "challenger", rival, DRAWS)
    return replace(found, interval=(gap.low, gap.high))
