"""How histories are cut into runs, and runs dealt into batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lfekt.features.answers import Answers, Array


@dataclass(frozen=True)
class Windows:
    """Scoring with a bounded memory: windows of `size` answers, one starting every `stride`."""

    size: int
    stride: int

    def start(self, position: Any) -> Any:
        """Where the window that scores the answer at `position` begins."""
        return np.maximum((position - self.size) // self.stride + 1, 0) * self.stride


class Runs(NamedTuple):
    starts: Array
    lengths: Array


def cut(answers: Answers, window: int, rng: np.random.Generator | None = None) -> Runs:
    """Cut histories into runs of at most `window`; with `rng`, long ones at a random phase."""
    position = answers.positions()
    phase = np.zeros_like(answers.lengths)
    if rng is not None:
        phase = rng.integers(window, size=len(phase)) * (answers.lengths > window)
    starts = np.flatnonzero((position == 0) | (position % window == np.repeat(phase, answers.lengths)))
    return Runs(starts, np.diff(starts, append=len(answers)))


def group(
    lengths: Array, order: Array, *, answers: int, sequences: int | None = None, padded: bool = False
) -> Iterator[Array]:
    """Deal runs, in `order`, into batches of about so many answers. Each comes longest first."""
    members: list[int] = []
    total = longest = 0
    for run, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        work = max(longest, length) * (len(members) + 1) if padded else total + length
        if members and (work - length / 2 > answers or len(members) == sequences):
            yield _longest_first(members, lengths)
            members, total, longest = [], 0, 0
        members.append(run)
        total, longest = total + length, max(longest, length)
    if members:
        yield _longest_first(members, lengths)


def _longest_first(members: list[int], lengths: Array) -> Array:
    return np.array(members)[np.argsort(-lengths[members], kind="stable")]
