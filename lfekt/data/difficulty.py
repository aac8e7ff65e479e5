"""What training students' answers say about each exercise.

A training answer gets its values from the other groups of students: with its own label in them, a model would
learn to trust them more than they deserve on new students.
"""

from dataclasses import dataclass

import numpy as np

from lfekt.answers import Array

GROUPS = 10
PRIOR_ANSWERS = 5.0  # how many answers a success rate's prior counts for


@dataclass(frozen=True)
class Items:
    """The exercise and the concepts of some answers, as embedding rows."""

    exercise: Array
    concepts: Array  # one answer's after another's
    link_counts: Array

    def mean(self, by_concept: Array) -> Array:
        """For each answer, the mean over its concepts."""
        total: Array = np.add.reduceat(
            by_concept[self.concepts], self.link_counts.cumsum() - self.link_counts
        )
        return total / self.link_counts

    def select(self, chosen: Array) -> "Items":
        concepts = self.concepts[np.repeat(chosen, self.link_counts)]
        return Items(self.exercise[chosen], concepts, self.link_counts[chosen])


@dataclass(frozen=True)
class Difficulty:
    """Sums over the answers that it was fitted on. Row 0, the unknown id, has none."""

    by_exercise: Array  # (answers and right answers, exercises)
    by_concept: Array  # (the same, concepts)

    @classmethod
    def fit(cls, items: Items, correct: Array, exercises: int, concepts: int) -> "Difficulty":
        terms = np.ones(len(correct)), correct
        by_exercise = [np.bincount(items.exercise, term, exercises) for term in terms]
        by_concept = [np.bincount(items.concepts, term.repeat(items.link_counts), concepts) for term in terms]
        return cls(np.stack(by_exercise), np.stack(by_concept))

    def without(self, other: "Difficulty") -> "Difficulty":
        return Difficulty(self.by_exercise - other.by_exercise, self.by_concept - other.by_concept)

    def columns(self, items: Items) -> dict[str, Array]:
        """Equation 1, shrunk toward the concepts' rate, which is shrunk toward the log's."""
        answers, right = self.by_concept
        overall = (right.sum() + 1) / (answers.sum() + 2)
        prior = items.mean((right + PRIOR_ANSWERS * overall) / (answers + PRIOR_ANSWERS))
        answers, right = self.by_exercise[:, items.exercise]
        rate = (right + PRIOR_ANSWERS * prior) / (answers + PRIOR_ANSWERS)
        return {"difficulty": (1 - rate).astype(np.float32), "support": answers.astype(np.float32)}


def cross_fit(
    items: Items, correct: Array, student: Array, exercises: int, concepts: int
) -> tuple[Difficulty, dict[str, Array]]:
    """The difficulty of all the answers, and each answer's columns without its own student's group."""
    whole, group = Difficulty.fit(items, correct, exercises, concepts), student % GROUPS
    columns: dict[str, Array] = {}
    for held in np.unique(group):
        chosen = group == held
        own = items.select(chosen)
        rest = whole.without(Difficulty.fit(own, correct[chosen], exercises, concepts))
        for name, values in rest.columns(own).items():
            columns.setdefault(name, np.empty(len(correct), np.float32))[chosen] = values
    return whole, columns
