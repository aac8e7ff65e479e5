"""A student's answers on one concept, or on one exercise, form a chain. This follows such chains."""

import numpy as np
import torch
from torch import Tensor

from lfekt.answers import Array


def previous(sequence: Array, keys: Array) -> Array:
    """The row before each in its chain, or -1."""
    order = np.lexsort((keys, sequence))
    same = (np.diff(keys[order]) == 0) & (np.diff(sequence[order]) == 0)
    before = np.full(len(keys), -1)
    before[order[1:][same]] = order[:-1][same]
    return before


def earlier_outcomes(sequence: Array, keys: Array, correct: Array) -> Array:
    """(rows, 2): the wrong and the right answers before each row in its chain."""
    order = np.lexsort((keys, sequence))
    outcomes = np.eye(2)[correct[order]]
    totals = outcomes.cumsum(0) - outcomes
    heads = np.maximum.accumulate(np.arange(len(keys)) * (previous(sequence, keys)[order] < 0))
    counts: Array = np.empty_like(totals)
    counts[order] = totals - totals[heads]
    return counts


def recall(known: Tensor, values: Tensor, keys: Tensor, otherwise: Tensor) -> Tensor:
    """For each key, its row of `values` if it is among the sorted keys `known`, or else of `otherwise`."""
    if not len(known):
        return otherwise
    place = torch.searchsorted(known, keys).clamp(max=len(known) - 1)
    return torch.where((known[place] == keys)[:, None], values[place], otherwise)


def remember(known: Tensor, values: Tensor, keys: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    """`known` and `values`, with the last row of `new` for each of `keys`."""
    merged, place = torch.cat((known, keys)).unique(return_inverse=True)
    last = torch.zeros_like(merged).scatter_reduce(0, place, torch.arange(len(place)).to(place), "amax")
    return merged, torch.cat((values, new))[last]
