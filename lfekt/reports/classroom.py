"""One page on a class, for its teacher. It holds all the figures, and draws a few students at a time."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lfekt.data.combining import Log
from lfekt.errors import LfektError
from lfekt.reports import pages
from lfekt.text import natural
from lfekt.tracing import logs
from lfekt.tracing.history import Answer
from lfekt.tracing.predictor import ENOUGH_ANSWERS, Mastery, Predictor
from lfekt.tracing.state import State
from lfekt.tracing.values import EPOCH, MICROSECOND

MAX_STUDENTS = 10_000
LEVELS = (60, 80)  # percent at which "getting there" and "secure" begin
GOOD_CHANCE = 0.7  # of success, on an exercise that is worth setting
CANDIDATES = 50  # exercises of a concept that are tried for a student
REVIEWED = 3  # concepts suggested for the class, and for each student
WEAKEST = 10
FEW = 0.2  # under this share of figures with enough answers, all count
NAMED = 8  # students listed under a concept


class Student(NamedTuple):
    name: str
    answers: int
    concepts: dict[str, Mastery]
    average: int | None  # percent, as are the values of the curves
    review: list[str]  # the weakest concepts that are not yet secure
    exercise: tuple[str, int] | None  # one on the first of those, and its chance
    period: tuple[int, int] | None  # of the curves, in milliseconds since 1970
    curves: list[list[int]]  # the average, then each concept to review


class Concept(NamedTuple):
    id: str
    name: str
    met: int  # students who have answered on it
    average: int  # of those who count
    levels: list[int]  # how many of them need work, are getting there, and are secure
    weakest: list[str]  # those who need work, the weakest first
    enough: bool


def _percent(chance: float) -> int:
    return round(100 * chance)


def _counted(scores: dict[str, Mastery]) -> dict[str, Mastery]:
    """Those with enough answers behind them, or all if there is none."""
    return {key: each for key, each in scores.items() if each.enough} or scores


def _exercises(predictor: Predictor) -> dict[str, list[str]]:
    """The exercises of each concept, those that training saw most first."""
    found, encoder = defaultdict(list), predictor.encoder
    commonest = np.argsort(-encoder.difficulty.by_exercise[0, 1:], kind="stable").tolist()
    for exercise in [*(encoder.exercises[place] for place in commonest), *sorted(predictor.learnt)]:
        for concept in predictor.usual_concepts(exercise):
            found[concept].append(exercise)
    return found


def _student(
    predictor: Predictor, name: str, states: list[State], at: int | None, exercises: dict[str, list[str]]
) -> Student:
    last = states[-1]
    concepts = predictor.mastery(last, predictor.concepts_met(last), at)
    counted = _counted(concepts)
    weakest = sorted(counted, key=lambda concept: counted[concept].mastery)[:REVIEWED]
    review = [concept for concept in weakest if _percent(counted[concept].mastery) < LEVELS[1]]

    exercise = None
    if candidates := exercises[review[0]][:CANDIDATES] if review else []:
        chances = predictor.predict(
            last, ((each, None) for each in candidates), predictor.when_next(last, at)
        )
        best = int(np.abs(chances - GOOD_CHANCE).argmin())
        exercise = candidates[best], _percent(chances[best])

    # With a date, the curves take one more step, from the last answer to that date.
    earlier = states[:-1] if at is None else states
    points = [*(predictor.mastery(state, list(counted), None) for state in earlier), counted]
    curves = [
        [_percent(fmean(point[concept].mastery for concept in group)) for point in points]
        for group in (list(counted), *([concept] for concept in review))
        if group
    ]
    first, end = states[0].history.latest, at or last.history.latest
    period = (first // 1000, end // 1000) if first and end else None
    return Student(
        name, last.answers, concepts, curves[0][-1] if curves else None, review, exercise, period, curves
    )


def _students(predictor: Predictor, table: pl.DataFrame, at: int | None) -> Iterator[Student]:
    points, exercises = 16 if table["student"].n_unique() <= 250 else 6, _exercises(predictor)

    def stops(own: list[Answer]) -> list[int]:
        return sorted({round(1 + (len(own) - 1) * step / (points - 1)) for step in range(points)})

    for name, states in logs.journeys(predictor, table, stops):
        yield _student(predictor, name, states, at, exercises)


def _names(roster: pl.DataFrame) -> dict[str, str]:
    """Namesakes keep their ids too."""
    shown = (
        pl.when(pl.col("name").is_unique()).then("name").otherwise(pl.format("{} ({})", "name", "student"))
    )
    return dict(roster.drop_nulls("name").select("student", shown).rows())


def _concepts(students: list[Student], names: dict[str, str]) -> list[Concept]:
    """Those that most students have met come first."""
    scores: dict[str, dict[str, Mastery]] = defaultdict(dict)
    for student in students:
        for concept, each in student.concepts.items():
            scores[concept][student.name] = each
    found, enough = [], [each.enough for by_student in scores.values() for each in by_student.values()]
    thin = sum(enough) < FEW * len(enough)  # as in a quiz: the few who took it thrice are not the class
    for concept, by_student in scores.items():
        ranked = sorted(
            (by_student if thin else _counted(by_student)).items(), key=lambda pair: pair[1].mastery
        )
        percents, first = [_percent(each.mastery) for _, each in ranked], ranked[0][1]
        levels = np.bincount(np.searchsorted(LEVELS, percents, "right"), minlength=3).tolist()
        weakest = [name for name, _ in ranked[: min(levels[0], NAMED)]]
        name = names.get(concept, first.name)
        name = f"Concept {name}" if name.isdigit() else name
        sure = first.enough and not thin
        found.append(Concept(concept, name, len(by_student), round(fmean(percents)), levels, weakest, sure))
    return sorted(found, key=lambda concept: (-concept.met, natural(concept.name.casefold())))


def _figures(students: list[Student], concepts: list[Concept]) -> dict[str, Any]:
    """What the page's script draws. Concepts go by their place in the list."""
    place = {concept.id: at for at, concept in enumerate(concepts)}

    def figures(student: Student) -> dict[str, Any]:
        cells = {place[key]: (_percent(each.mastery), each.answers) for key, each in student.concepts.items()}
        return student._asdict() | {"concepts": cells, "review": [place[key] for key in student.review]}

    return {
        "levels": LEVELS,
        "enough": ENOUGH_ANSWERS,
        "concepts": [
            {"name": each.name, "average": each.average, "enough": each.enough} for each in concepts
        ],
        "students": [
            figures(each) for each in sorted(students, key=lambda each: natural(each.name.casefold()))
        ],
    }


def _day(time: datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def write(predictor: Predictor, table: pl.DataFrame, log: Log, at: int | None, title: str, out: Path) -> Path:
    if (count := table["student"].n_unique()) > MAX_STUDENTS:
        raise LfektError(
            f"The log has {count:,} students, and a report takes {MAX_STUDENTS:,}: "
            "give it one class's log, or use `lfekt mastery`."
        )
    at = at if predictor.timed and logs.stamps(table).count() else None
    names = _names(log.students)
    students = [
        each._replace(name=names.get(each.name, each.name)) for each in _students(predictor, table, at)
    ]
    concepts = _concepts(students, log.concept_names)
    if not concepts:
        raise LfektError(
            "No answer in the log has a concept, so there is no mastery to report. "
            "If the log has no such column, --model starter takes each exercise as one."
        )
    # A concept that few students have practised says little about the class.
    widest = max((each.enough, sum(each.levels)) for each in concepts)
    shared = [each for each in concepts if each.enough == widest[0] and sum(each.levels) >= widest[1] / 10]
    review = sorted(
        (each for each in shared if each.levels[0]), key=lambda each: (-each.levels[0], each.average)
    )
    days = logs.stamps(table).drop_nulls().sort()
    script = pages.render("report.js")
    return pages.write(
        "report.html",
        out,
        title=title,
        students=len(students),
        answers=len(table),
        concepts=len(concepts),
        period=list(dict.fromkeys(_day(days[end]) for end in (0, -1))) if len(days) else [],
        at=_day(EPOCH + at * MICROSECOND) if at is not None else None,
        unknown=len({each.id for each in concepts} - {*predictor.all_concepts(predictor.start())}),
        thin=not widest[0],
        review=review[:REVIEWED],
        weakest=sorted(shared, key=lambda each: each.average)[:WEAKEST],
        model=f"{predictor.bundle.name} {predictor.version}",
        figures=_figures(students, concepts),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
