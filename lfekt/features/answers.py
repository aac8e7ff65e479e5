"""Featurised answers as flat arrays, one history after another. A *link* is one concept of one answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
OPTIONAL = ("interval", "answer_time", "hints")  # columns that are 0 where a log lacks them


class Sizes(NamedTuple):
    """Rows in the embedding tables. Row 0 of each stands for every id that training did not meet."""

    exercises: int
    concepts: int


def whole_pieces(starts: Array, size: int) -> list[int]:
    """Cuts about `size` rows apart that split no run. `starts` ends with the number of rows."""
    cuts: list[int] = np.unique(
        starts[starts.searchsorted([*range(0, starts[-1], size), starts[-1]])]
    ).tolist()
    return cuts


def offsets(lengths: Array) -> Array:
    return np.concatenate(([0], lengths.cumsum()))


def ranges(starts: Array, lengths: Array) -> Array:
    """starts[0], starts[0] + 1, ... for lengths[0] values, then the same for the next pair."""
    ends = lengths.cumsum()
    indices: Array = np.arange(lengths.sum()) + np.repeat(starts - ends + lengths, lengths)
    return indices


@dataclass(frozen=True, eq=False)
class Answers:
    """Whole histories. `lfekt.features.encoding` names the columns."""

    lengths: Array  # answers of each student
    link_counts: Array  # concepts of each answer, at least one
    columns: Mapping[str, Array]  # a value for each answer
    links: Mapping[str, Array]  # a value for each link

    def __len__(self) -> int:
        return len(self.link_counts)

    @cached_property
    def starts(self) -> Array:
        return offsets(self.lengths)

    @cached_property
    def link_starts(self) -> Array:
        return offsets(self.link_counts)

    @classmethod
    def joined(cls, parts: "Sequence[Answers]") -> "Answers":
        """The histories of several that have the same columns."""

        def whole(each: list[Mapping[str, Array]]) -> dict[str, Array]:
            return {name: np.concatenate([arrays[name] for arrays in each]) for name in each[0]}

        sizes = whole([{"lengths": part.lengths, "link_counts": part.link_counts} for part in parts])
        return cls(**sizes, columns=whole([p.columns for p in parts]), links=whole([p.links for p in parts]))

    def students(self) -> Array:
        """The history of each answer."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def positions(self) -> Array:
        """The place of each answer in its history."""
        positions: Array = np.arange(len(self)) - self.starts[:-1].repeat(self.lengths)
        return positions

    def take(self, starts: Array, lengths: Array) -> "Answers":
        """Runs of answers, each as a history of its own."""
        rows = ranges(starts, lengths)
        counts = self.link_counts[rows]
        links = ranges(self.link_starts[rows], counts)
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Answers(lengths, counts, columns, {name: v[links] for name, v in self.links.items()})
