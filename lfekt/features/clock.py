"""When each answer of an interaction table was given, and what it could know. Times are microseconds."""

import polars as pl

LONGEST_ANSWER = 3_600_000_000  # taken for an answer of which the log has only the start


def _column(table: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name).dt.epoch("us") if name in table.columns else pl.lit(None, pl.Int64)


def _own(table: pl.DataFrame, times: pl.Expr) -> pl.Series:
    return table.select(pl.repeat(0, pl.len()) + times.over(pl.col("student").rle_id())).to_series()


def stamps(table: pl.DataFrame) -> pl.Series:
    """The log's own time for each answer, or else for the last before it. It places an answer in a period."""
    return _own(table, pl.coalesce(_column(table, "end"), _column(table, "start")).forward_fill())


def as_of(table: pl.DataFrame) -> pl.Series:
    """Each answer's prediction may use the answers of others that had ended before this. 0: none of them."""
    return _own(table, _column(table, "start").forward_fill()).fill_null(0)


def ended(table: pl.DataFrame) -> pl.Series:
    """When each answer had surely ended; null if the log cannot tell.

    With a start alone, that is when the student began something later, or else after LONGEST_ANSWER.
    """
    start = _column(table, "start")
    following = start.shift(-1).backward_fill()
    moved_on = pl.when(following > start).then(following).backward_fill()
    assumed = pl.min_horizontal(pl.when(moved_on > start).then(moved_on), start + LONGEST_ANSWER)
    taken = (pl.col("answer_time") * 1e6).round().cast(pl.Int64, strict=False)
    return _own(table, pl.coalesce(_column(table, "end"), start + taken, assumed))


def settled(table: pl.DataFrame, ends: pl.Series) -> pl.Series:
    """When each answer, and all of its student's before it, had ended. Only then may others learn from it."""
    return _own(table.with_columns(ended=ends), pl.col("ended").cum_max())


def end_of(start: int | None, answer_time: float | None) -> int | None:
    """`ended`, for one answer with no end of its own, and none after it yet."""
    return start and start + (LONGEST_ANSWER if answer_time is None else round(answer_time * 1e6))


def tells(table: pl.DataFrame) -> bool:
    """Whether most answers have a time, and not all the same one."""
    times = stamps(table).drop_nulls()
    return 2 * len(times) > len(table) and times.min() != times.max()


def runs(table: pl.DataFrame) -> bool:
    """Whether the clock puts most answers after some other. Not if it stands still, or most lack it."""
    return bool(table["start"].count()) and runs_by(as_of(table), ended(table))


def runs_by(starts: pl.Series, ends: pl.Series) -> bool:
    return bool(2 * (starts > ends.min()).sum() > len(starts))
