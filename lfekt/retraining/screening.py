"""Whether the answers that a file brings can be believed, beside those that came before it.

Rows are the table's, with `Log.origins`. New students, new exercises and a harder course are no faults.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from lfekt.data.reading import UNSET
from lfekt.errors import LfektError
from lfekt.evaluation import metrics
from lfekt.expectations import leaks
from lfekt.features.splits import some_students
from lfekt.retraining import copies, gate
from lfekt.settings import DataSettings

GROUPS = 20  # more files than this are screened in runs, which are halved where they fail
SCREENED = 50_000  # answers of a file, about, for the rules that compare rows
FEWEST_STUDENTS = 5  # a few may well get everything right, or guess
FEWEST_ANSWERS = 20
AMONG = 10  # a quirk of a few rows is left to the screen of the whole table
NO_ONE = pl.Series(["", "anonymous", "guest", "undefined", "unknown", "none", "null", "nan", "-1"])
YEAR = timedelta(days=365)

Faults = dict[int, str]  # by file


def plain_faults(rows: pl.DataFrame, files: list[int], reading: DataSettings = UNSET) -> Faults:
    """Those that take no model to see. `files` are in order of arrival."""
    stamp = pl.coalesce(pl.selectors.by_name("end", require_all=False), "start")
    rows = rows.with_columns(stamp=stamp, day=stamp.dt.date())

    def fault(group: Sequence[int]) -> str | None:
        own = rows.filter(pl.col("file").is_in(group))
        known = rows.filter(~pl.col("file").is_in(files[files.index(group[0]) :]))
        known = known.filter(~pl.col("reviser").is_in(group).fill_null(False))
        some = own.filter(some_students(own, SCREENED))
        if len(known):
            touched = _touched(rows, group)
            for found in (
                _outcomes(touched, known),
                _ids(some, known),
                _columns(some, known),
                copies.faults(some, known),
                _moments(some, known),
            ):
                if reason := next(found, None):
                    return reason
        return _leak(some, reading)

    return _blamed(files, fault)


def noise(rows: pl.DataFrame, files: list[int], usual_auc: float) -> Faults:
    """The first file, if any, on which the champion's chances `p` tell next to nothing."""
    rows = rows.drop_nulls("p")

    def fault(group: Sequence[int]) -> str | None:
        own = rows.filter(pl.col("file").is_in(group))
        if own["student"].n_unique() < FEWEST_STUDENTS:
            return None
        auc, error = metrics.auc(own["correct"], own["p"]), metrics.auc_error(own["correct"])
        if auc + 2 * error < 0.5 + (usual_auc - 0.5) / 3:
            return (
                f"its outcomes look random: the champion's AUC on them is {auc:.2f}, and usually "
                f"{usual_auc:.2f}. Check that each row has its own outcome, and that these are real students"
            )
        return None

    return _first_blamed(files, fault)


def spoilers(rows: pl.DataFrame, files: list[int], reading: DataSettings) -> Faults:
    """The first file, if any, with which a table that passed the leak screen no longer does."""

    def fault(later: Sequence[int]) -> str | None:
        return _leak(rows.filter(~pl.col("file").is_in(later)), reading, 1)

    if not rows.select((~pl.col("file").is_in(files)).any()).item() or not fault([]) or fault(files):
        return {}
    at = bisect_left(range(len(files)), True, key=lambda at: bool(fault(files[at + 1 :])))
    return {files[at]: f"together with the files before it: {fault(files[at + 1 :])}"}


def _first_blamed(files: list[int], fault: Callable[[Sequence[int]], str | None]) -> Faults:
    """It may have misled the champion about the others."""
    found = _blamed(files, fault)
    first = next(iter(found.values()), None)
    return {file: reason for file, reason in found.items() if reason is first}


def _blamed(files: list[int], fault: Callable[[Sequence[int]], str | None]) -> Faults:
    """Files that are too small to show a fault alone may show it together."""

    def in_parts(group: list[int], parts: int) -> Faults:
        runs = np.array_split(group, min(parts, len(group))) if len(group) > 1 else []
        return {file: reason for run in runs for file, reason in narrowed(run.tolist()).items()}

    def narrowed(group: list[int]) -> Faults:
        reason = fault(group)
        return in_parts(group, 2) or dict.fromkeys(group, reason) if reason else {}

    return in_parts(files, GROUPS) or narrowed(files)


def _touched(rows: pl.DataFrame, group: Sequence[int]) -> pl.DataFrame:
    """The answers that the files add, and as they leave them, the days of any that they regrade."""
    revised = pl.col("reviser").is_in(group).fill_null(False)
    among = "day" if rows["day"].count() else "student"
    days = rows.filter(revised)[among].unique().implode()
    return rows.filter(pl.col("file").is_in(group) | pl.col(among).is_in(days).fill_null(False))


def _outcomes(own: pl.DataFrame, known: pl.DataFrame) -> Iterator[str]:
    usual = float(known["correct"].to_numpy().mean())
    counts = {"answers": pl.len(), "right": pl.col("correct").sum(), "students": pl.col("student").n_unique()}
    days = own.drop_nulls("day").group_by("day").agg(**counts).sort("day")
    for answers, right, students, day in pl.concat([own.select(**counts), days], how="diagonal").rows():
        when = f" on {day}" if day else ""
        for found, expected in (right, answers * usual), (answers - right, answers * (1 - usual)):
            # A single day may be given to something easy, so it takes more to doubt one, or a few students.
            if found + 1 < expected / (60 if students < FEWEST_STUDENTS else 30 if when else 10):
                yield (
                    f"with it, {right:,} of {answers:,} answers{when} are right, where the dataset has "
                    f"{usual:.0%}. Check how they were marked, and that none was left blank"
                )
    record = (
        known.join(own, "student", "semi")
        .group_by("student")
        .agg(usual=(pl.col("correct").sum() + 10 * usual) / (pl.len() + 10))
    )
    students = own.group_by("student").agg(pl.len(), share=pl.col("correct").mean()).join(record, "student")
    for outcome, word, chance in (0, "wrong", 1 - pl.col("usual")), (1, "right", pl.col("usual")):
        telling = students.filter(chance ** pl.col("len") < 1e-3)
        if (found := len(telling.filter(share=outcome))) >= max(FEWEST_STUDENTS, len(telling) / 3):
            yield f"with it, {found:,} students get every answer {word}. Check how they were marked"
    met = gate.with_item_mean(own.join(known, "exercise", "semi"), known)
    if met["student"].n_unique() >= FEWEST_STUDENTS:
        auc = metrics.auc(met["correct"], met["item mean"])
        if auc + 2 * metrics.auc_error(met["correct"]) < 0.44:
            yield "with it, easy exercises are mostly wrong and hard ones right. Check that 1 means right"


def _ids(own: pl.DataFrame, known: pl.DataFrame) -> Iterator[str]:
    ids = {name: known[name].unique() for name in ("student", "exercise")}
    ids["concepts"] = known["concepts"].explode().unique()

    def mostly(name: str, among: pl.Series, spelt: pl.Expr | None = None) -> bool:
        """Whether most answers have there an id that is new, but is `among` others."""
        column = pl.col(name).list.first() if name == "concepts" else pl.col(name)
        odd = ~column.is_in(ids[name].implode()) & (column if spelt is None else spelt).is_in(among.implode())
        return len(own.filter(odd)) > max(FEWEST_ANSWERS, len(own) / 2)

    for name, other in ("student", "exercise"), ("exercise", "concepts"):
        folded = pl.col(name).str.to_lowercase().str.strip_chars_start("0")
        if mostly(name, NO_ONE, folded):
            yield f"most of its answers have a placeholder for their {name}. Check that column"
        if mostly(name, ids[name].to_frame().select(folded).to_series(), folded):
            yield f"its {name}s are known ones, but for letter case or leading zeros. Export them as before"
        if mostly(name, ids[other]) and mostly(other, ids[name]):
            yield f"its columns for the {name} and the {other} seem to be swapped"


def _columns(own: pl.DataFrame, known: pl.DataFrame) -> Iterator[str]:
    tags = known.join(own, "exercise", "semi").select("exercise", "concepts").explode("concepts")
    tags = tags.drop_nulls().unique()
    met = own.join(tags, "exercise", "semi").with_row_index()
    kept = met.explode("concepts").join(tags, ["exercise", "concepts"], "semi")["index"].n_unique()
    familiar = met["concepts"].list.first().is_in(tags["concepts"].implode()).sum() > len(met) / 2
    # A few exercises that move among known concepts are an editor's work.
    if len(met) >= (AMONG if familiar else 1) * FEWEST_ANSWERS and kept < len(met) / 2:
        yield (
            f"{len(met) - kept:,} of its {len(met):,} answers to known exercises have none of the concepts "
            "that those had so far. Export the same column of concepts as before"
        )
    if min(own["answer_time"].count(), known["answer_time"].count()) >= FEWEST_ANSWERS:
        now, usual = (each.select(pl.col("answer_time").median()).item() for each in (own, known))
        if usual and not 1 / 30 < now / usual < 30:
            yield f"its median answer takes {now:,.3g} s, and the dataset's {usual:,.3g} s. Check the unit"
    if known["stamp"].count() and own["stamp"].count():
        first, last = known.select(first=pl.col("stamp").min(), last=pl.col("stamp").max()).row(0)
        odd = own.filter(~pl.col("stamp").is_between(first - 20 * YEAR, max(last, datetime.now(UTC)) + YEAR))
        if len(odd) > len(own) / 2:
            yield f"its answers are dated {odd['day'][0]}, and the dataset's {last:%Y-%m-%d}. Check the times"


def _moments(own: pl.DataFrame, known: pl.DataFrame) -> Iterator[str]:
    if known["stamp"].n_unique() > len(known) / 2 and own["student"].n_unique() >= FEWEST_STUDENTS:
        for stamp, count in own["stamp"].drop_nulls().value_counts(sort=True).head(1).rows():
            if count > max(FEWEST_ANSWERS, len(own) / 2):
                yield f"{count:,} of its answers are stamped {stamp:%F %T}. Each needs its own time"


def _leak(own: pl.DataFrame, reading: DataSettings, among: int = AMONG) -> str | None:
    if len(own) < among * FEWEST_ANSWERS:
        return None
    try:
        leaks.screen(
            own.lazy().drop("part", "line", "file", "reviser", "stamp", "day", strict=False), reading, among
        )
    except LfektError as error:
        return str(error)
    return None
