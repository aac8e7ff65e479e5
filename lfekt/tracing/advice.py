"""What a student should practise next: first the concept, and then the exercise."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from lfekt.features.answers import Array
from lfekt.features.encoder import UNTAGGED
from lfekt.models import mastery
from lfekt.models.mastery import DAY, Judged
from lfekt.tracing.predictor import Predictor
from lfekt.tracing.state import State

CHANCE = 0.7  # of success, on an exercise that is worth setting
ABOVE = 0.25  # how far over that an exercise may lie. Under it, down to a half, or a third if they are stuck
PER_CONCEPT = 2  # suggestions, unless others have too few. Those that are not started have one in all
TRIED = 12  # exercises of a concept that the model is asked about, beyond those that are wanted
REVIEW_DAYS = 30  # after which an exercise that was answered rightly is due again
WEEK = 7  # idle days after which earlier practice counts half
FADED = 0.05  # of mastery, from which a concept is said to be fading
PRACTISED = 6  # answers after which a concept's need counts half: practice gives less and less
NOT_STARTED = 0.3  # the need of a concept with no answer, so that one is opened when the others need less
REPEAT = 0.15  # what an exercise that was met before loses to a new one, in chance


class Suggestion(NamedTuple):
    exercise: str
    p: float
    concept: str
    reason: str


class Suggestions(list[Suggestion]):
    """The best first. Where there is none, `why_none` says why."""

    why_none = ""

    def __repr__(self) -> str:
        return super().__repr__() if self else f"[]  # {self.why_none}"


@dataclass(frozen=True)
class Shelf:
    """The exercises that may be set, by concept, with each one's logit less that of its concept."""

    exercises: dict[str, tuple[list[str], Array]]
    concepts: Mapping[str, Sequence[str] | None]  # as they were given

    @classmethod
    def of(
        cls, predictor: Predictor, offered: Mapping[str, Sequence[str] | None], unsound: Collection[str] = ()
    ) -> "Shelf":
        """Without those that look mis-keyed, and any others that are `unsound`."""
        found, unsound = defaultdict(list), {*unsound, *predictor.flagged}
        for exercise, concepts in offered.items():
            if exercise not in unsound:
                for concept in (predictor.usual_concepts(exercise) if concepts is None else concepts) or [
                    UNTAGGED
                ]:
                    found[concept].append(exercise)
        answers, right = predictor.encoder.difficulty.by_exercise

        def ease(names: list[str], base: float) -> Array:
            keys = [predictor.exercise_keys.get(name, 0) for name in names]
            return (
                mastery.logit((right[keys] + 5 * mastery.chance(np.array(base))) / (answers[keys] + 5)) - base
            )

        bases = predictor.gauge.bases(list(found))
        return cls(
            {c: (names, ease(names, b)) for (c, names), b in zip(found.items(), bases, strict=True)}, offered
        )


@lru_cache(2)
def whole_shelf(predictor: Predictor) -> Shelf:
    return Shelf.of(predictor, dict.fromkeys(predictor.exercises))


def _ranked(judged: Judged, answers: Array, tagged: list[bool]) -> list[int]:
    """The concepts that are not secure, by need. Untagged exercises serve none, so they come last.

    More of the same does least where a student is stuck, so one such concept comes second, and never first.
    """
    recent = answers / (1 + judged.idle_days / WEEK)
    need = (1 - judged.mastery) / (1 + recent / PRACTISED)
    need = np.where(answers > 0, need, NOT_STARTED + judged.mastery / 1000) * tagged
    ranked = [at for at in np.argsort(-need, kind="stable").tolist() if judged.level[at] != mastery.SECURE]
    stuck = [at for at in ranked if judged.stuck[at]][:1]
    others = [at for at in ranked if at not in stuck]
    return others[:1] + stuck + others[1:]


def _why_concept(judged: Judged, at: int, answers: int, right: int) -> str:
    if not answers:
        return "not started yet"
    if judged.stuck[at]:
        return f"stuck at {right} of {answers} right, so teach it again first"
    if judged.faded[at] >= FADED and judged.level[at] != mastery.NEEDS_WORK:
        return (
            f"fading: down to {judged.mastery[at]:.0%} after {judged.idle_days[at]:.0f} days with no practice"
        )
    level = "just begun" if judged.level[at] == mastery.TOO_EARLY else mastery.LEVELS[judged.level[at]]
    return f"{level}: mastery is {judged.mastery[at]:.0%} after {answers} answer{'s' * (answers != 1)}"


def _open(predictor: Predictor, state: State, names: Iterator[str], now: int) -> Iterator[tuple[str, str]]:
    """Those that are new or due, with why a repeat is."""
    for name in names:
        key = predictor.exercise_keys.get(name) or state.exercises.keys.get(name)
        if not key or (last := state.history.last_try(key)) is None:
            yield name, ""
        elif not last[0] and key != state.history.exercise:
            yield name, "; this one was missed before"
        elif last[1] and now - last[1] >= REVIEW_DAYS * DAY:
            yield name, "; this one is due for review"


def suggest(
    predictor: Predictor, state: State, shelf: Shelf, at: int | None, chance: float = CHANCE, count: int = 5
) -> Suggestions:
    concepts, when = list(shelf.exercises), predictor.when_next(state, at)
    judged, counts = predictor.gauge.judge(state, concepts, at)
    wanting = _ranked(judged, counts[:, 0], [concept != UNTAGGED for concept in concepts])
    chosen: dict[str, Suggestion] = {}
    spare: list[Suggestion] = []
    due = opened = False
    for place in wanting:
        if opened and not counts[place, 0] and len(spare) >= count:
            continue
        names, ease = shelf.exercises[concept := concepts[place]]
        near = np.argsort(
            np.abs(mastery.chance(mastery.logit(judged.mastery[place]) + ease) - chance), kind="stable"
        )
        ranked = _open(predictor, state, (names[each] for each in near), at or state.history.latest or 0)
        tried = dict(islice(ranked, TRIED + count))
        chances = predictor.predict(state, ((name, shelf.concepts[name]) for name in tried), when).tolist()
        why, due = _why_concept(judged, place, *counts[place].tolist()), due or bool(tried)
        fitting = [
            Suggestion(name, p, concept, why + again)
            for (name, again), p in zip(tried.items(), chances, strict=True)
            if chance / (3 if judged.stuck[place] else 2) <= p <= chance + ABOVE and name not in chosen
        ]
        fitting.sort(key=lambda each: abs(each.p - chance) + REPEAT * bool(tried[each.exercise]))
        share = 1 if judged.stuck[place] else PER_CONCEPT if counts[place, 0] else int(not opened)
        chosen |= {each.exercise: each for each in fitting[:share]}
        spare, opened = spare + fitting[share:], opened or bool(fitting and not counts[place, 0])
        if len(chosen) >= count:
            break
    for each in spare:
        chosen.setdefault(each.exercise, each)
    found = Suggestions(islice(chosen.values(), count))
    if not found:
        found.why_none = (
            "No exercise is known, or each looks mis-keyed: name some, or use statistics(log)."
            if not concepts
            else "Every concept is secure."
            if not wanting
            else f"No exercise that is new or due has near a {chance:.0%} chance of success."
            if due
            else "No exercise is new or due on the concepts that are not yet secure."
        )
    return found
