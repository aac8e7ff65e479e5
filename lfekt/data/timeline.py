"""Answers to histories: their order, and for each the start, time and hints that were known by the next."""

import polars as pl

UNPLACED = "no order or time to place it by"
SESSION_GAP = pl.duration(hours=1)

_SAME_STUDENT = pl.col("student") == pl.col("student").shift()


def ordered(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by student and order; ties keep the files' order. A row with no place gets a `reason`."""
    time, rank = pl.col("time").dt.epoch("us"), pl.col("rank")
    if not rows["time"].count() or not rows["rank"].count():
        key = pl.coalesce(rank, time)
    else:
        # An order that starts again, in each session or each export, only breaks ties in time.
        again = pl.col("rank").n_unique() < pl.struct("rank", "time").n_unique()
        students = rows.group_by("student").agg(
            by_time=pl.when(pl.col("time_first").all())
            .then(time.count() > 0)
            .otherwise((time.count() > rank.count()) | ((time.count() == pl.len()) & again))
        )
        by_time = pl.col("student").is_in(students.filter("by_time")["student"].implode())
        key = pl.when(by_time).then(time).otherwise(rank)
    rows = rows.with_columns(key=key)
    if 0 < rows["key"].null_count() < len(rows):
        rows = _placed(rows)
    return rows.sort(pl.col("student").to_physical(), "key", "rank", "position").drop("key")


def _placed(rows: pl.DataFrame) -> pl.DataFrame:
    """A row without a key stays by its neighbours, if they are in order."""
    key, own = pl.col("key"), ("student", "part")
    rows = rows.sort("rank", "position")
    in_order = (key.drop_nulls().diff() >= 0).all().over(own)
    rows = rows.with_columns(
        key=pl.when(in_order).then(key.forward_fill().backward_fill().over(own)).otherwise(key)
    )
    lost = key.is_null() & key.is_not_null().any().over("student")
    return rows.with_columns(reason=pl.when(lost).then(pl.lit(UNPLACED, pl.Categorical)).otherwise("reason"))


def stamps_mark_ends(rows: pl.DataFrame) -> bool | None:
    """Whether a bare timestamp is the answer's end or its start; None if the log cannot tell.

    The gap between two starts holds the earlier answer's time, and that between two ends the later one's.
    """
    gap = pl.when(_SAME_STUDENT & (pl.col("time_is") == "timestamp") & pl.col("precise")).then(
        pl.col("time").diff().dt.total_milliseconds() / 1000 + 1  # a second for rounding
    )
    taken = pl.col("answer_time")
    as_starts, as_ends = rows.select(a=(gap < taken.shift()).sum(), b=(gap < taken).sum()).row(0)
    if max(as_starts, as_ends) < 5 + 3 * min(as_starts, as_ends):
        return None
    return bool(as_starts > as_ends)


def with_starts(rows: pl.DataFrame, stamps_are_ends: bool) -> pl.DataFrame:
    """An end in place of the start would put the answer's own time into the interval before it."""
    time, time_is = pl.col("time"), pl.col("time_is")
    is_end = (time_is == "end") | ((time_is == "timestamp") & stamps_are_ends)
    start = pl.when(time_is == "answered").then("start").otherwise(time)
    if rows.select(is_end.any()).item():
        taken = pl.duration(microseconds=(pl.col("answer_time") * 1e6).round().cast(pl.Int64))
        last_end = pl.when(_SAME_STUDENT).then(time.shift())
        untimed = pl.when(time - last_end < SESSION_GAP).then(last_end).otherwise(time.dt.truncate("1h"))
        start = pl.when(is_end).then(pl.coalesce(time - taken, untimed)).otherwise(start)
    return rows.with_columns(start=start)


def without_retries(rows: pl.DataFrame) -> pl.DataFrame:
    """DataShop transactions to steps. A later hint counts with the last step begun before it."""
    if not rows["retry"].any():
        return rows
    step = (~pl.col("retry").fill_null(False) | ~_SAME_STUDENT.fill_null(False)).cum_sum()
    hints = pl.when(pl.col("retry").is_not_null()).then(pl.col("hints").sum().over(step)).otherwise("hints")
    return rows.with_columns(hints=hints).filter(~pl.col("retry").fill_null(False))


def without_returns(rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Take out of DataShop steps what a student did on coming back to them after other steps.

    Such a step keeps the time to its first attempt. Its hints count with the last step begun before it ended.
    """
    following = pl.when(_SAME_STUDENT.shift(-1)).then(pl.col("time").shift(-1))
    returned = rows.select((pl.col("left") > following).fill_null(False)).to_series()
    if not returned.any():
        return rows, 0
    rows = rows.with_row_index()
    begun = rows.select("student", "time", to="index").drop_nulls().sort("time", "to")
    late = rows.filter(returned).select("student", "left", "hints").sort("left")
    late = late.join_asof(
        begun,
        left_on="left",
        right_on="time",
        by="student",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    moved = late.group_by(index="to").agg(moved=pl.col("hints").sum())
    first_attempt = (pl.col("time") - pl.col("start")).dt.total_milliseconds().clip(0) / 1000
    rows = rows.join(moved, on="index", how="left", maintain_order="left").with_columns(
        answer_time=pl.when(returned).then(first_attempt).otherwise("answer_time"),
        hints=pl.col("hints") * ~returned + pl.col("moved").fill_null(0),
    )
    return rows.drop("index", "moved"), int(returned.sum())
