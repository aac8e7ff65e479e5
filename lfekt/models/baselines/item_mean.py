"""The exercise's success rate among training students. It knows nothing of the student."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from lfekt.features.batch import Batch
from lfekt.models.base import Config, HiddenState, Recurrent


@dataclass(frozen=True)
class ItemMeanConfig(Config):
    choices: ClassVar = None  # nothing to tune


class ItemMean(Recurrent[ItemMeanConfig]):
    def forward(self, batch: Batch) -> Tensor:
        return -batch["difficulty"].logit(1e-6)

    def start(self) -> HiddenState:
        return {}

    def advance(self, state: HiddenState, batch: Batch) -> HiddenState:
        return state

    def query(self, state: HiddenState, batch: Batch) -> Tensor:
        return self.forward(batch)
