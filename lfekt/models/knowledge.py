"""What LFEKT and LPKT share: a row of knowledge for each concept, carried by one recurrence."""

from abc import abstractmethod
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from lfekt.answers import Array
from lfekt.batching import Batch
from lfekt.kernels import knowledge, portable
from lfekt.kernels.knowledge import Drive, Knowledge, Rule, Weights
from lfekt.models.base import Config, Recurrent, State

C = TypeVar("C", bound=Config)


def _knowledge(state: State) -> Knowledge:
    return Knowledge(*(state[name] for name in Knowledge._fields))


class KnowledgeModel(Recurrent[C]):
    rule: Rule

    @abstractmethod
    def weights(self) -> Weights:
        """The model's parameters in the terms of `lfekt.kernels.knowledge`."""

    def _weights(self) -> Weights:
        return self.folded("weights", lambda: Weights(*(w.contiguous() for w in self.weights())))

    def start(self) -> State:
        return knowledge.blank(self.config.dim, next(self.parameters()).detach())._asdict()

    def trace(self, drive: Drive, interval: Array, batch: Batch, state: State | None) -> tuple[Tensor, State]:
        """sr for each answer, and the state after them when one is given to start from."""
        before = None if state is None else _knowledge(state)
        plan, keys = knowledge.plan(batch, interval, before)
        read, after = self.kernels.trace(drive, self._weights(), self.rule, plan, batch, before)
        return read, {} if state is None else Knowledge(batch.tensor(keys), *after)._asdict()

    def read(self, state: State, interval: int, batch: Batch) -> Tensor:
        """q S (equation 7) for each answer of the batch if it came next."""
        (keys, rows, tags, gain), w, gamma = _knowledge(state), self._weights(), self.rule.gamma
        rows = portable.forget(rows, tags, gain[None], w.interval[interval], w, self.rule)
        slots = dict(zip(keys.tolist(), range(1, len(rows)), strict=True))
        slot = np.array([slots.get(key, 0) for key in batch.answers.links["concept_keys"].tolist()])
        new = np.bincount(batch.link_answer, slot == 0)
        unmet = gamma * (new + np.maximum(self.rule.concepts - len(keys) - new, 0))
        own = batch.sum_of_links(rows.index_select(0, batch.tensor(slot)))
        others = torch.addr(rows[1:].sum(0), batch.tensor(unmet).to(rows.dtype), rows[0], beta=gamma)
        return others.add(own, alpha=1 - gamma)
