"""Exercises that students meet one after another, as in a problem set."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lfekt.features.answers import Answers, Array

PLACE = 32  # numbers in an exercise's place
ACROSS_CONCEPTS = 0.02  # the weight of a move between exercises of different concepts


class Moves(NamedTuple):
    """How often students go from one exercise to another, either way: problem sets show in it."""

    source: Array
    target: Array
    weight: Array
    exercises: int

    @classmethod
    def of(cls, train: Answers, exercises: int, across: float) -> "Moves":
        keys = train.columns["exercise_key"].astype(np.int64)
        concept = train.links["concept_keys"][train.link_starts[:-1]]
        weight = np.where(concept[1:] == concept[:-1], 1, across) * (keys[1:] != keys[:-1])
        weight[train.starts[1:-1] - 1] = 0
        a, b, weight = keys[:-1][weight > 0], keys[1:][weight > 0], weight[weight > 0]
        pairs, pair = np.unique(np.concatenate((a * exercises + b, b * exercises + a)), return_inverse=True)
        return cls(pairs // exercises, pairs % exercises, np.bincount(pair, np.tile(weight, 2)), exercises)

    def spread(self, values: Tensor, evenness: float) -> Tensor:
        """Sum each exercise's neighbours: an evenness of 0 averages them, and 0.5 keeps their weight."""
        degree = np.bincount(self.source, self.weight, self.exercises)
        shares = self.weight / degree[self.source] ** (1 - evenness) / degree[self.target] ** evenness
        firsts = self.source.searchsorted(np.arange(self.exercises))
        rows, bags, weights = map(torch.from_numpy, (self.target, firsts, shares.astype(np.float32)))
        return functional.embedding_bag(rows, values, bags, mode="sum", per_sample_weights=weights)


def places(train: Answers, exercises: int) -> Tensor:
    """Unit vectors, alike within a problem set: random ones, averaged with their neighbours many times."""
    moves = Moves.of(train, exercises, ACROSS_CONCEPTS)
    # A fixed seed, so that a vocabulary that grows keeps much the same places.
    vectors = torch.from_numpy(np.random.default_rng(0).standard_normal((exercises, PLACE), np.float32))
    vectors[0] = 0
    for _ in range(20):
        vectors = functional.normalize(vectors + moves.spread(vectors, 0))
    return vectors
