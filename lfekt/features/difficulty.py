"""What training students' answers say about each exercise, without showing a model its own labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lfekt.features.answers import Array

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

    def without(self, items: Items, correct: Array) -> "Difficulty":
        own = Difficulty.fit(items, correct, self.by_exercise.shape[1], self.by_concept.shape[1])
        return Difficulty(self.by_exercise - own.by_exercise, self.by_concept - own.by_concept)

    def columns(self, items: Items) -> dict[str, Array]:
        """Equation 1, shrunk toward the concepts' rate, which is shrunk toward the log's."""
        answers, right = self.by_concept
        overall = (right.sum() + 1) / (answers.sum() + 2)
        prior = items.mean((right + PRIOR_ANSWERS * overall) / (answers + PRIOR_ANSWERS))
        answers, right = self.by_exercise[:, items.exercise]
        rate = (right + PRIOR_ANSWERS * prior) / (answers + PRIOR_ANSWERS)
        return {"difficulty": (1 - rate).astype(np.float32), "support": answers.astype(np.float32)}


def cross_fit(student: Array, width: int, describe: Callable[[Array], Array]) -> Array:
    """For each training answer, what `describe` says of its group of students from the other groups' answers.

    With its own label in those values, a model would trust them more than they deserve on new students.
    """
    group, values = student % GROUPS, np.empty((len(student), width), np.float32)
    for number in np.unique(group):
        values[group == number] = describe(group == number)
    return values
