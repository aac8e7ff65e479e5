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

    `named` marks the rows whose order is their answer's id.
    """
    rows = rows.with_columns(precise=pl.lit(_times_are_precise(rows)))
    to_the_millisecond = rows.select((pl.col("answer_time") * 1000).round().mod(10).ne(0).any()).item()
    # Two tries that agree on one of these are one try.
    unique_time = pl.col("answer_time").is_not_null() & to_the_millisecond
    timed = pl.col("precise") & pl.col("time").is_not_null()

    unkeyed = pl.all_horizontal(pl.col("time", "rank", "id").is_null())
    if rows.select(unkeyed.any()).item():
        loose = _without_overlaps(rows.filter(unkeyed).sort("student", "position"))
        run = pl.when(~unique_time).then(pl.struct("student", "part", "exercise", *_OUTCOME).rle_id())
        keyed = rows.filter(~unkeyed).with_columns(run=pl.lit(None, pl.UInt32))
        rows = pl.concat([keyed, loose.with_columns(run=run)])
    else:
        rows = rows.with_columns(run=pl.lit(None, pl.UInt32))

    # The slot says when an answer was given, as closely as the log can. Rows alone in theirs are done.
    by_rank = pl.col("named") | ~timed
    slot = pl.struct("student", "exercise", "time", "id", "run", pl.when(by_rank).then("rank")).hash()
    slots = rows.select(slot).to_series()
    shared = slots.is_duplicated()
    if not shared.any():
        return rows.drop("run")
    sharing = rows.filter(shared).with_columns(slot=slots.filter(shared))
    merged = _merge_slots(sharing, timed | unique_time, renumbered=_is_renumbered(rows))
    return pl.concat([rows.filter(~shared), merged.select(rows.columns)], rechunk=False).drop("run")


def merge_numbered_concepts(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge a row per concept in a sorted log that numbers its rows, not its answers.

    Its sign is that an exercise often comes again at once under another concept, and always ends the same.
    """

    def same(*names: str) -> pl.Expr:
        return pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in names)

    repeat = same("student", "exercise", "time")
    again = repeat & ~repeat.shift() & ~same("concepts")  # a run's later rows may begin a second try
    count, alike = rows.select(count=again.sum(), alike=(again & same(*_OUTCOME)).sum()).row(0)
    if count < max(10, len(rows) / 1000) or alike < 0.99 * count:
        return rows
    rows = rows.with_columns(position=pl.int_range(pl.len()), named=False, id=pl.lit(None, pl.UInt64))
    runs = rows.with_columns(
        slot=(~same("student", "exercise", "time", *_OUTCOME)).cum_sum(), rank="position"
    )
    return _merge_slots(runs, pl.lit(False), renumbered=False).sort("position").drop("slot")


def _times_are_precise(rows: pl.DataFrame) -> bool:
    """Whether two tries cannot share a time: times have seconds, or minutes that no two answers share."""
    micros = rows["time"].dt.epoch("us")
    if (micros % 60_000_000 != 0).any():
        return True
    if not (micros % 86_400_000_000 != 0).any():
        return False
    return not _has_two(rows, ["student", "time"], ["exercise", "correct"])


def _is_renumbered(rows: pl.DataFrame) -> bool:
    """Whether each file counts its rows anew, so that one answer can have another order in each."""
    return rows["part"].n_unique() > 1 and _has_two(rows, ["student", "rank"], ["time", "exercise"])


def _has_two(rows: pl.DataFrame, key: list[str], rest: list[str]) -> bool:
    """Whether some rows agree on `key` and not on `rest`."""
    keys, wholes = (pl.struct(names).hash().n_unique() for names in (key, key + rest))
    return bool(rows.select(keys < wholes).item())


def _merge_slots(rows: pl.DataFrame, exact: pl.Expr, renumbered: bool) -> pl.DataFrame:
    has_id = (pl.col("named") & pl.col("rank").is_not_null()) | pl.col("id").is_not_null()
    # Without an id, a right and a wrong row are two tries; without a sure place, so are any that differ.
    placed = pl.col("rank").is_not_null() | (pl.col("precise") & pl.col("time").is_not_null())
    measures = (pl.when(~placed).then(name) for name in ("answer_time", "hints"))
    outcome = pl.when(~has_id).then(pl.struct("correct", *measures).hash())
    # Equal rows are different tries if the log numbers them apart, or if it is too coarse to say otherwise.
    twins = ["student", "slot", "outcome", "concepts"]
    attempt = (
        pl.when(has_id)
        .then(1)
        .when(pl.col("rank").is_not_null())
        .then(pl.col("rank").rank("dense").over(*twins, *["part"] * renumbered))
        .when(exact)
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
