"""SAKT: Pandey and Karypis, "A self-attentive model for knowledge tracing" (2019)."""

from dataclasses import dataclass

from torch import Tensor, nn

from lfekt.features.answers import Sizes
from lfekt.features.batch import Batch
from lfekt.models.base import Embedding, Linear, dropout
from lfekt.models.baselines.attention import Block
from lfekt.models.baselines.embedding import EmbeddingConfig, EmbeddingModel


@dataclass(frozen=True)
class SaktConfig(EmbeddingConfig):
    blocks: int = 1
    heads: int = 4
    positions: int = 512  # later ones share the last row


class Sakt(EmbeddingModel[SaktConfig]):
    pads = windowed = True

    def __init__(self, config: SaktConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.dim
        self.exercise, self.interaction = self.embedding(d), self.embedding(d, answered=True)
        self.position = Embedding(config.positions, d, scale=0.02)
        self.blocks = nn.ModuleList(Block(config, config.heads, d) for _ in range(config.blocks))
        self.output = Linear(d, 1)

    def forward(self, batch: Batch) -> Tensor:
        position = self.position(batch.tensor(batch.position.clip(max=self.config.positions - 1)))
        asking, told = self.exercise(batch), self.interaction(batch) + position
        for block in self.blocks:
            asking = block(batch, asking, told, lag=1)
        logits: Tensor = self.output(dropout(asking, self.config.dropout, self.training))
        return logits[:, 0]
