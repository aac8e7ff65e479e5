"""The columns that only a log with a clock has.

| column       | holds                                                                 |
|--------------|-----------------------------------------------------------------------|
| `statistics` | `Statistics.describe`, from the answers that had ended by its `clock` |
| `clock`      | `clock.as_of`                                                         |
| `seconds`    | the answer time, 0 if unknown. It is part of the outcome              |
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from lfekt.features import clock
from lfekt.features.answers import Array
from lfekt.features.statistics import TRAIL, Questions, Statistics, abilities, codes, together
from lfekt.features.subsequences import count_earlier, previous_rows
from lfekt.features.tallies import Entries, Tally


def _coded(ids: pl.Series) -> tuple[Array, Array]:
    """A small number for each id, and its code."""
    names = ids.unique()
    numbers = ids.cast(pl.Enum(names)).to_physical().to_numpy()
    return numbers, codes(names)[numbers]


@dataclass(frozen=True, eq=False)
class Timed:
    """An interaction table, with the concepts of one answer after another's."""

    table: pl.DataFrame
    concepts: pl.Series
    link_counts: Array

    @cached_property
    def _ids(self) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        return _coded(self.table["exercise"]), _coded(self.concepts)

    @cached_property
    def questions(self) -> Questions:
        (_, exercises), (_, concepts) = self._ids
        position = self.table.select(pl.int_range(pl.len()).over("student")).to_series().to_numpy()
        sets = together(concepts, self.link_counts)
        parts = [(self.table["correct"].to_numpy().astype(np.uint64), 1), (exercises, 1)]
        parts += [(sets, back + 1) for back in range(TRAIL)]
        trail = np.column_stack([np.roll(values, back) * (position >= back) for values, back in parts])
        return Questions(exercises, concepts, self.link_counts, trail)

    def entries(self) -> Entries:
        table, counts, ((exercises, _), (concepts, _)) = self.table, self.link_counts, self._ids
        student, correct = table["student"].rle_id().to_numpy(), table["correct"].to_numpy()
        ended = clock.ended(table)
        on_concepts = count_earlier(student.repeat(counts), concepts, correct.repeat(counts))
        ability = abilities(count_earlier(student, student * 0, correct), on_concepts, counts)
        seconds = table["answer_time"].fill_null((ended - table["start"].dt.epoch("us")) / 1e6).to_numpy()
        counted = (previous_rows(student, exercises) < 0) & ended.is_not_null().to_numpy()
        return self.questions.entries(
            counted, clock.settled(table).fill_null(0).to_numpy(), correct, ability, seconds
        )

    def columns(self, statistics: Statistics) -> dict[str, pl.Series]:
        as_of = clock.as_of(self.table)
        return {
            "statistics": pl.Series(statistics.describe(self.questions, as_of.to_numpy())),
            "clock": as_of,
            "seconds": self.table["answer_time"].fill_null(0).cast(pl.Float32),
        }

    def fit(self) -> tuple[dict[str, pl.Series], Tally | None]:
        """For training: each answer's columns as they stood at its start, and the totals after all."""
        if not clock.runs(self.table) or not len((entries := self.entries()).keys):
            return {}, None
        statistics = Statistics().after(entries)
        del entries
        return self.columns(statistics), statistics.closing()
