"""A challenger against the champion, on the latest answers, which neither has trained on.

Tables here have the column `new`, for the answers that the champion has not met. With no champion, all are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from lfekt.evaluation import folds
from lfekt.evaluation.folds import Fold
from lfekt.features.answers import Array
from lfekt.features.periods import Timeline
from lfekt.features.splits import some_students
from lfekt.retraining import gate
from lfekt.settings import Settings

if TYPE_CHECKING:
    from lfekt.training.bundle import Bundle

SCORED = 150_000  # about so many answers, in whole histories, are run to score a model
GROWTH = 1.5  # a dataset that has grown so much since the last fit from scratch gets another
FEWEST = 300  # answers by which a model can be judged


def can_go_on(champion: "Bundle", model: str, settings: Settings, answers: int) -> bool:
    """Whether a challenger starts warm. A small log is quick to fit afresh, and safer."""
    from lfekt.training.tuning import SMALL_LOG

    return SMALL_LOG <= answers < GROWTH * champion.notes.get("afresh", 0) and champion.is_shaped_as(
        model, settings
    )


@dataclass(frozen=True, eq=False)
class Contest:
    table: pl.DataFrame
    about: dict[str, Any] | None = None

    @cached_property
    def _sides(self) -> tuple[Array, Array]:
        """The answers that a challenger may learn from; and the later half of the new ones, or fewer."""
        timeline, new = Timeline.of(self.table), self.table["new"].to_numpy()
        later = held_out = new
        if len(placed := timeline.placed[new & (timeline.placed >= 0)]):
            share = min(0.5, folds.LATEST * len(new) / len(placed))
            cut = int(np.quantile(placed, 1 - share, method="higher"))
            later, held_out = new & ~timeline.before(cut), new & timeline.since(cut)
        from_then = (
            self.table.with_columns(later=later).select(pl.col("later").cum_max().over("student")).to_series()
        )
        return ~from_then.to_numpy(), held_out

    @property
    def past(self) -> pl.DataFrame:
        return self.table.filter(self._sides[0])

    @cached_property
    def held_out(self) -> Array:
        held_out: Array = self._sides[1] & some_students(self.table, SCORED, self._sides[1])
        return held_out

    def chances(self, bundle: "Bundle", chosen: Array) -> pl.Series:
        """As in a backtest, and null for the other answers."""
        empty = pl.repeat(None, len(chosen), dtype=pl.Float64, eager=True)
        return empty.scatter(np.flatnonzero(chosen), folds.predict_later(bundle, self.table, chosen)["p"])

    def chances_of_champion(self, bundle: "Bundle") -> pl.Series:
        """For the answers that are held out, and for the other new ones of some students."""
        new = self.table["new"].to_numpy()
        return self.chances(bundle, self.held_out | new & some_students(self.table, SCORED, new))

    def fold(self, warm: "Bundle | None") -> Fold:
        """With nothing for a champion to know, the answers that are held out also choose the epochs."""
        if warm:
            return Fold.whole(self.past, self.about, warm.encoder)
        return Fold.by_time(self.table if self.table["new"].all() else self.past, self.about)

    def challenger(
        self, fold: Fold, model: str, settings: Settings, warm: "Bundle | None", **options: Any
    ) -> "Bundle":
        fitted = fold.fit(model, settings, warm=warm, **options)
        if warm or self.table["new"].all():
            return fitted
        # Its own validation answers are among those that the champion knows.
        return folds.complete(fitted, self.past, settings, **options | {"checkpoint": None})

    def rows(self, challenger: "Bundle", champion: pl.Series | None) -> pl.DataFrame:
        """For `gate.judge`."""
        p = self.chances(challenger, self.held_out)
        rows = self.table.select("student", "exercise", "correct", challenger=p)
        if champion is not None:
            return rows.with_columns(champion=champion).filter(self.held_out)
        return gate.with_item_mean(rows.filter(self.held_out), self.past)


def successor(
    table: pl.DataFrame, champion: "Bundle", settings: Settings, progress: Callable[[str], None]
) -> "Bundle":
    """One night's retrain in this process, for a backtest: the model that serves after it."""
    contest, model = Contest(table, {"concept_names": champion.concept_names} | champion.notes), champion.name
    warm = champion if can_go_on(champion, model, settings, len(table)) else None
    challenger = contest.challenger(contest.fold(warm), model, settings, warm, progress=progress)
    verdict = gate.judge(contest.rows(challenger, contest.chances(champion, contest.held_out)))
    progress(f"{'promoted' if verdict.promoted else 'kept'}: {verdict.reason}")
    return (
        folds.complete(challenger, table, settings, warm, progress=progress) if verdict.promoted else champion
    )
