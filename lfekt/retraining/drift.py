"""How the answers that came after the champion differ from those that it knows, and how it did on them."""

import math
from dataclasses import dataclass

import polars as pl

from lfekt.evaluation import metrics

FEWEST = 200  # answers that can show a model to be drifting
BIAS = 0.1  # between the mean chance and the share that is right
_MEASURES = {
    "answers": pl.len(),
    "students": pl.col("student").n_unique(),
    "success_rate": pl.col("correct").mean(),
    "median_answer_time": pl.col("answer_time").median(),
    "share_with_answer_time": pl.col("answer_time").is_not_null().mean(),
    "hints_per_answer": pl.col("hints").mean(),
    "share_on_unseen_exercises": pl.col("new_exercise").mean(),
}


@dataclass(frozen=True)
class Drift:
    """Each measure of the old answers and of the new. One that a log cannot give is left out."""

    old: dict[str, float]
    new: dict[str, float]

    def figures(self) -> dict[str, float]:
        return {
            f"drift.{age}.{name}": value for age, side in vars(self).items() for name, value in side.items()
        }

    def rows(self) -> list[tuple[str, str, str]]:
        def shown(value: float | None) -> str:
            return "" if value is None else f"{value:,.0f}" if value == int(value) else f"{value:,.3f}"

        return [
            (name.replace("_", " "), shown(self.old.get(name)), shown(self.new.get(name)))
            for name in self.old | self.new
        ]

    def served(self) -> dict[str, float]:
        """The champion's record on the new answers."""
        names = {"answers": "answers", "auc": "champion_auc", "log_loss": "champion_log_loss"}
        return {f"served_{name}": self.new[own] for name, own in names.items() if own in self.new}


def measure(marked: pl.DataFrame, usual_auc: float) -> Drift:
    """`marked` is a table with the columns of `Champion.marks`."""
    old, new = (marked.filter(new=age).select(**_MEASURES).row(0, named=True) for age in (False, True))
    old["champion_auc"] = usual_auc
    if len(scored := marked.drop_nulls("champion")):
        new |= {
            f"champion_{name}": x for name, x in metrics.score(scored["correct"], scored["champion"]).items()
        }
    return Drift(
        *({k: float(x) for k, x in side.items() if x is not None and math.isfinite(x)} for side in (old, new))
    )


def worry(correct: pl.Series, p: pl.Series, usual_auc: float) -> str | None:
    """Why these chances, for answers that their model never met, are far worse than usual."""
    if len(p) < FEWEST:
        return None
    share, expected, auc = correct.to_numpy().mean(), p.to_numpy().mean(), metrics.auc(correct, p)
    if abs(share - expected) > BIAS + 1 / math.sqrt(len(p)):
        return f"it expected {expected:.0%} of the latest answers to be right, and {share:.0%} were"
    if auc + 2 * metrics.auc_error(correct) < 0.5 + (usual_auc - 0.5) * 0.6:
        return f"its AUC on the latest answers is {auc:.2f}, and was {usual_auc:.2f}"
    return None
