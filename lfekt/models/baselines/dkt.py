"""DKT: Piech and others, "Deep knowledge tracing" (2015), with an LSTM."""

import torch
from torch import Tensor, nn

from lfekt.features.answers import Sizes
from lfekt.features.batch import Batch
from lfekt.models.base import HiddenState, Recurrent, dropout
from lfekt.models.baselines.embedding import EmbeddingConfig, EmbeddingModel


class Dkt(EmbeddingModel[EmbeddingConfig], Recurrent[EmbeddingConfig]):
    def __init__(self, config: EmbeddingConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.interaction = self.embedding(config.dim, answered=True)
        self.lstm = nn.LSTM(config.dim, config.dim)
        # The output layer has a row for each concept, and only the one that is asked for is computed.
        self.output, self.bias = self.embedding(config.dim), self.embedding(1)

    def _predict(self, batch: Batch, hidden: Tensor) -> Tensor:
        hidden = dropout(hidden, self.config.dropout, self.training)
        logits: Tensor = (hidden * self.output(batch)).sum(1) + self.bias(batch)[:, 0]
        return logits

    def forward(self, batch: Batch) -> Tensor:
        return self._predict(
            batch, batch.shift(self.kernels.lstm(self.lstm, self.interaction(batch), batch)[0])
        )

    def start(self) -> HiddenState:
        return {"lstm": torch.zeros(2, self.config.dim, device=self.device)}

    def advance(self, state: HiddenState, batch: Batch) -> HiddenState:
        return {"lstm": self.kernels.lstm(self.lstm, self.interaction(batch), batch, state["lstm"])[1]}

    def query(self, state: HiddenState, batch: Batch) -> Tensor:
        return self._predict(batch, state["lstm"][:1])
