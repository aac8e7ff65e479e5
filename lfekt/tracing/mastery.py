"""One student's mastery of each concept, answer by answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rpds import HashTrieMap

from lfekt.features import levels
from lfekt.features.answers import Answers, Array
from lfekt.features.questions import codes
from lfekt.features.statistics import Statistics
from lfekt.models import mastery
from lfekt.models.mastery import DAY, Constants, Evidence, Judged
from lfekt.tracing.history import Answer, History, Item, When
from lfekt.tracing.state import Skills, State

_TO_THE_CONCEPT = (levels.VIEW_OF == levels.EFFECT) & (levels.LEVEL_OF <= levels.CONCEPT)


class Mastery(NamedTuple):
    mastery: float  # the chance of a right answer to a typical exercise of the concept, new to the student
    answers: int  # the student's own, on the concept
    enough: bool  # False: it rests more on other concepts and other students than on those answers
    name: str
    low: float  # of the 90% interval
    high: float
    level: str
    stuck: bool  # much practice, and no progress


@dataclass(frozen=True, eq=False)
class Gauge:
    """A bundle's filter, and where each concept starts."""

    constants: Constants
    trained: Array  # `concept_logits`
    keys: dict[str, int]
    statistics: Statistics | None

    def bases(self, concepts: Sequence[str]) -> Array:
        """A concept that training lacked is known by the exercise statistics, if by anything."""
        keys = np.array([self.keys.get(concept, 0) for concept in concepts], np.int64)
        found = self.trained[keys]
        if self.statistics and self.statistics.present and len(new := np.flatnonzero(keys == 0)):
            items = [
                Item(0, (0,), (0, code)) for code in codes([concepts[at] for at in new.tolist()]).tolist()
            ]
            now = When(None, self.statistics.present)
            described = History(tried=HashTrieMap()).live(items, now, self.statistics)["statistics"]
            found[new] = described[:, _TO_THE_CONCEPT].sum(1)
        return found

    def _rows(self, state: State, keys: Sequence[int], bases: Array) -> tuple[Array, Array]:
        """A state of format 1 has only its counts to go by."""
        skills, day = np.zeros((len(keys), mastery.SKILL)), (state.history.latest or 0) / DAY
        for row, key in enumerate(keys):
            if kept := state.skills.concepts.get(key):
                skills[row] = kept
            elif (counts := state.history.on(key))[0]:
                share = (counts[1] + 3 * mastery.chance(bases[row])) / (counts[0] + 3)
                skills[row] = mastery.logit(share), 0, counts[0], day, 2 ** mastery.loops().REMEMBERED - 1
        return skills, np.array([state.skills.student or (0, 0, day)], float)

    def after(
        self, state: State, answers: Sequence[Answer], featurised: Answers, p: Array, names: dict[int, str]
    ) -> Skills:
        """`names` has the concepts of the answers, by key."""
        keys, slot = np.unique(featurised.links["concept_keys"], return_inverse=True)
        bases, tried, first = self.bases([names[key] for key in keys.tolist()]), set(), []
        for answer in answers:
            first.append(answer.exercise not in tried and state.history.last_try(answer.exercise) is None)
            tried.add(answer.exercise)
        days = np.array([max(answer.start or 0, answer.end or 0) for answer in answers]) / DAY
        evidence = Evidence.of(featurised, p, bases[slot], days, slot, np.array(first))
        skills, [student], *_ = mastery.follow(
            self.constants, evidence, *self._rows(state, keys.tolist(), bases)
        )
        return Skills(
            state.skills.concepts.update(dict(zip(keys.tolist(), skills.tolist(), strict=True))),
            student.tolist(),
        )

    def judge(self, state: State, concepts: Sequence[str], at: int | None) -> tuple[Judged, Array]:
        """Also the student's answers on each concept, and how many were right."""
        keys = [self.keys.get(concept) or state.concepts.keys.get(concept) or 0 for concept in concepts]
        bases, counts = self.bases(concepts), np.array([state.history.on(key) for key in keys]).reshape(-1, 2)
        skills, student = self._rows(state, keys, bases)
        return mastery.judge(
            self.constants, skills, student.repeat(len(keys), 0), bases, counts[:, 0], at
        ), counts

    def of(self, state: State, names: dict[str, str], at: int | None) -> dict[str, Mastery]:
        """For each concept in `names`."""
        judged, counts = self.judge(state, list(names), at)
        rows = zip(names.items(), counts[:, 0].tolist(), *(each.tolist() for each in judged), strict=True)
        return {
            concept: Mastery(
                value,
                answers,
                answers >= mastery.ENOUGH_ANSWERS,
                name,
                low,
                high,
                mastery.LEVELS[level],
                stuck,
            )
            for (concept, name), answers, value, low, high, level, stuck, *_ in rows
        }
