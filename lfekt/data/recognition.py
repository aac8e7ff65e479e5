"""A table's header to its format, and to the column of each role."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lfekt.data import doubts, formats, times
from lfekt.data.formats import CLOCKS, FILE_NAME, STEPS, TRANSACTIONS, Format, plain
from lfekt.data.raw import Raw
from lfekt.data.reading import clock_of, pass_mark_of, under
from lfekt.errors import LfektError
from lfekt.settings import DataSettings

Places = dict[str, tuple[int, ...]]  # for each role. Most have one column

# A choice that was made for one column says nothing of another.
_MADE_FOR = {"concept_separator": ("concepts",), "time_format": CLOCKS}
_RIVAL_ROLES = (("answer_time", "answer_ms"), ("start", "timestamp"), ("end", "timestamp"))


class NotALog(LfektError):
    """A table lacks a column that every log has."""


@dataclass(frozen=True)
class Layout:
    format: Format
    header: Sequence[str]  # with FILE_NAME after the table's own
    places: Places
    reading: DataSettings
    guessed: frozenset[str]  # the roles that only their column's name speaks for

    def column(self, role: str) -> str:
        return self.header[self.places[role][0]].strip()


def format_of(raw: Raw, given: DataSettings, saved: DataSettings) -> Format:
    if name := raw.format or given.format:
        return formats.named(name)
    names = [plain(name) for name in raw.header]
    signed = next(
        (each for each in formats.TABLES if all(find(names, part) for part in each.signature)), None
    )
    kept = formats.named(saved.format or "own")
    missing = {role for role, name in saved.columns.items() if name and plain(name) not in names}
    long = not (kept.questions or kept.sequences or kept.name in formats.LINE_FORMATS)
    if saved.format and long and not missing & {"student", "exercise"} and not (missing and signed):
        return kept
    if signed:
        return signed
    pattern = given.questions or saved.questions or formats.QUESTIONS.questions or ""
    has_long_columns = all(
        role in given.columns or find(names, formats.USUAL[role]) for role in ("exercise", "correct")
    )
    wide = not has_long_columns and sum(map(bool, question_columns(raw.header, pattern))) > 1
    return formats.QUESTIONS if wide or given.questions else formats.OWN


def question_columns(header: Sequence[str], pattern: str) -> list[re.Match[str] | None]:
    try:
        return [re.fullmatch(pattern, name.strip()) for name in header]
    except re.error as error:
        raise LfektError(f"data.questions is not a regular expression: {error}") from None


def recognise(raw: Raw, layout: Format, given: DataSettings, saved: DataSettings, marked: bool) -> Layout:
    """The user's columns must be there. The `saved` ones are taken where they are. Usual names fill the rest.

    Unless the table must be `marked`, it may lack outcomes.
    """
    header = [*raw.header, FILE_NAME]
    settled = {role: _mapped(header, role, name) for role, name in given.columns.items()}
    if layout.general or layout.name == saved.format:
        for role, name in saved.columns.items():
            found, rivals = (
                _named(header, name),
                {each for pair in _RIVAL_ROLES if role in pair for each in pair},
            )
            overruled = found and (
                any(map(given.columns.get, rivals)) or found in map(settled.get, given.columns)
            )
            if role not in settled and (found or not name) and not overruled:
                settled[role] = found
    places = _by_name(raw, layout, header, settled)
    if (
        layout.name in (STEPS, TRANSACTIONS)
        and "concepts" not in given.columns
        and settled.get("concepts") != ()
    ):
        places["concepts"] = _concept_model(raw, saved.columns.get("concepts"))
    if layout.coalesced:
        places |= {
            role: every for role in places.keys() - given.columns if (every := _every(header, layout, role))
        }
    if (
        "step" not in settled and settled.get("exercise") and saved.columns.get("step", "") == ""
    ) or "exercise" in given.columns:
        places.pop("step", None)  # the column that the user named is the whole of it
    if (
        clock_of(saved) == "end"
        and "start" in places
        and "start" not in given.columns
        and "answered" not in places
    ):
        start = places.pop("start")  # the dataset's clock is read one way, whatever a table calls it
        places = {"timestamp": start} | places
    places = {role: found for role, found in places.items() if found}
    stamps = (str(places[role][0]) for role in ("start", "end") if role in places and "timestamp" in places)
    if any(times.are_times_of_day(raw.sample()[place]) for place in stamps):
        places.setdefault("day", places["timestamp"])
    places = _needed(places, header)
    shown = [name for name in raw.header if not (layout.questions and name in formats.OF_QUESTIONS.values())]
    _check_required(shown, places, marked, keyed=bool(given.exercises or saved.exercises))
    for role, found in places.items():
        if role != "concepts" and not layout.coalesced:
            if header.count(header[found[0]]) > 1 and plain(header[found[0]]) != plain(FILE_NAME):
                raise LfektError(f"more than one column is named {header[found[0]]!r}; rename all but one")
            places[role] = found[:1]  # ASSISTments 2012 has both problem_log_id and problemlogid
    if layout.general and not settled.keys() & CLOCKS:
        doubts.about_the_clock(raw, places)
    if layout.general and "quiz" not in settled and not saved.format:
        doubts.about_the_quiz(raw, places)

    columns = {role: "" for role, found in settled.items() if not found}
    columns |= {role: header[found[0]].strip() for role, found in places.items()}
    same = {role for role, name in saved.columns.items() if plain(name) == plain(columns.get(role, ""))}
    stale: dict[str, Any] = {choice: None for choice, roles in _MADE_FOR.items() if not same & set(roles)}
    stale["pass_mark"] = pass_mark_of(columns.get("correct", ""), saved)
    reading = replace(under(given, replace(saved, **stale)), format=layout.name, columns=columns)
    return Layout(layout, header, places, reading, frozenset(places.keys() - settled))


def _by_name(raw: Raw, layout: Format, header: Sequence[str], settled: Places) -> Places:
    taken = {place for places in settled.values() for place in places}
    names = [plain(name) for name in header]
    free = ["" if place in taken else name for place, name in enumerate(names)]
    places = {}
    for role, known in layout.columns.items():
        # One column may be the exercise, its concept and the format's own problem.
        own = names if role in ("exercise", "problem", "step_key") and not find(free, known) else free
        if role in settled or any(role in pair and any(map(settled.get, pair)) for pair in _RIVAL_ROLES):
            continue
        tier = next((tier for tier in known.split(";") if find(own, tier)), "")
        fitting = list(dict.fromkeys(found for name in tier.split() if (found := find(own, name))))
        places[role] = doubts.between_columns(raw, role, fitting) if layout.general else find(own, tier)
    return {role: found for role, found in (places | settled).items() if found}


def _every(header: Sequence[str], layout: Format, role: str) -> tuple[int, ...]:
    return tuple(place for name in layout.columns.get(role, "").split() for place in _named(header, name))


def _needed(places: Places, header: Sequence[str]) -> Places:
    """Without the roles that a better column makes needless."""
    day = next((places[role] for role in CLOCKS if role in places), None)
    needless = {
        "timestamp": "start" in places or "end" in places,
        "clock": day is None or not plain(header[day[0]]).endswith("date"),
        "answer_ms": "answer_time" in places,
        "response": "correct" in places,
        "concept_name": places.get("concept_name") == places.get("concepts"),
    }
    places = {role: found for role, found in places.items() if not needless.get(role)}
    unread = set(range(len(header) - 1)).difference(*places.values())
    if (
        "exercise" not in places
        and "concepts" in places
        and not any(header[place].strip() for place in unread)
    ):
        places["exercise"] = places["concepts"]  # as in pyBKT's logs: no other column could be it
    return places


def _check_required(header: Sequence[str], places: Places, marked: bool, keyed: bool) -> None:
    required = ["student", "exercise", *["correct"] * (marked and not (keyed and "response" in places))]
    if not (missing := [role for role in required if role not in places]):
        return
    if not places and any(re.fullmatch(r"[-\d.]+", name.strip()) for name in header):
        raise NotALog(
            f"seems to have no header: its first row is {_listed(header)}. Add one that names the columns"
        )
    advice = f"name it with --set data.columns.{missing[0]}=COLUMN"
    if missing == ["correct"] and "response" in places:
        advice += ", or name a table with each exercise's key with --set data.exercises=FILE"
    elif "student" in places and "exercise" in missing and "correct" in missing:
        advice += "; or, if each question has a column, match their names with --set data.questions=PATTERN"
    raise NotALog(f"no column for {', '.join(missing)} among the columns {_listed(header)}; {advice}")


def find(names: Sequence[str], known: str) -> tuple[int, ...]:
    """Where the first of some `known` names is among plain `names`."""
    best = next((name for name in map(plain, known.split()) if name in names), None)
    return tuple(place for place, name in enumerate(names) if name == best)


def _named(header: Sequence[str], name: str) -> tuple[int, ...]:
    exact = tuple(place for place, column in enumerate(header) if name and column == name)
    return exact or tuple(
        place for place, column in enumerate(header) if name and plain(column) == plain(name)
    )


def _mapped(header: Sequence[str], role: str, name: str) -> tuple[int, ...]:
    if role not in formats.ROLES:
        nearest = difflib.get_close_matches(role, formats.ROLES, n=1, cutoff=0)[0]
        raise LfektError(f"unknown setting data.columns.{role}; did you mean data.columns.{nearest}?")
    if name and not _named(header, name):
        raise NotALog(
            f"data.columns.{role} is {name!r}, which is not among the columns {_listed(header[:-1])}"
        )
    return _named(header, name)


def _concept_model(raw: Raw, saved: str | None) -> tuple[int, ...]:
    """The columns of DataShop's default model, or else the first with tags that it did not make up."""

    def model_of(name: str) -> str:
        # pandas and Polars rename a repeated column, after the bracket.
        match = re.match(r"\s*kc[\s_]*[(（](.*)[)）]", name, re.IGNORECASE)
        return plain(match[1]) if match else ""

    def rank(model: str) -> tuple[bool, bool, int]:
        tags = raw.sample()[str(models.index(model))].str.strip_chars(" .")
        return model != model_of(saved or ""), not (tags != "").any(), ranks.get(model, 1)

    models, ranks = list(map(model_of, raw.header)), {"default": 0, "uniquestep": 2, "singlekc": 3}
    best = min(filter(None, models), key=rank, default=None)
    return tuple(place for place, model in enumerate(models) if model == best)


def _listed(header: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in header[:100])


def side_columns(header: Sequence[str], known: Mapping[str, str]) -> dict[str, int]:
    """The place of each role of a side table."""
    names = list(map(plain, header))
    return {role: found[0] for role, each in known.items() if (found := find(names, each))}
