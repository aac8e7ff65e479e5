"""Whether a challenger replaces the champion."""

import math
from dataclasses import dataclass, field

import polars as pl

from lfekt.evaluation import metrics

# By how much a challenger may trail, in AUC and in log loss, if it is about to learn answers that the
# champion never will. With no allowance, chance alone would keep a stale champion on half of the nights.
ALLOWANCE = 0.003
RIVALS = ("champion", "item mean")
HEADER = ("model", "answers", "AUC", "log loss", "calibration error")


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str
    answers: int = 0
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # of the challenger and its rival

    def figures(self) -> dict[str, float]:
        each = {f"gate.{model}.{name}": x for model, own in self.scores.items() for name, x in own.items()}
        return each | {"gate.answers": self.answers}

    def rows(self) -> list[tuple[object, ...]]:
        """Under `HEADER`."""
        shown = ("auc", "log_loss", "calibration_error")
        return [
            (model, self.answers, *(f"{own[name]:.4f}" for name in shown))
            for model, own in self.scores.items()
        ]


def with_item_mean(held_out: pl.DataFrame, training: pl.DataFrame) -> pl.DataFrame:
    usual = float(training["correct"].to_numpy().mean())
    mean = (pl.col("correct").sum() + 5 * usual) / (pl.len() + 5)
    means = training.group_by("exercise").agg(mean.alias("item mean"))
    rows = held_out.join(means, "exercise", "left", maintain_order="left")
    return rows.with_columns(pl.col("item mean").fill_null(usual))


def judge(held_out: pl.DataFrame, *, fresher: bool = True) -> Verdict:
    """The columns are `correct`, and the chances `challenger` and one of RIVALS.

    `fresher` says that there are answers which the champion has not learned from.
    """
    if not held_out["challenger"].is_between(0, 1).fill_null(False).all():
        return Verdict(False, "the challenger's predictions are not all probabilities")
    [rival] = (name for name in RIVALS if name in held_out.columns)
    scores = {model: metrics.score(held_out["correct"], held_out[model]) for model in ("challenger", rival)}
    own, other = scores.values()
    shown = f"AUC {own['auc']:.4f} against {other['auc']:.4f}, " * math.isfinite(own["auc"])
    shown += f"log loss {own['log_loss']:.4f} against {other['log_loss']:.4f}, on {len(held_out):,} answers"
    lead = own["auc"] - other["auc"]
    if rival == "item mean":
        promoted, words = lead > 0, "it beats the item mean" if lead > 0 else "it does not beat the item mean"
    else:  # answers that are all right, or all wrong, have no AUC
        lead = min(other["log_loss"] - own["log_loss"], math.inf if math.isnan(lead) else lead)
        promoted = lead > -ALLOWANCE * fresher
        words = "it is better" if lead > 0 else "it is as good, and newer" if promoted else "it is no better"
    return Verdict(promoted, f"{words}: {shown}", len(held_out), scores)
