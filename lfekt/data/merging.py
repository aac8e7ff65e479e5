"""Rows to answers. A duplicate or a row per concept would show a model the label that it is about to predict.

Rows come in the order of their files, with `position` (their place in it) and `part` (their file).
"""

from itertools import groupby

import polars as pl

from lfekt.data import values

CONFLICT = "another row gives this answer another outcome"
MIN_OVERLAP = 5  # answers; a shorter repeat may be real

_OUTCOME = ("correct", "answer_time", "hints")


def merge(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each answer, and the rows that contradict it, with a `reason`.

    `named` marks rows whose order is their answer's id, and `precise` those whose times have seconds.
    """
    unkeyed = pl.all_horizontal(pl.col("time", "rank", "id").is_null())
    if rows.select(unkeyed.any()).item():
        loose = _without_overlaps(rows.filter(unkeyed).sort("student", "position"))
        run = pl.struct("student", "part", "exercise", *_OUTCOME).rle_id()
        keyed = rows.filter(~unkeyed).with_columns(run=pl.lit(None, pl.UInt32))
        rows = pl.concat([keyed, loose.with_columns(run=run)])
    else:
        rows = rows.with_columns(run=pl.lit(None, pl.UInt32))

    # The slot says when an answer was given, as closely as the log can. Rows alone in theirs are done.
    timed = pl.col("precise") & pl.col("time").is_not_null()
    by_rank = pl.col("named") | ~timed
    slot = pl.struct("student", "exercise", "time", "id", "run", pl.when(by_rank).then("rank")).hash()
    slots = rows.select(slot).to_series()
    shared = slots.is_duplicated()
    if not shared.any():
        return rows.drop("run")
    merged = _merge_slots(rows.filter(shared).with_columns(slot=slots.filter(shared)), timed)
    return pl.concat([rows.filter(~shared), merged.select(rows.columns)], rechunk=False).drop("run")


def _merge_slots(rows: pl.DataFrame, timed: pl.Expr) -> pl.DataFrame:
    has_id = (pl.col("named") & pl.col("rank").is_not_null()) | pl.col("id").is_not_null()
    # Without an id, rows that differ in outcome are different tries.
    outcome = pl.when(~has_id).then(pl.struct(_OUTCOME).hash())
    # Equal rows are different tries if the log numbers them apart, or if it is too coarse to say otherwise.
    to_the_millisecond = (pl.col("answer_time") % 1 != 0).fill_null(False)
    twins = ["student", "slot", "outcome", "concepts"]
    attempt = (
        pl.when(has_id)
        .then(1)
        .when(pl.col("rank").is_not_null())
        .then(pl.col("rank").rank("dense").over(*twins, "part"))
        .when(timed | to_the_millisecond)
        .then(1)
        .otherwise(pl.col("position").rank("dense").over(*twins, "part"))
    )
    key = ["student", "exercise", "slot", "outcome", "attempt"]
    rows = rows.with_columns(outcome=outcome).with_columns(attempt=attempt)
    # Of two outcomes for one answer, the lower stands whichever file came first.
    agrees = rows.select(pl.col("correct") == pl.col("correct").min().over(key)).to_series()
    combined = {
        "concepts": pl.col("concepts").unique(),
        "rank": pl.col("rank").min(),
        # A later export of a step has seen more of it.
        **{name: pl.col(name).max() for name in ("answer_time", "hints", "left")},
    }
    answers = rows.filter(agrees).group_by(key).agg(pl.exclude(*key, *combined).first(), **combined)
    members = pl.col("concepts").cast(pl.List(pl.String)).list.join(values.JOINER).str.split(values.JOINER)
    concepts = values.joined(members.list.filter(pl.element() != "")).cast(rows["concepts"].dtype)
    conflicts = rows.filter(~agrees).with_columns(reason=pl.lit(CONFLICT, rows["reason"].dtype))
    return pl.concat([answers.with_columns(concepts).select(rows.columns), conflicts])


def _without_overlaps(rows: pl.DataFrame) -> pl.DataFrame:
    """Where no column places a row, a file repeats an earlier one if it goes over the same answers again."""
    if rows["part"].n_unique() == 1:
        return rows
    content = pl.struct("student", "exercise", "concepts", *_OUTCOME).hash()
    marked = rows.with_columns(content=content)
    repeats = _repeats(marked.sort("position").with_columns(student=0))  # file against file
    marked = marked.filter(~pl.col("position").is_in(repeats))
    return marked.filter(~pl.col("position").is_in(_repeats(marked))).drop("content")


def _repeats(rows: pl.DataFrame) -> list[int]:
    """The positions of the rows with which a file goes over a student's history so far."""
    pieces = rows.group_by("student", "part", maintain_order=True).agg("content", "position")
    repeats: list[int] = []
    for _, own in groupby(
        pieces.filter(pl.col("student").is_duplicated()).iter_rows(), key=lambda row: row[0]
    ):
        history: list[int] = []
        for _, _, content, positions in own:
            known = _overlap(history, content)
            if known < MIN_OVERLAP and known != len(history):
                known = 0
            repeats += positions[:known]
            history += content[known:]
    return repeats


def _overlap(history: list[int], new: list[int]) -> int:
    """How much of `new` is known: all if `history` holds it, else as much as `history` ends with.

    This is the prefix function of Knuth, Morris and Pratt.
    """
    text = [*new, None, *history]
    border = [0] * len(text)
    for at in range(1, len(text)):
        size = border[at - 1]
        while size and text[at] != text[size]:
            size = border[size - 1]
        border[at] = size + (text[at] == text[size])
        if border[at] == len(new):
            return len(new)
    return border[-1]
