"""The split by time: which answers are the past at some cut, and which are still to come."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from lfekt.features import clock
from lfekt.features.answers import Array

WHOLE = 1_000_000  # the length of every history, in a log with no clock
_NEVER = np.iinfo(np.int64).max
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def date_of(moment: int) -> datetime:
    return _EPOCH + timedelta(microseconds=moment)


@dataclass(frozen=True, eq=False)
class Timeline:
    """A table's answers in microseconds or, if it has no running clock, in millionths of each history.

    An answer that is under way at a cut is on neither side of it, and nor is a student who has no times.
    """

    timed: bool
    placed: Array  # -1 if unknown
    ended: Array  # when the answer, and all of the student's before it, had ended

    @classmethod
    def of(cls, table: pl.DataFrame) -> "Timeline":
        if not clock.runs(table):
            place = (2 * pl.int_range(pl.len()) + 1) * WHOLE // (2 * pl.len().cast(pl.Int64))
            placed = table.select(place.over("student")).to_series().to_numpy()
            return cls(False, placed, placed)
        times = table.select(
            "student", placed=clock.stamps(table), ended=clock.settled(table, clock.ended(table))
        )
        placed, ended = (
            times.select(
                pl.col("placed").fill_null(-1),
                pl.col("ended").backward_fill().fill_null(_NEVER).over("student"),
            )
            .to_numpy()
            .T
        )
        return cls(True, placed, ended)

    def cut(self, share: float) -> int:
        """The moment with about that share of the answers before it."""
        if not self.timed:
            return round(share * WHOLE)
        return int(np.quantile(self.placed[self.placed >= 0], share, method="higher"))

    def before(self, cut: int) -> Array:
        """The answers that a model fitted at the cut may learn from: the first so many of each student."""
        return self.ended < cut

    def since(self, cut: int) -> Array:
        """The answers that such a model is scored on."""
        since: Array = (self.placed >= cut) & ~self.before(cut)
        return since
