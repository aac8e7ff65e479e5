"""Each exercise's effect on the odds of a right answer, allowing for who answered it.

Effects are logits by the Mantel-Haenszel estimate: right answers that were not expected, over wrong answers
that were not expected. It needs no iteration, and a constant added to both shrinks it toward zero.
"""

import numpy as np
import torch

from lfekt.features.answers import Answers, Array
from lfekt.features.difficulty import Items, cross_fit
from lfekt.features.neighbours import Moves

FACTS = 4  # of an exercise: its effect, that of its neighbours, and two measures of its support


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


def fit(train: Answers, sizes: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Each concept's logit, each exercise's facts, and both for each answer from the other students."""
    items = Items(train.columns["exercise_key"], train.links["concept_keys"], train.link_counts)
    correct, student = train.columns["correct"].astype(float), train.students()
    ability, moves = _abilities(items, correct, student, sizes), Moves.of(train, sizes[0], 0)

    def on(chosen: Array) -> tuple[Array, Array]:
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

    def describe(held: Array) -> Array:
        (concepts, facts), own = on(~held), items.select(held)
        return np.column_stack((own.mean(concepts), facts[own.exercise]))

    return *on(np.ones(len(train), bool)), cross_fit(student, 1 + FACTS, describe)
