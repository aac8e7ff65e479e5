"""Values that run along a chain of answers, alike for whole histories, a stored student and a query."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lfekt.answers import Array
from lfekt.batching import Batch
from lfekt.kernels.backends import Kernels
from lfekt.models import chains
from lfekt.models.base import State


def blank(name: str, stamps: int, like: Tensor, **widths: int) -> State:
    """A chain's part of a new student's state. Row 0, of zeros, stands for every key not yet met."""
    state = {f"{name}.{part}": like.new_zeros(1, width) for part, width in widths.items()}
    return state | {
        f"{name}.keys": torch.tensor([-1]),
        f"{name}.stamps": torch.zeros(1, stamps, dtype=torch.int64),
    }


class Chain:
    """The rows that share a sequence and a key.

    With `before`, chains go on from that state: into `after` if there is one, or else each row is a query.
    """

    def __init__(
        self, name: str, sequence: Array, keys: Array, batch: Batch, before: State | None, after: State | None
    ) -> None:
        self.name, self.batch, self.before, self.after = name, batch, before, after
        self.linked = len(sequence) > 1 and (before is None or (after is not None and len(batch) > 1))
        self.previous = chains.previous(sequence, keys) if self.linked else np.full(len(keys), -1)
        if before is None:
            return
        known = before[f"{name}.keys"].numpy()  # sorted
        place = known.searchsorted(keys, "right") - 1
        self.slot = place * (known[place] == keys)
        self.slots = batch.tensor(self.slot)
        if after is not None:
            # Each key's last row replaces its stored one. `source` picks from stored rows, then the batch's.
            self.source: Array | None = None
            self.gap = int(place[0]) + 1 if len(keys) == 1 and not self.slot[0] else None  # for one new key
            if self.gap is not None:
                known = self._stored(known, keys)
            elif self.linked or not self.slot.all():
                every = np.concatenate((known, keys))
                order = every.argsort(kind="stable")
                self.source = order[np.append(np.diff(every[order]) != 0, True)]
                known = every[self.source]
            after[f"{name}.keys"] = torch.from_numpy(known)

    def _stored(self, old: Array, new: Array) -> Array:
        if self.gap is not None:
            return np.concatenate((old[: self.gap], new, old[self.gap :]))
        if self.source is not None:
            return np.concatenate((old, new)).take(self.source, 0)
        rows = old.copy()
        rows[self.slot] = new
        return rows

    def last(self, stamps: Array) -> Array:
        """The whole numbers that the row before each left; zeros where there was none."""
        if self.before is None:
            return np.where(self.previous[:, None] >= 0, stamps[self.previous], 0)
        name = f"{self.name}.stamps"
        old = self.before[name].numpy()
        if self.after is not None:
            self.after[name] = torch.from_numpy(self._stored(old, stamps))
        if not self.linked:
            stored: Array = old[self.slot]
            return stored
        return np.where(self.previous[:, None] >= 0, stamps[self.previous], old[self.slot])

    def follow(self, part: str, kernels: Kernels, step: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
        """The value before each row, where a row makes it `decay * value + inputs`, as `step` gives them."""
        name = f"{self.name}.{part}"
        if self.before is None:
            decay, inputs = step()
            return self._shifted(kernels, kernels.scan(decay.expand_as(inputs), inputs, self.previous))
        value = self.before[name].index_select(0, self.slots)
        if self.after is None:
            return value
        decay, inputs = step()
        if self.linked:
            value = value * self.batch.tensor(self.previous < 0)[:, None]
        ends = inputs.addcmul(decay, value)
        if self.linked:
            ends = kernels.scan(decay.expand_as(ends), ends, self.previous)
            value = value + self._shifted(kernels, ends)
        stored = self._stored(self.before[name].cpu().numpy(), ends.detach().cpu().numpy())
        self.after[name] = torch.from_numpy(stored).to(ends.device)
        return value

    def _shifted(self, kernels: Kernels, values: Tensor) -> Tensor:
        padded = torch.cat((values.new_zeros(1, values.shape[1]), values))
        return kernels.lookup(padded, self.batch.tensor(self.previous + 1)[:, None])


class Chains(NamedTuple):
    student: Chain
    concept: Chain  # of links
    exercise: Chain

    @classmethod
    def of(cls, batch: Batch, before: State | None, after: State | None) -> "Chains":
        sequence, answers = batch.sequence, batch.answers
        return cls(
            Chain("student", sequence, np.zeros_like(sequence), batch, before, after),
            Chain(
                "concept", sequence[batch.link_answer], answers.links["concept_keys"], batch, before, after
            ),
            Chain("exercise", sequence, answers.columns["exercise_key"], batch, before, after),
        )
