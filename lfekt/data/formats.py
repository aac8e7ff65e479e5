"""The layouts that we read. Each is an allow-list of columns: logs also hold columns made from the future."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lfekt.errors import LfektError
from lfekt.settings import DataSettings

REQUIRED = ("student", "exercise", "correct")
STEPS, TRANSACTIONS = "datashop-steps", "datashop-transactions"
TIMES = ("start", "end", "timestamp")  # a `timestamp` may be either of the others


@dataclass(frozen=True)
class Format:
    name: str
    # For each role, the names that its column goes by, best first.
    columns: Mapping[str, str] = field(default_factory=dict)
    signature: tuple[str, ...] = ()  # a header that has one name from each of these is of this format
    separator: str = "|"  # between the concepts of one answer
    nulls: tuple[str, ...] = ()
    numbered: bool = False  # ids are numbers: `1.0` is 1, and `2_37` is two concepts
    order_names_answer: bool = False  # rows with one order are one answer, whatever else they say
    time_first: bool = False  # the order column only breaks ties in time
    multiline: bool = False  # fields run over lines, and a backslash escapes a quote


_USUAL = {
    "student": "student student_id user_id user learner_id learner anon_student_id uid username "
    "pupil_id pupil student_name",
    "exercise": "exercise exercise_id item_id item problem_id problem question_id question problem_name qid "
    "task_id task content_id",
    "correct": "correct is_correct correctness answered_correctly outcome result success score label",
    "concepts": "concepts concept concept_id concept_ids skill_id skill_ids skill skills kc kcs kc_id "
    "knowledge_component skill_name concept_name tags tag topic_id topic topics",
    "concept_name": "concept_name skill_name",
    "order": "order order_id sequence_number seq",
    "row": "interaction_id log_id event_id",
    "start": "start start_time started_at started start_timestamp start_date shown_at presented_at",
    "end": "end end_time ended_at end_timestamp finished_at submitted_at submit_time answered_at "
    "completed_at",
    "timestamp": "timestamp datetime time_stamp created_at event_time ts date time",
    "clock": "time",
    "answer_time": "answer_time response_time duration time_taken time_spent elapsed_time answer_time_s "
    "answer_time_sec response_time_s response_time_sec duration_s duration_sec duration_seconds seconds",
    "answer_ms": "answer_time_ms response_time_ms duration_ms time_taken_ms time_spent_ms elapsed_ms "
    "elapsed_time_ms ms_first_response",
    "hints": "hints hint_count hints_used num_hints n_hints",
}
_DATASHOP = {
    "student": "anon_student_id",
    "exercise": "problem_name",
    "step": "step_name",
    "view": "problem_view",
    "concepts": "",  # see _concept_model
    "order": "row",
}

_TABLES = (
    Format(
        TRANSACTIONS,
        _DATASHOP
        | {"correct": "outcome", "id": "transaction_id", "attempt": "attempt_at_step"}
        | {"end": "time", "zone": "time_zone", "answer_time": "duration_sec"},
        signature=("anon_student_id", "step_name", "outcome"),
        separator="~~",
        nulls=(".",),
        time_first=True,
    ),
    Format(
        STEPS,
        _DATASHOP
        | {"correct": "first_attempt correct_first_attempt", "unit": "problem_hierarchy", "hints": "hints"}
        | {"start": "step_start_time", "answered": "first_transaction_time", "left": "step_end_time"}
        | {"answer_time": "step_duration_sec", "step_key": "step_name"},
        signature=("anon_student_id", "step_name first_attempt correct_first_attempt"),
        separator="~~",
        nulls=(".",),
        time_first=True,
    ),
    Format(
        "assist2017",
        {
            "student": "student_id itest_id",
            "exercise": "problem_id",
            "correct": "correct",
            "concepts": "skill",
        }
        | {"order": "action_num action_id", "start": "start_time", "answer_time": "time_taken"}
        | {"hints": "hint_count hint"},  # so far in this problem; `hintTotal` is the future
        signature=("student_id itest_id", "problem_id", "action_num action_id itest_id ave_know hint_total"),
        nulls=("noskill", "NOSKILL"),
        numbered=True,
        order_names_answer=True,
        time_first=True,
    ),
    Format(
        "assist2012",
        {"student": "user_id", "exercise": "problem_id", "correct": "correct", "order": "problem_log_id"}
        | {"concepts": "skill_id skill", "concept_name": "skill", "start": "start_time"}
        | {"answer_ms": "ms_first_response", "hints": "hint_count"},
        signature=("problem_log_id", "user_id"),
        numbered=True,
        order_names_answer=True,
        time_first=True,
        multiline=True,
    ),
    Format(
        "assist2009",
        _USUAL | {"order": "order_id"},
        signature=("order_id", "user_id", "problem_id"),
        numbered=True,
        order_names_answer=True,
    ),
    Format("own", _USUAL),
)
LINE_FORMATS = {3: "3-line", 4: "4-line", 6: "6-line"}
FORMATS = {layout.name: layout for layout in _TABLES} | {
    name: Format(name, _USUAL, numbered=True) for name in LINE_FORMATS.values()
}
ALIASES = {"statics2011": STEPS, "kddcup2010": STEPS, "csv": "own"}
ALIASES |= {"dkt": "3-line", "akt": "4-line", "pykt": "6-line"}
ROLES = tuple(dict.fromkeys(role for layout in _TABLES for role in layout.columns))


@dataclass(frozen=True)
class Reading:
    """How one file is read: its format, and where in its header each role is."""

    format: Format
    header: Sequence[str]
    places: Mapping[str, tuple[int, ...]]  # only DataShop's concepts take several columns

    @property
    def wanted(self) -> list[int]:
        return sorted({place for places in self.places.values() for place in places})

    def column(self, role: str) -> str:
        return self.header[self.places[role][0]].strip()


def plain(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def named(name: str) -> Format:
    if (found := FORMATS.get(ALIASES.get(name, name))) is None:
        raise LfektError(f"unknown data.format {name!r}; the formats are {', '.join(FORMATS)}")
    return found


def familiar(cells: Sequence[str], settings: DataSettings) -> int:
    """How many cells name a column that we know: what tells a header from a title above it."""
    return len({plain(cell) for cell in cells} & (_KNOWN | set(map(plain, settings.columns.values()))) - {""})


def recognise(header: Sequence[str], settings: DataSettings) -> Reading:
    names = [plain(name) for name in header]
    if settings.format:
        layout = named(settings.format)
    else:
        layout = next(each for each in _TABLES if all(_find(names, part) for part in each.signature))
    if settings.concept_separator:
        layout = replace(layout, separator=settings.concept_separator)
    chosen = {role: _mapped(header, role, name) for role, name in settings.columns.items()}
    taken = {place for places in chosen.values() for place in places}
    free = ["" if place in taken else name for place, name in enumerate(names)]
    places = {role: _find(free, known) for role, known in layout.columns.items()}
    places["exercise"] = places["exercise"] or _find(names, layout.columns["exercise"])  # as its own concept
    if layout.name in (STEPS, TRANSACTIONS):
        places["concepts"] = _concept_model(header)
    if "exercise" in chosen:  # then that column is the whole of it
        places["step"] = ()
    for rivals in (("answer_time", "answer_ms"), ("start", "timestamp"), ("end", "timestamp")):
        if chosen.keys() & rivals:
            places |= dict.fromkeys(rivals, ())
    places = _needed({role: found for role, found in (places | chosen).items() if found}, names)
    if missing := [role for role in REQUIRED if role not in places]:
        raise LfektError(
            f"no column for {', '.join(missing)} among {_listed(header)}; "
            f"name it with --set data.columns.{missing[0]}=COLUMN"
        )
    for role, found in places.items():
        if role == "concepts":
            continue
        if header.count(header[found[0]]) > 1:
            raise LfektError(f"more than one column is named {header[found[0]]!r}; rename all but one")
        places[role] = found[:1]  # ASSISTments 2012 has both problem_log_id and problemlogid
    return Reading(layout, header, places)


def _needed(places: dict[str, tuple[int, ...]], names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Without the roles that a better column makes needless."""
    day = next((places[role] for role in TIMES if role in places), None)
    needless = {
        "timestamp": "start" in places or "end" in places,
        "clock": day is None or not names[day[0]].endswith("date"),
        "answer_ms": "answer_time" in places,
        "row": "order" in places,
        "concept_name": places.get("concept_name") == places.get("concepts"),
    }
    return {role: found for role, found in places.items() if not needless.get(role)}


def _find(names: Sequence[str], known: str) -> tuple[int, ...]:
    best = next((name for name in map(plain, known.split()) if name in names), None)
    return tuple(place for place, name in enumerate(names) if name == best)


def _mapped(header: Sequence[str], role: str, name: str) -> tuple[int, ...]:
    if role not in ROLES:
        nearest = difflib.get_close_matches(role, ROLES, n=1, cutoff=0)[0]
        raise LfektError(f"unknown setting data.columns.{role}; did you mean data.columns.{nearest}?")
    if not name:
        return ()
    found = tuple(place for place, column in enumerate(header) if column == name)
    found = found or tuple(place for place, column in enumerate(header) if plain(column) == plain(name))
    if not found:
        raise LfektError(f"data.columns.{role} is {name!r}, which is not among {_listed(header)}")
    return found


def _concept_model(header: Sequence[str]) -> tuple[int, ...]:
    """The columns of the default concept model, or else the first that DataShop did not make up itself."""
    # pandas and Polars rename a repeated column, after the bracket.
    matches = [re.match(r"\s*kc[\s_]*[(（](.*)[)）]", name, re.IGNORECASE) for name in header]
    models = [plain(match[1]) if match else "" for match in matches]
    rank = {"default": 0, "uniquestep": 2, "singlekc": 3}
    best = min(filter(None, models), key=lambda model: rank.get(model, 1), default=None)
    return tuple(place for place, model in enumerate(models) if model == best)


def _listed(header: Sequence[str]) -> str:
    return "the columns " + ", ".join(repr(name[:40]) for name in header[:100])


_KNOWN = {plain(name) for layout in _TABLES for known in layout.columns.values() for name in known.split()}
