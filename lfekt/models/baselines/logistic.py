"""Best-LR: Gervet, Koedinger, Schneider and Mitchell, "When is deep learning the best approach to knowledge
tracing?" (2020).

A logistic regression on the exercise, its concepts, and log(1 + n) of the student's wrong and right answers
so far: in all, on the exercise, and on each concept. There is no weight for the student, who is always new.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lfekt.features.answers import Array, Sizes
from lfekt.features.batch import Batch
from lfekt.features.subsequences import count_earlier
from lfekt.models.base import Config, Embedding, HiddenState, Recipe, Recurrent
from lfekt.models.slots import Slots

SCOPES = ("all", "exercise", "concept")


@dataclass(frozen=True)
class LogisticConfig(Config):
    choices: ClassVar[dict[str, Any]] = {}


def _scopes(batch: Batch) -> dict[str, tuple[Array, Array]]:
    """For each scope of counting: the answer of each row, and the row's key."""
    answers = np.arange(len(batch))
    return {
        "all": (answers, answers * 0),
        "exercise": (answers, batch.answers.columns["exercise_key"]),
        "concept": (batch.link_answer, batch.answers.links["concept_keys"]),
    }


class Logistic(Recurrent[LogisticConfig]):
    def __init__(self, config: LogisticConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.bias = nn.Parameter(torch.zeros(()))
        self.slopes = nn.Parameter(torch.zeros(len(SCOPES), 2))
        self.exercise = Embedding(sizes.exercises, 1, scale=0)
        self.concept = Embedding(sizes.concepts, 3, scale=0)  # its ease, and how its two slopes differ

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        shared = {"params": [self.bias, self.slopes], "weight_decay": 0}
        return [shared, {"params": [self.exercise.weight, self.concept.weight]}]

    def _logits(self, batch: Batch, counts: dict[str, Tensor]) -> Tensor:
        overall, on_exercise, on_concept = (counts[scope].to(self.bias).log1p() for scope in SCOPES)
        concept = self.concept(batch.concept)
        by_concept = concept[:, 0] + (on_concept * (self.slopes[2] + concept[:, 1:])).sum(1)
        by_answer: Tensor = self.bias + self.exercise(batch.exercise)[:, 0] + batch.mean_of_links(by_concept)
        return by_answer + overall @ self.slopes[0] + on_exercise @ self.slopes[1]

    def _counts(self, batch: Batch) -> dict[str, Tensor]:
        correct = batch.answers.columns["correct"]
        return {
            scope: batch.tensor(count_earlier(batch.sequence[rows], keys, correct[rows]).T.copy())
            for scope, (rows, keys) in _scopes(batch).items()
        }

    def forward(self, batch: Batch) -> Tensor:
        return self._logits(batch, self._counts(batch))

    def start(self) -> HiddenState:
        keys = {f"{scope}_keys": torch.zeros(0, dtype=torch.int64) for scope in SCOPES}
        return keys | {scope: self.bias.new_zeros(0, 2) for scope in SCOPES}

    def advance(self, state: HiddenState, batch: Batch) -> HiddenState:
        counts, after = self._counts(batch), {}
        for scope, (rows, keys) in _scopes(batch).items():
            slots, own = Slots(state[f"{scope}_keys"], keys), batch["correct"][batch.tensor(rows)]
            totals = slots.recall(state[scope]) + counts[scope] + functional.one_hot(own, 2)
            after[f"{scope}_keys"], after[scope] = slots.stored_keys(), slots.store(state[scope], totals)
        return after

    def query(self, state: HiddenState, batch: Batch) -> Tensor:
        slots = {scope: Slots(state[f"{scope}_keys"], keys) for scope, (_, keys) in _scopes(batch).items()}
        return self._logits(batch, {scope: slots[scope].recall(state[scope]) for scope in SCOPES})
