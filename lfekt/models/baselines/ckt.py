"""CKT: Shen and others, "Convolutional knowledge tracing: modeling individualization in student learning
process" (2020).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lfekt.features.answers import Sizes
from lfekt.features.batch import Batch
from lfekt.features.subsequences import count_earlier
from lfekt.models.base import Embedding, Linear, dropout
from lfekt.models.baselines.embedding import EmbeddingConfig, EmbeddingModel


@dataclass(frozen=True)
class CktConfig(EmbeddingConfig):
    layers: int = 3
    kernel: int = 6


class Ckt(EmbeddingModel[CktConfig]):
    pads = windowed = True

    def __init__(self, config: CktConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.dim
        self.exercise, self.bias = self.embedding(d), self.embedding(1)
        self.prior = Linear(4 * d, 2 * d)  # the interaction and the historical relevant performance
        self.percent_correct = Embedding(sizes.concepts, 2 * d, scale=0)  # the same layer's other columns
        self.convolutions = nn.ModuleList(Linear(config.kernel * d, 2 * d) for _ in range(config.layers))

    def _percent_correct(self, batch: Batch) -> Tensor:
        """The layer's product with the success rates on all K concepts, as a running sum of their changes."""
        rows, correct = batch.link_answer, batch.answers.columns["correct"][batch.link_answer]
        wrong, right = count_earlier(batch.sequence[rows], batch.answers.links["concept_keys"], correct)
        change = (right + correct) / (wrong + right + 1) - right / (wrong + right).clip(1)
        change = batch.tensor(change * batch.answers.link_counts[rows])[:, None]
        steps = batch.mean_of_links(self.percent_correct(batch.concept) * change)
        previous = np.where(batch.position > 0, np.arange(len(batch)) - 1, -1)
        return self.kernels.scan(torch.ones_like(steps), steps, previous)

    def forward(self, batch: Batch) -> Tensor:
        exercise, right = self.exercise(batch), batch["correct"][:, None]
        interaction = torch.cat((exercise * right, exercise * (1 - right)), 1)
        relevant = self.kernels.attend(exercise[:, None], exercise[:, None], interaction[:, None], batch, 1)
        gates = self.prior(torch.cat((interaction, relevant[:, 0]), 1)) + self._percent_correct(batch)
        hidden, back = functional.glu(gates), np.arange(self.config.kernel)
        # The rows under each causal kernel, counted from 1; row 0 is the zeros before a sequence begins.
        under = batch.tensor(
            (np.arange(1, len(batch) + 1)[:, None] - back) * (batch.position[:, None] >= back)
        )
        for convolution in self.convolutions:
            rows = functional.pad(dropout(hidden, self.config.dropout, self.training), (0, 0, 1, 0))
            patches = self.kernels.lookup(rows, under.view(-1, 1)).view(len(batch), -1)
            hidden = hidden + functional.glu(convolution(patches))
        logits: Tensor = (batch.shift(hidden) * exercise).sum(1) + self.bias(batch)[:, 0]
        return logits
