"""Following one student through a bundle, on values that are already read."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from rpds import HashTrieMap

from lfekt.data.reading import clock_of, from_json
from lfekt.errors import LfektError
from lfekt.features.answers import Answers, Array
from lfekt.features.encoder import UNTAGGED
from lfekt.features.questions import codes
from lfekt.features.statistics import Statistics
from lfekt.features.tallies import TIMELESS
from lfekt.tracing.exercises import ExerciseStatistics, Learnt
from lfekt.tracing.history import Answer, Columns, History, Item, When, outcome
from lfekt.tracing.memory import memory_of
from lfekt.tracing.state import State, Unseen
from lfekt.tracing.values import spelt
from lfekt.training.bundle import Bundle

ENOUGH_ANSWERS = 3
RIGHT_RUN, WRONG_RUN = 0.4, 0.8  # powers of a run's length; chosen on validation students
DAY = 86_400_000_000  # microseconds
_BLANK = Answer(0, (), 0, None, None, None)
BREAKS = [round(days * DAY) for days in (0, 1 / 24, 1, 3, 7, 14, 30, 90, 365)]


class Mastery(NamedTuple):
    mastery: float  # the chance of a right answer to a typical exercise of the concept, new to the student
    answers: int  # the student's own, on the concept
    enough: bool  # False: it rests more on other concepts and other students than on those answers
    name: str


class Given(NamedTuple):
    """A student's next answer, and the ids that are new to the model with it."""

    item: Item
    answer: Answer
    unseen: list[Unseen]
    when: When
    names: tuple[str, Sequence[str]]  # of the exercise and its concepts


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.encoder, self.version = bundle, bundle.encoder, bundle.fingerprint()
        bundle.model.eval()
        self.memory = memory_of(bundle)
        self.statistics = Statistics.of(self.encoder.totals) if self.encoder.totals else None
        self.learnt: Learnt = HashTrieMap()
        self.hindsight = False  # whether the statistics hold, with no times, the very log that it is given
        self.inputs = bundle.inputs
        self.timed = "interval" in self.inputs
        self.reading = from_json(bundle.notes.get("reading"))
        self.late_clock = clock_of(self.reading) == "end"  # so an answer's start is the end of the one before
        # Ids as a model has them that was trained before they were spelt one way.
        known = {*self.encoder.exercises, *self.encoder.concepts}
        self.spellings = {spelt(name): name for name in known if spelt(name) not in known}
        self._describe_one = lru_cache(8192)(self._describe)
        self.exercise_keys, self.concept_keys = (
            {name: key for key, name in enumerate(names, 1)}
            for names in (self.encoder.exercises, self.encoder.concepts)
        )

    @cached_property
    def exercises_are_concepts(self) -> bool:
        """Whether the training log had no concept column. Then a log's concepts are ignored."""
        names = self.encoder.exercises
        return 0 < len(names) == len(self.concept_keys) and all(
            self.usual_concepts(name) == [name] for name in names
        )

    @property
    def exercises(self) -> list[str]:
        """All that it knows: from training, and then from the statistics."""
        return [*self.encoder.exercises, *sorted(self.learnt)]

    def usual_concepts(self, exercise: str) -> list[str]:
        if key := self.exercise_keys.get(exercise):
            return [self.encoder.concepts[concept - 1] for concept in self.encoder.usual_concepts[key - 1]]
        if exercise in self.learnt:
            return list(self.learnt[exercise])
        return [exercise] if self.exercises_are_concepts or not self.concept_keys else []

    @property
    def blank(self) -> bool:
        """Whether it knows nothing of exercises that a logged answer may use, as the starter at first."""
        return bool(
            self.statistics and not self.encoder.exercises and not 0 < self.statistics.present <= TIMELESS
        )

    def using(self, statistics: ExerciseStatistics) -> "Predictor":
        statistics.check(self.version)
        other = copy(self)
        if self.statistics:
            other.statistics, other.learnt = statistics.sums, statistics.learnt
        return other

    def concept_name(self, concept: str) -> str:
        return self.bundle.concept_names.get(concept, concept)

    def start(self) -> State:
        unseen = (Unseen(HashTrieMap(), size) for size in self.encoder.sizes)
        history = History(tried=HashTrieMap() if self.statistics else None)
        return State(self.version, history, self.memory.start(), *unseen)

    def check(self, state: State) -> None:
        if not isinstance(state, State):
            raise LfektError(f"Expected a student's state, from start() or observe(), not {state!r:.60}.")
        if state.version != self.version:
            raise LfektError(
                f"The state is from model {state.version}, and this is {self.version}: "
                "rebuild it from the student's log with Tracer.states."
            )

    def _item(self, unseen: list[Unseen], exercise: str, concepts: Sequence[str] | None) -> Item:
        """`unseen`, for exercises and for concepts, gains the ids that are new."""
        exercise = self.spellings.get(exercise, exercise)
        key = self.exercise_keys.get(exercise)
        if key is None:
            key, unseen[0] = unseen[0].key(exercise)
        keys, names = [], (self.usual_concepts(exercise) if concepts is None else concepts) or [UNTAGGED]
        for concept in names:
            found = self.concept_keys.get(self.spellings.get(concept, concept))
            if found is None:
                found, unseen[1] = unseen[1].key(concept)
            keys.append(found)
        return Item(key, tuple(keys), tuple(codes((exercise, *names)).tolist() if self.statistics else [0]))

    def _describe(self, *items: Item) -> Answers:
        """The features that owe nothing to the student, with the outcome unknown."""
        exercises = np.array([item.exercise for item in items])
        concepts = np.array(list(chain.from_iterable(item.concepts for item in items)))
        counts = np.array([len(item.concepts) for item in items])
        columns = self.encoder.difficulty.columns(self.encoder.items(exercises, concepts, counts))
        columns |= {name: np.zeros_like(exercises) for name in outcome(_BLANK, bool(self.statistics))}
        columns["exercise_key"] = exercises
        return Answers(np.array([len(items)]), counts, columns, {"concept_keys": concepts})

    def _featurised(self, history: History, items: list[Item], when: When, result: Columns) -> Answers:
        own = self._describe_one(items[0]) if len(items) == 1 else self._describe(*items)
        columns, links = history.features(items, when.start)
        if self.statistics:
            columns |= history.live(items, when, self.statistics)
        return replace(own, columns={**own.columns, **columns, **result}, links={**own.links, **links})

    def predict(
        self, state: State, candidates: Iterable[tuple[str, Sequence[str] | None]], when: When
    ) -> Array:
        """For each exercise and its concepts, the chance of a right answer if it came next."""
        unseen = [state.exercises, state.concepts]
        return self._chances(state, [self._item(unseen, *candidate) for candidate in candidates], when)

    def _chances(self, state: State, items: list[Item], when: When) -> Array:
        if not items:
            return np.empty(0)
        with torch.inference_mode():
            answers = self._featurised(state.history, items, when, {})
            return self.memory.query(state.memory, answers).astype(np.float64)

    def answer(
        self,
        state: State,
        exercise: str,
        concepts: Sequence[str] | None,
        correct: int,
        start: int | None,
        answer_time: float | None,
        hints: int | None,
        end: int | None,
        now: bool,
    ) -> Given:
        unseen = [state.exercises, state.concepts]
        when, item = self.when(state, start, now), self._item(unseen, exercise, concepts)
        stamp, own = (end or start) if self.late_clock else None, (item.codes[0], sum(item.codes[1:]) % 2**64)
        answer = Answer(item.exercise, item.concepts, correct, when.start, answer_time, hints, stamp, own)
        names = exercise, self.usual_concepts(exercise) if concepts is None else concepts
        return Given(item, answer, unseen, when, names)

    def observe(self, state: State, given: Given) -> State:
        item, answer, unseen, when, _ = given
        featurised = self._featurised(state.history, [item], when, outcome(answer, bool(self.statistics)))
        return self.advance(state, [answer], featurised, unseen)

    def advance(
        self, state: State, answers: Iterable[Answer], featurised: Answers, unseen: Sequence[Unseen]
    ) -> State:
        with torch.inference_mode():
            memory = self.memory.advance(state.memory, state.answers, featurised)
        return State(self.version, state.history.after(answers), memory, *unseen)

    def _present(self, now: bool) -> int | None:
        """The moment that sees all that has been counted. If that has no times, every question is `now`."""
        present = self.statistics.present if self.statistics else 0
        return present if present > (0 if now else TIMELESS) else None

    def when(self, state: State, start: int | None, now: bool) -> When:
        """Where the clock may mark ends, an answer is always taken to begin at the end of the last."""
        if self.late_clock:
            return When(state.history.stamp, self._present(False))
        return When(start, self._present(now))

    def when_next(self, state: State, start: int | None) -> When:
        """For a question about what comes next: by default now, taken as the end of the last answer."""
        begins = self.when(state, start or state.history.end, False).start if self.timed else None
        return When(begins, self._present(start is None))

    def concepts_met(self, state: State) -> list[str]:
        known = self.encoder.concepts
        met = [known[key - 1] for key in state.history.concepts if key <= len(known)]
        return sorted({*met, *state.concepts.keys} - {UNTAGGED})

    def all_concepts(self, state: State) -> list[str]:
        return sorted(
            {*self.encoder.concepts, *state.concepts.keys, *chain(*self.learnt.values())} - {UNTAGGED}
        )

    def typical(self, state: State, concepts: Sequence[str], when: When) -> Array:
        """A typical exercise is one with no id: it has the concept's difficulty, and nothing of its own.

        Where a counted exercise is its own concept, it has that exercise's statistics.
        """
        unseen = [state.exercises, state.concepts]
        items = [self._item(unseen, "", [concept]) for concept in concepts]
        for place, (concept, item) in enumerate(zip(concepts, items, strict=True)):
            if list(self.learnt.get(concept) or ()) == [concept]:
                items[place] = item._replace(codes=item.codes[1:] * 2)
        return self._chances(state, items, when)

    def _faded(self, state: State, concepts: Sequence[str], end: int, at: int) -> Array:
        """The least chance so far at each of BREAKS, and a straight line between them.

        Long breaks are rare in a log, and a model's raw answer can rise with one by chance.
        """
        place = float(np.interp(at - end, BREAKS, range(len(BREAKS))))
        as_of = self._present(False) or min(self._present(True) or 0, at) or None
        pauses = BREAKS[: math.ceil(place) + 1]
        chances = [self.typical(state, concepts, When(end + pause, as_of)) for pause in pauses]
        least = np.minimum.accumulate(chances)
        faded: Array = least[int(place)] + place % 1 * (least[-1] - least[int(place)])
        return faded

    def mastery(self, state: State, concepts: Sequence[str], at: int | None) -> dict[str, Mastery]:
        when = self.when_next(state, None)
        if when.start is None or at is None:
            chances = self.typical(state, concepts, when)
        else:
            chances = self._faded(state, concepts, when.start, at)
        found = {}
        for concept, chance in zip(concepts, chances.tolist(), strict=True):
            key = self.concept_keys.get(concept) or state.concepts.keys.get(concept) or 0
            answers, _, run = state.history.on(key)
            mastery = _after_run(chance, run)
            found[concept] = Mastery(mastery, answers, answers >= ENOUGH_ANSWERS, self.concept_name(concept))
        return found


def _after_run(chance: float, run: int) -> float:
    """The odds, moved by the last run of answers.

    A model counts all practice as learning, so its own chance often rises while a student keeps failing.
    Mastery should wait for a right answer to show that learning.
    """
    factor: float = run**RIGHT_RUN if run > 0 else max(-run, 1) ** -WRONG_RUN
    return chance * factor / (1 - chance + chance * factor)
