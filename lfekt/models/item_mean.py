"""The exercise's success rate among training students. It knows nothing of the student."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from lfekt.batching import Batch
from lfekt.models.base import Config, Recurrent, State


@dataclass(frozen=True)
class ItemMeanConfig(Config):
    choices: ClassVar = None  # nothing to tune


class ItemMean(Recurrent[ItemMeanConfig]):
    def forward(self, batch: Batch) -> Tensor:
        return -batch["difficulty"].logit(1e-6)

    def start(self) -> State:
        return {}

    def advance(self, state: State, batch: Batch) -> State:
        return state

    def query(self, state: State, batch: Batch) -> Tensor:
        return self.forward(batch)
