"""What a model knows of the exercises beyond its weights: a value, stored as a student's state is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import torch
from rpds import HashTrieMap

from lfekt.errors import LfektError
from lfekt.features.statistics import Statistics
from lfekt.features.tallies import Entries, Tally
from lfekt.tracing.stored import Stored, Tensors

Learnt: TypeAlias = "HashTrieMap[str, Sequence[str]]"  # exercises that training lacked, and their concepts


@dataclass(frozen=True, eq=False, repr=False)
class ExerciseStatistics(Stored):
    """Nothing changes one. It holds outcomes with their times, and no student's id."""

    what, about, format = "a set of exercise statistics", "lfekt.statistics", 1

    version: str  # of the model whose totals they go on from
    sums: Statistics
    learnt: Learnt
    flagged: Sequence[str] = ()  # exercises that looked mis-keyed in the log
    constants: Sequence[float] = ()  # of mastery, where they were fitted to the log

    def __repr__(self) -> str:
        return f"ExerciseStatistics(answers={self.sums.answers}, version={self.version!r})"

    def check(self, version: str) -> None:
        if self.version != version:
            raise LfektError(
                f"The statistics are from model {self.version}, and this is {version}: "
                "rebuild them from the log with Tracer.statistics."
            )

    def _parts(self) -> tuple[dict[str, Any], Tensors]:
        arrays = self.sums.totals.arrays() | self.sums.entries._asdict()
        about = {
            "version": self.version,
            "learnt": self.learnt,
            "flagged": self.flagged,
            "constants": self.constants,
        }
        return about, {name: torch.tensor(values) for name, values in arrays.items()}

    @classmethod
    def _of_parts(cls, about: dict[str, Any], tensors: Tensors) -> Self:
        arrays = {name: values.numpy().copy() for name, values in tensors.items()}
        sums = Statistics.of(Tally.taken_from(arrays)).after(Entries(**arrays))
        return cls(about["version"], sums, about["learnt"], about["flagged"], about["constants"])
