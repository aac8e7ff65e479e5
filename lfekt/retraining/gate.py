"""Whether a challenger replaces the champion."""

import math
from dataclasses import dataclass, field, replace

import polars as pl

from lfekt import metrics

DRAWS = 300  # of students, for an interval


@dataclass(frozen=True)
class Comparison:
    """The challenger's AUC and a rival's, on one group of held-out answers."""

    group: str
    rival: str
    students: int
    answers: int
    auc: float
    rival_auc: float
    interval: tuple[float, float] = (-math.inf, math.inf)  # paired, 95%, of auc - rival_auc

    def __str__(self) -> str:
        return f"AUC {self.auc:.4f} against {self.rival_auc:.4f}"

    def shown_interval(self) -> str:
        low, high = self.interval
        return f"{low:+.4f} to {high:+.4f}" if math.isfinite(low) else ""


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str
    comparisons: list[Comparison] = field(default_factory=list)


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
    students = rows["student"].rank("dense")
    found = Comparison(
        group, rival, students.n_unique(), rows.height, _auc(rows, "challenger"), _auc(rows, rival)
    )
    if not interval:
        return found
    gap = metrics.paired_bootstrap(students, rows["correct"], rows["challenger"], rows[rival], draws=DRAWS)
    return replace(found, interval=(gap.low, gap.high))
