"""How easy each exercise is, allowing for who answered it, and what lies near it in the curriculum.

Effects are logits by the Mantel-Haenszel estimate: right answers that were not expected, over wrong answers
that were not expected. It needs no iteration, and a constant added to both shrinks it toward zero.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lfekt.answers import Answers, Array
from lfekt.data.difficulty import GROUPS, Items

PLACE = 32  # numbers in an exercise's place
FACTS = 4  # of an exercise: its effect, that of its neighbours, and two measures of its support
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


def _unexpected(correct: Array, logit: Array) -> Array:
    """(2, answers): how far each was right, and how far wrong, against expectation."""
    p = 1 / (1 + np.exp(-logit))
    return np.stack((correct * (1 - p), (1 - correct) * p))


def _sums(ids: Array, terms: Array, size: int = 0) -> Array:
    return np.stack([np.bincount(ids, term, size) for term in terms])


def _effect(sums: Array, shrink: float) -> Array:
    effect: Array = np.log((sums[0] + shrink) / (sums[1] + shrink))
    return effect


def _fit(items: Items, correct: Array, ability: Array, sizes: tuple[int, int]) -> tuple[Array, Array]:
    """Each concept's logit, and each exercise's sums against that."""
    overall = np.log((correct.sum() + 1) / ((1 - correct).sum() + 1))
    terms = _unexpected(correct, overall + ability).repeat(items.link_counts, 1)
    concepts = overall + _effect(_sums(items.concepts, terms, sizes[1]), 2.0)
    return concepts, _sums(items.exercise, _unexpected(correct, items.mean(concepts) + ability), sizes[0])


def _abilities(items: Items, correct: Array, student: Array, sizes: tuple[int, int]) -> Array:
    """For each answer, the student's effect, over all and on its concepts, from their other answers."""
    _, pair = np.unique(student.repeat(items.link_counts) * sizes[1] + items.concepts, return_inverse=True)
    by_link, ability = Items(items.exercise, np.arange(len(pair)), items.link_counts), np.zeros(len(correct))
    for _ in range(2):
        concepts, sums = _fit(items, correct, ability, sizes)
        logit = items.mean(concepts) + _effect(sums, 0.8)[items.exercise]
        terms = _unexpected(correct, logit)
        ability = _effect(_sums(student, terms)[:, student] - terms, 2.0)
        terms = _unexpected(correct, logit + ability).repeat(items.link_counts, 1)
        ability += by_link.mean(_effect(_sums(pair, terms)[:, pair] - terms, 1.5))
    return ability


def cross_fit(train: Answers, sizes: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Each concept's logit, each exercise's facts, and both for each answer from the other students."""
    items = Items(train.columns["exercise_key"], train.links["concept_keys"], train.link_counts)
    correct, student = (
        train.columns["correct"].astype(float),
        np.arange(len(train.lengths)).repeat(train.lengths),
    )
    ability, moves = _abilities(items, correct, student, sizes), Moves.of(train, sizes[0], 0)

    def fit(chosen: Array) -> tuple[Array, Array]:
        concepts, sums = _fit(items.select(chosen), correct[chosen], ability[chosen], sizes)
        near = moves.spread(moves.spread(torch.from_numpy(sums.T.astype(np.float32, order="C")), 0.5), 0.5)
        support = np.bincount(items.exercise[chosen], minlength=sizes[0])
        facts = (
            _effect(sums, 0.8),
            _effect(near.numpy().T, 0.1),
            np.log1p(support) / 3,
            support / (1 + support),
        )
        return concepts, np.column_stack(facts) * (support > 0)[:, None]

    held_out = np.empty((len(train), 1 + FACTS), np.float32)
    for group in np.unique(student % GROUPS):
        held = student % GROUPS == group
        (concepts, facts), own = fit(~held), items.select(held)
        held_out[held] = np.column_stack((own.mean(concepts), facts[own.exercise]))
    return *fit(np.ones(len(train), bool)), held_out
