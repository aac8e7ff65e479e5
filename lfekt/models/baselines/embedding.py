"""How the neural baselines embed an exercise, and an exercise with its answer."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from lfekt.features.answers import Sizes
from lfekt.features.batch import Batch
from lfekt.models.base import Config, Embedding, Model, Recipe, trust

COMMON = 60  # training answers from which an exercise is seldom dropped


@dataclass(frozen=True)
class EmbeddingConfig(Config):
    exercises: bool = False  # tell exercises of one concept apart; the older papers know only concepts
    exercise_dropout: float = 0.5  # how often a rare exercise trains as an unseen one
    exercise_decay: float = 3.0  # few answers reach an exercise's rows, which would soon learn them by heart
    scale: float = 0.05  # of the concepts' first embeddings; attention needs them well apart
    choices: ClassVar = {"dim": (64, 128, 256), "dropout": (0.05, 0.2, 0.4)}


def exercise_rows(batch: Batch, dropped: float) -> Tensor:
    """`batch.exercise`, with a share of the rare ones, and a little of the others, taken for unseen ones."""
    if not dropped:
        return batch.exercise
    rate = dropped * (1 - 0.9 * trust(batch["support"], COMMON))
    return batch.exercise * (torch.rand(len(batch), device=batch.device) >= rate)


class ExerciseEmbedding(nn.Module):
    """The mean of the concepts' rows, plus the exercise's own, which starts at zero.

    With `answered`, each has a row for a wrong answer and a row for a right one.
    """

    def __init__(self, config: EmbeddingConfig, sizes: Sizes, dim: int, answered: bool = False) -> None:
        super().__init__()
        self.config, self.answered, outcomes = config, answered, 1 + answered
        # What every concept shares is all that an unseen one has.
        self.shared = Embedding(outcomes, dim)
        self.concept = Embedding(outcomes * sizes.concepts, dim, config.scale)
        self.exercise = Embedding(outcomes * sizes.exercises, dim, scale=0) if config.exercises else None

    def forward(self, batch: Batch) -> Tensor:
        outcome = batch["correct"] if self.answered else torch.zeros_like(batch.exercise)
        stride = 1 + self.answered
        concepts = self.concept(stride * batch.concept + batch.to_links(outcome))
        rows: Tensor = batch.mean_of_links(concepts) + self.shared(outcome)
        if self.exercise is None:
            return rows
        exercise = exercise_rows(batch, self.config.exercise_dropout * self.training)
        own: Tensor = self.exercise(stride * exercise + outcome)
        return rows + own


C = TypeVar("C", bound=EmbeddingConfig)


class EmbeddingModel(Model[C]):
    """The exercise tables of its `ExerciseEmbedding`s have a weight decay of their own."""

    def embedding(self, dim: int, answered: bool = False) -> ExerciseEmbedding:
        return ExerciseEmbedding(self.config, self.sizes, dim, answered)

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        tables = [
            m.exercise.weight for m in self.modules() if isinstance(m, ExerciseEmbedding) and m.exercise
        ]
        others = [p for p in self.parameters() if all(p is not table for table in tables)]
        return [{"params": others}, {"params": tables, "weight_decay": self.config.exercise_decay}]
