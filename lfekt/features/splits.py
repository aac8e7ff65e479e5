"""Which students train, validate and test, in each fold."""

import hashlib
import zlib
from pathlib import Path

import polars as pl

from lfekt.data import sidetables
from lfekt.errors import LfektError
from lfekt.features.answers import Array
from lfekt.settings import DataSettings

TEST_SHARE = 0.3
PARTS = ("train", "valid", "test")
_SPELLINGS = {"training": "train", "validation": "valid", "val": "valid", "dev": "valid", "testing": "test"}


class TooFewStudents(LfektError):
    """No sound set of test students can be held out."""


def _draw(student: str) -> float:
    """A number in [0, 1) that follows from the id alone, so that new logs move no one."""
    return int.from_bytes(hashlib.blake2b(student.encode(), digest_size=6).digest()) / 2**48


def by_protocol(students: pl.Series, folds: int) -> pl.DataFrame:
    """30% test; the others validate in one fold each and train in the rest. One fold is the first of five."""
    groups = folds if folds > 1 else 5
    table = pl.DataFrame({"student": students, "draw": [_draw(student) for student in students]})
    test, draw = pl.col("draw") < TEST_SHARE, pl.col("draw")
    table = table.with_columns(group=pl.when(~test).then((draw - TEST_SHARE) / (1 - TEST_SHARE) * groups))
    table = table.with_columns(pl.col("group").floor())
    others = table["group"].count()
    if others == len(table) or others < max(folds, 2):
        cure = "Use fewer folds, or name" if others < len(table) else "Name"
        raise TooFewStudents(
            f"Too few students: {len(table)} give {len(table) - others} for testing and {others} for {folds} "
            f"folds. {cure} each student's part with --split. `lfekt backtest` needs no test students, and "
            "`lfekt report` no training."
        )
    filled = table["group"].drop_nulls()
    if filled.n_unique() < 2 or filled.filter(filled < folds).n_unique() < folds:
        # By chance a small class left a fold empty: deal its students round. No test student moves.
        table = table.with_columns(group=(pl.when(~test).then(draw).rank("ordinal") - 1) % groups)
    valid = pl.col("group") == pl.col("fold")
    part = pl.when(test).then(pl.lit("test")).when(valid).then(pl.lit("valid")).otherwise(pl.lit("train"))
    return table.join(pl.DataFrame({"fold": range(folds)}), how="cross").select("student", "fold", part=part)


def _read(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise LfektError(f"{path}: no such split file")
    rows = (
        sidetables.read("split", path, DataSettings())
        .select("student", pl.col("part").str.to_lowercase())
        .rows()
    )
    parts: dict[str, str] = {}
    for student, spelled in rows:
        part = _SPELLINGS.get(spelled, spelled)
        if part not in (*PARTS, "unused"):
            raise LfektError(
                f"{path}: student {student!r} has the part {spelled!r}, not train, valid or test"
            )
        if parts.setdefault(student, part) != part:
            raise LfektError(f"{path}: student {student!r} is in both {parts[student]} and {part}")
    return parts


def from_file(students: pl.Series, path: Path) -> pl.DataFrame:
    parts = _read(path)
    if missing := [student for student in students if student not in parts]:
        raise LfektError(
            f"{path}: {len(missing)} students of the log have no part, such as {missing[0]!r}. "
            "List them, with the part 'unused' to leave them out."
        )
    table = pl.DataFrame({"student": students, "fold": 0, "part": [parts[student] for student in students]})
    return table.filter(pl.col("part") != "unused")


def split_students(interactions: pl.LazyFrame, folds: int, given: str | Path | None = None) -> pl.DataFrame:
    """A row of `student, fold, part` for each student in each fold."""
    totals = interactions.group_by("student").agg(
        right=pl.col("correct").cast(pl.Int64).sum(), answers=pl.len()
    )
    students = totals.sort("student").collect()
    if students["right"].sum() in (0, students["answers"].sum()):
        outcome = "right" if students["right"].sum() else "wrong"
        raise LfektError(
            f"A single class: every answer in the log is {outcome}, so there is nothing to predict."
        )
    split = from_file(students["student"], Path(given)) if given else by_protocol(students["student"], folds)
    split = split.cast({"fold": pl.Int64}).sort("fold", "student")
    for (fold,), members in split.join(students, on="student").group_by("fold"):
        for part in PARTS:
            side = members.filter(part=part)
            if side.is_empty():
                raise TooFewStudents(f"Too few students: the split leaves no {part} student.")
            if part != "valid" and side["right"].sum() in (0, side["answers"].sum()):
                raise TooFewStudents(
                    f"A single class: all answers of the {part} students of fold {fold} are alike."
                )
    return split


def some_students(rows: pl.DataFrame, answers: int, among: Array | None = None) -> Array:
    """The rows of as many students as have so many answers, chosen by id from those with a row `among`."""
    wanted = rows.select("student", wanted=True if among is None else pl.Series(among))
    students = wanted.group_by("student").agg(pl.len(), pl.col("wanted").any()).filter("wanted")
    draws = pl.Series([zlib.crc32(student.encode()) for student in students["student"]], dtype=pl.Int64)
    students = students.with_columns(draw=draws).sort("draw", "student")
    chosen = students.filter(pl.col("len").cum_sum() - pl.col("len") < answers)["student"]
    return rows["student"].is_in(chosen.implode()).to_numpy()


def answers_in(interactions: pl.LazyFrame, split: pl.DataFrame, fold: int, *parts: str) -> pl.DataFrame:
    """The answers of some parts of one fold, in the table's order."""
    students = split.filter(pl.col("part").is_in(parts), fold=fold)["student"]
    return interactions.filter(pl.col("student").is_in(students.implode())).collect()
