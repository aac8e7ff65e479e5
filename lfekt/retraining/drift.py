"""How the answers that came after the champion differ from those that it knows."""

import math
from dataclasses import dataclass

import polars as pl

from lfekt.evaluation import metrics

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


def measure(marked: pl.DataFrame) -> Drift:
    """`marked` is a table with the flags of `Lineage.mark_new`, `fitted` and the predictions `champion`."""
    old, new = marked.filter(~pl.col("new_answer")), marked.filter("new_answer")
    # No new answer was trained on, whoever gave it. Of the old ones, only held-out students' count.
    return Drift(_describe(old, old.filter(~pl.col("fitted"))), _describe(new, new))


def _describe(answers: pl.DataFrame, scored: pl.DataFrame) -> dict[str, float]:
    figures = answers.select(**_MEASURES).row(0, named=True)
    scored = scored.drop_nulls("champion")
    if scored["correct"].n_unique() == 2:
        scores = metrics.score(scored["correct"].to_numpy(), scored["champion"].to_numpy())
        figures |= {f"champion_{name}": value for name, value in scores.items()}
    return {
        name: float(value) for name, value in figures.items() if value is not None and math.isfinite(value)
    }
