"""DKVMN: Zhang, Shi, King and Yeung, "Dynamic key-value memory networks for knowledge tracing" (2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lfekt.features.answers import Sizes
from lfekt.features.batch import Batch
from lfekt.models.base import HiddenState, Linear, Recurrent, dropout
from lfekt.models.baselines.embedding import EmbeddingConfig, EmbeddingModel


@dataclass(frozen=True)
class DkvmnConfig(EmbeddingConfig):
    slots: int = 48


class Dkvmn(EmbeddingModel[DkvmnConfig], Recurrent[DkvmnConfig]):
    def __init__(self, config: DkvmnConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.dim
        self.key, self.value = self.embedding(d), self.embedding(d, answered=True)
        self.key_memory = nn.Parameter(torch.randn(config.slots, d))
        self.first_memory = nn.Parameter(torch.randn(config.slots, d) * 0.1)
        self.erase, self.add = Linear(d, d), Linear(d, d)
        self.summary, self.output = Linear(2 * d, d), Linear(d, 1)

    def _address(self, key: Tensor) -> Tensor:
        return self.kernels.linear(key, self.key_memory).softmax(1)

    def _run(self, batch: Batch, key: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        value = self.value(batch)
        erase, add = self.erase(value).sigmoid(), self.add(value).tanh()
        return self.kernels.memory(self._address(key), erase, add, first, batch)

    def _predict(self, read: Tensor, key: Tensor) -> Tensor:
        summary = self.summary(torch.cat((read, key), 1)).tanh()
        logits: Tensor = self.output(dropout(summary, self.config.dropout, self.training))
        return logits[:, 0]

    def forward(self, batch: Batch) -> Tensor:
        key = self.key(batch)
        return self._predict(self._run(batch, key, self.first_memory)[0], key)

    def start(self) -> HiddenState:
        return {"memory": self.first_memory.detach().clone()}

    def advance(self, state: HiddenState, batch: Batch) -> HiddenState:
        return {"memory": self._run(batch, self.key(batch), state["memory"])[1]}

    def query(self, state: HiddenState, batch: Batch) -> Tensor:
        key = self.key(batch)
        return self._predict(self._address(key) @ state["memory"], key)
