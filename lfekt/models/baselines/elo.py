"""Elo ratings, as Pelánek describes them for adaptive practice: "Applications of the Elo rating system in
adaptive educational systems" (2016).

A student has a rating over all and one for each concept. Each moves by the surprise of an answer, in steps
that shrink as the answers add up. The exercise's rating is its logit in the exercise statistics, or its
difficulty in training where the log has no clock. Nothing is trained.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from lfekt.features import levels
from lfekt.features.answers import Array
from lfekt.features.batch import Batch
from lfekt.models.base import Config, HiddenState, Recurrent

OVERALL = -1  # the key of the rating that is on no concept
Ratings = dict[int, tuple[float, float]]  # and the answers behind each


@dataclass(frozen=True)
class EloConfig(Config):
    choices: ClassVar = None
    # After n answers, the step is first_step / (1 + slowing n) + least_step.
    first_step: float = 0.3
    slowing: float = 0.1
    least_step: float = 0.1


def _exercise_logits(batch: Batch) -> Array:
    columns = batch.answers.columns
    if "statistics" in columns:
        return levels.total(columns["statistics"], levels.EFFECT)
    logits: Array = np.log((1 - columns["difficulty"] + 1e-6) / (columns["difficulty"] + 1e-6))
    return logits


def _ratings(state: HiddenState) -> Ratings:
    return dict(zip(state["keys"].tolist(), map(tuple, state["ratings"].tolist()), strict=True))


class Elo(Recurrent[EloConfig]):
    @property
    def uses_statistics(self) -> bool:
        return True

    def _play(self, batch: Batch, ratings: Ratings, *, whole: bool = False, learn: bool = True) -> Tensor:
        """Each answer's logit. `whole` sequences begin with no ratings; `learn` changes them in place."""
        config, concepts, logits = self.config, batch.answers.links["concept_keys"].tolist(), []
        columns = _exercise_logits(batch), batch.answers.columns["correct"], batch.position
        links = pairwise(batch.answers.link_starts.tolist())
        for (first, end), logit, correct, position in zip(links, *(x.tolist() for x in columns), strict=True):
            if whole and not position:
                ratings = {}
            own = {key: ratings.get(key, (0.0, 0.0)) for key in (OVERALL, *concepts[first:end])}
            general, *on_concepts = (rating for rating, _ in own.values())
            logits.append(logit + general + sum(on_concepts) / len(on_concepts))
            if learn:
                surprise = correct - (1 + math.tanh(logits[-1] / 2)) / 2
                for key, (rating, count) in own.items():
                    step = config.first_step / (1 + config.slowing * count) + config.least_step
                    ratings[key] = rating + step * surprise, count + 1
        return batch.tensor(np.array(logits))

    def forward(self, batch: Batch) -> Tensor:
        return self._play(batch, {}, whole=True)

    def start(self) -> HiddenState:
        return {"keys": torch.zeros(0, dtype=torch.int64), "ratings": torch.zeros(0, 2, dtype=torch.float64)}

    def advance(self, state: HiddenState, batch: Batch) -> HiddenState:
        self._play(batch, ratings := _ratings(state))
        return {
            "keys": torch.tensor([*ratings]),
            "ratings": torch.tensor([*ratings.values()], dtype=torch.float64),
        }

    def query(self, state: HiddenState, batch: Batch) -> Tensor:
        return self._play(batch, _ratings(state), learn=False)
