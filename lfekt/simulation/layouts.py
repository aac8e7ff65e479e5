"""An interaction table in each raw layout that we read, with that layout's quirks."""

import gzip
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

from lfekt.data.formats import ALIASES
from lfekt.errors import LfektError
from lfekt.files import atomic_write

_ONE_CONCEPT = pl.col("concepts").list.first()
_MILLISECONDS = (pl.col("answer_time") * 1000).round().cast(pl.Int64)
_END = pl.col("start") + pl.duration(milliseconds=_MILLISECONDS)
_NUMBER = pl.int_range(pl.len()) + 1
_TIMESTAMP = "%Y-%m-%d %H:%M:%S"

_ASSIST2012 = """problem_log_id skill problem_id user_id assignment_id assistment_id start_time end_time
    problem_type original correct bottom_hint hint_count actions attempt_count ms_first_response tutor_mode
    sequence_id student_class_id position type base_sequence_id skill_id teacher_id school_id overlap_time
    template_id answer_id answer_text first_action problemlogid Average_confidence(FRUSTRATED)
    Average_confidence(CONFUSED) Average_confidence(CONCENTRATING) Average_confidence(BORED)"""
_ACTIONS = (
    '--- \n- - start\n  - {}\n  - "959522"\n- - answer\n  - {}\n  - {}\n  - "a guess, in \\"quotes\\""\n'
    "  - \n- - end\n  - {}\n  - \n"
)


def write(table: pl.DataFrame, format: str, path: Path) -> None:
    """Write `table` as a raw log. A name that ends in .gz, .parquet or .jsonl gives that kind of file."""
    name = format if format in NAMES else ALIASES.get(format, "")
    if name not in NAMES:
        raise LfektError(f"unknown format {format!r}; the formats are {', '.join(NAMES)}")
    if path.suffix in (".xlsx", ".zip") or (name in _LINES and path.suffix in (".parquet", ".jsonl")):
        raise LfektError(f"cannot write {name} as {path.suffix}; name a .csv or .txt file")
    table = table.select(
        "student", "order", "exercise", "concepts", "correct", "start", "answer_time", "hints"
    )
    with atomic_write(path) as draft:
        if path.suffix == ".parquet":
            _TABLES[name](table.lazy()).sink_parquet(draft)
        elif path.suffix == ".jsonl":
            _TABLES[name](table.lazy()).sink_ndjson(draft)
        else:
            with (
                gzip.open(draft, "wb", compresslevel=3) if path.suffix == ".gz" else draft.open("wb") as file
            ):
                for text in _text(table, name):
                    file.write(text.encode("latin-1" if name.startswith("assist2009") else "utf-8"))


def _text(table: pl.DataFrame, name: str) -> Iterator[str]:
    if name in _LINES:
        yield from _lines(table, name)
        return
    separator = "\t" if name.startswith(("datashop", "kddcup")) else ","
    for at, rows in enumerate(_TABLES[name](table.lazy()).collect().iter_slices(100_000)):
        if name == "assist2012":
            escaped = pl.all().cast(pl.String).fill_null("").str.replace_many(["\\", '"'], ["\\\\", '\\"'])
            quoted = rows.select(('"' + escaped + '"').name.keep()).rename(lambda column: f'"{column}"')
            yield quoted.write_csv(include_header=at == 0, quote_style="never")
            continue
        if at == 0:  # DataShop repeats a column's name, which a frame cannot
            yield separator.join(column.partition("#")[0] for column in rows.columns) + "\n"
        yield rows.write_csv(include_header=False, separator=separator)


def _joined(separator: str) -> pl.Expr:
    return pl.col("concepts").list.join(separator).replace("", None)


def _own(table: pl.LazyFrame) -> pl.LazyFrame:
    return table.with_columns(_joined("|"), pl.col("start").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))


def _assist2009(table: pl.LazyFrame, collapsed: bool = False, duplicates: bool = False) -> pl.LazyFrame:
    rows = table.with_columns(order_id=_NUMBER)
    if collapsed:
        rows = rows.with_columns(_joined("_"))
    else:
        rows = rows.with_columns(_joined("_").str.split("_")).explode("concepts")
    if duplicates:
        rows = pl.concat([rows, rows.filter(pl.col("order_id") % 4 == 0)])
    return rows.sort("concepts", "order_id", nulls_last=True).select(
        *([_NUMBER.alias("")] if collapsed else []),
        "order_id",
        user_id="student",
        problem_id="exercise",
        original=1,
        correct="correct",
        attempt_count=2 - pl.col("correct"),
        ms_first_response=_MILLISECONDS,
        skill_id="concepts",
        skill_name="Skill " + pl.col("concepts").str.extract("^([^_]+)"),
        hint_count="hints",
        hint_total=3,
        answer_text=pl.when(pl.len() == _NUMBER).then(pl.lit("½")).otherwise(pl.lit("1")),  # not UTF-8, late
        opportunity=_NUMBER.over("student", "concepts"),
    )


def _assist2012(table: pl.LazyFrame) -> pl.LazyFrame:
    began = pl.col("start").dt.epoch("ms").fill_null(0)
    known = {
        "problem_log_id": pl.col("number") + 137_000_000,
        "skill": "Skill " + _ONE_CONCEPT,
        "skill_id": _ONE_CONCEPT,
        "problem_id": pl.col("exercise"),
        "user_id": pl.col("student"),
        "start_time": pl.col("start").dt.to_string(_TIMESTAMP),
        "end_time": _END.dt.to_string(_TIMESTAMP + "%.3f"),
        "correct": pl.col("correct"),
        "hint_count": pl.col("hints"),
        "ms_first_response": _MILLISECONDS,
        "actions": pl.format(_ACTIONS, began, _MILLISECONDS.fill_null(0), pl.col("correct") == 1, began),
        "problem_type": pl.lit("algebra"),
        "tutor_mode": pl.lit("tutor"),
        "type": pl.lit("MasterySection"),
        "answer_text": pl.lit('3 1/2"'),
    }
    rows = table.with_columns(number=_NUMBER).sort("start", "number")  # not grouped by student
    filler = pl.col("number") % 90_000 + 10_000
    return rows.select(
        known.get(name, filler / 100_000 if name.startswith("Average") else filler).alias(name)
        for name in _ASSIST2012.split()
    )


def _assist2017(table: pl.LazyFrame, student: str = "studentId", action: str = "action_num") -> pl.LazyFrame:
    return table.select(
        pl.col("student").alias(student),
        pl.col("correct").mean().over("student").alias("AveCorrect"),
        _NUMBER.alias(action),
        skill=_ONE_CONCEPT.fill_null("noskill"),
        problemId="exercise",
        startTime=pl.col("start").dt.epoch("s"),
        endTime=_END.dt.epoch("s"),
        timeTaken=pl.col("answer_time") * (1 - 6e-9),
        correct="correct",
        original=1,
        hint=pl.col("hints").clip(0, 1),
        hintCount="hints",
        hintTotal=pl.col("hints").max().over("student", "exercise"),
    )


def _datashop(table: pl.LazyFrame) -> pl.LazyFrame:
    return table.with_columns(
        pl.col("student").alias("Anon Student Id"),
        pl.lit("Unit 1").alias("Problem Hierarchy"),
        pl.col("exercise").alias("Problem Name"),
        _NUMBER.over("student", "exercise").alias("Problem View"),
        pl.lit("answer").alias("Step Name"),
    )


def _steps(table: pl.LazyFrame, time_format: str = _TIMESTAMP, model: str = "KC (Default)") -> pl.LazyFrame:
    wrong = pl.when(pl.col("hints") > 0).then(pl.lit("hint")).otherwise(pl.lit("incorrect"))
    return _datashop(table).select(
        _NUMBER.alias("Row"),
        pl.col("^[A-Z].*$"),
        pl.col("start").dt.to_string(time_format).alias("Step Start Time"),
        _END.dt.to_string(time_format).alias("First Transaction Time"),
        _END.dt.to_string(time_format).alias("Step End Time"),
        pl.col("answer_time")
        .cast(pl.String)
        .str.strip_suffix(".0")
        .fill_null(".")
        .alias("Step Duration (sec)"),
        pl.when(correct=1).then(pl.lit("correct")).otherwise(wrong).alias("First Attempt"),
        pl.col("hints").alias("Hints"),
        _joined("~~").alias(model),
    )


def _kdd_cup(table: pl.LazyFrame) -> pl.LazyFrame:
    steps = _steps(table, _TIMESTAMP + ".0", "KC(Default)")
    right = (pl.col("First Attempt") == "correct").cast(pl.Int8)
    return steps.with_columns(right).rename({"First Attempt": "Correct First Attempt"})


def _transactions(table: pl.LazyFrame) -> pl.LazyFrame:
    """The first attempt, then a row for each hint."""
    most = table.select(pl.col("concepts").list.len().max()).collect().item()
    attempts = pl.int_ranges(1, pl.col("hints").fill_null(0) + 2)
    rows = _datashop(table).with_columns(attempt=attempts).explode("attempt")
    first = pl.col("attempt") == 1
    outcome = pl.col("correct").replace_strict({0: "INCORRECT", 1: "CORRECT"})
    return rows.select(
        _NUMBER.alias("Row"),
        pl.format("t{}", _NUMBER).alias("Transaction Id"),
        pl.col("^[A-Z].*$"),
        _END.dt.to_string(_TIMESTAMP).alias("Time"),
        pl.lit("UTC").alias("Time Zone"),
        (pl.col("answer_time") * first).alias("Duration (sec)"),
        pl.col("attempt").alias("Attempt At Step"),
        pl.when(first).then(outcome).otherwise(pl.lit("HINT")).alias("Outcome"),
        pl.lit(3).alias("Total Num Hints"),
        *(
            pl.col("concepts").list.get(at, null_on_oob=True).alias(f"KC (Default)#{at}")
            for at in range(most)
        ),
    )


def _lines(table: pl.DataFrame, name: str) -> Iterator[str]:
    """These formats have no mark for an untagged answer, so they leave those out."""
    rows = table.filter(pl.col("concepts").list.len() > 0)
    if name == "4-line":
        rows = rows.explode("concepts")
    else:
        rows = rows.with_columns(_joined("_") if name == "6-line" else _ONE_CONCEPT)
    rows = rows.with_columns(pl.col("start").dt.epoch("ms"), _MILLISECONDS)
    cells = pl.col(_LINES[name]).cast(pl.String).fill_null("NA").str.join(",").str.replace("^(NA,)*NA$", "NA")
    students = rows.group_by("student", maintain_order=True).agg(pl.len(), cells)
    for at, (student, length, *lines) in enumerate(students.iter_rows()):
        head = {"3-line": f"{length}", "4-line": f"{at},{student}", "6-line": f"{student},{length}"}[name]
        yield "\n".join([head, *lines, ""])


_TABLES: dict[str, Callable[[pl.LazyFrame], pl.LazyFrame]] = {
    "own": _own,
    "assist2009": _assist2009,
    "assist2009-first": partial(_assist2009, duplicates=True),
    "assist2009-collapsed": partial(_assist2009, collapsed=True),
    "assist2012": _assist2012,
    "assist2017": _assist2017,
    "assist2017-parts": partial(_assist2017, student="ITEST_id", action="actionId"),
    "datashop-steps": _steps,
    "statics2011": partial(_steps, time_format="%Y/%-m/%-d %-H:%M", model="KC (F2011)"),
    "kddcup2010": _kdd_cup,
    "datashop-transactions": _transactions,
}
_LINES = {
    "3-line": ["concepts", "correct"],
    "4-line": ["exercise", "concepts", "correct"],
    "6-line": ["exercise", "concepts", "correct", "start", "answer_time"],
}
NAMES = (*_TABLES, *_LINES)
