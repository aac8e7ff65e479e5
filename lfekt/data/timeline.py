"""Answers to histories: their order, and for each the start, time and hints that were known by the next."""

import polars as pl

from lfekt.data.reading import question
from lfekt.settings import DataSettings

UNPLACED = "no order or time to place it by"
NEWEST_FIRST = 10  # steps back in time, with none forward, that show how a whole file is sorted

_SAME_STUDENT = pl.col("student") == pl.col("student").shift()
_TIME = pl.col("time").dt.epoch("us")


def without_false_keys(rows: pl.DataFrame, order: str | None) -> pl.DataFrame:
    """An order that starts again, or a clock that stands still, does not place a student's answers.

    Unless the file shows its runs, such an order breaks ties in time, as `tie`. `order` is its column, if
    that is an open choice.
    """
    rank = pl.col("rank")
    if (rows["time_is"] == "order").any():
        still = (pl.col("time_is") == "order") & (_TIME.min() == _TIME.max()).over("student")
        rows = rows.with_columns(time=pl.when(~still).then("time"))
    rows = rows.with_columns(tie=rank)
    ranked = rows.filter(rank.is_not_null() & ~pl.col("exact")) if not rows["exact"].all() else rows.clear()
    if not ranked.select(pl.struct("student", "rank").hash().is_duplicated().any()).item():
        return rows

    def count(*columns: str | pl.Expr) -> pl.Expr:
        return pl.struct("rank", *columns).hash().n_unique()

    # Rows with an id may be corrections.
    unnamed = [pl.when(~pl.col("named") & pl.col("id").is_null()).then(name) for name in ("time", "correct")]
    back = rank.diff() < 0
    students = ranked.group_by("student").agg(
        again=(count() < count(pl.coalesce("problem", "exercise"), unnamed[0]))
        | (count("part") < count("part", unnamed[1])),
        timed=_TIME.is_not_null().all(),
        in_runs=(back.mean() <= 0.25) | (rank.filter(back).max() <= rank.min() + 1).fill_null(True),
    )
    students = students.filter("again")
    unclear = students.filter(~pl.col("timed") & ~pl.col("in_runs"))
    if order and len(unclear):
        doubt = (
            f"student {unclear['student'].min()!r} has different answers under one {order!r}, in no sequence"
        )
        raise question(
            doubt, (f"columns.order={order}", "to sort by it"), ("columns.order=", "to keep the file's order")
        )
    restarts = pl.col("student").is_in(
        students.filter(pl.col("timed") | pl.col("in_runs"))["student"].implode()
    )
    in_runs = pl.col("student").is_in(students.filter("in_runs")["student"].implode())
    return rows.with_columns(rank=pl.when(~restarts).then(rank), tie=pl.when(~in_runs).then(rank))


def with_directions(
    rows: pl.DataFrame, newest_first: bool | None, deciding: bool
) -> tuple[pl.DataFrame, bool | None]:
    """`backward` marks the students whose rows come newest first. Also gives whether the whole log's do.

    One student's rows speak for another's only while `deciding` a dataset's reading.
    """
    if rows["exact"].all() or not rows["time"].count():
        return rows.with_columns(backward=bool(newest_first)), newest_first
    rows = rows.with_columns(step=_TIME.diff().over("student", "part").sign())
    back, forward = (pl.col("step") < 0).sum(), (pl.col("step") > 0).sum()
    if deciding and newest_first is None and rows.select((back >= NEWEST_FIRST) & (forward == 0)).item():
        newest_first = True
    backward = ((forward == 0) & ((back > 0) | bool(newest_first))).over("student") & (
        newest_first is not False
    )
    return rows.with_columns(backward=backward).drop("step"), newest_first


def ordered(rows: pl.DataFrame, reading: DataSettings) -> pl.DataFrame:
    """Sort by student and order; ties keep the files' order. A row with no place gets a `reason`."""
    rank = pl.col("rank")
    if not rows["time"].count() or not rows["rank"].count():
        key = pl.coalesce(rank, _TIME)
    else:
        by_time = (
            pl.when(pl.col("time_first").all())
            .then(_TIME.count() > 0)
            .otherwise(_TIME.count() > rank.count())
        )
        students = rows.group_by("student").agg(by_time=by_time).filter("by_time")["student"]
        key = pl.when(pl.col("student").is_in(students.implode())).then(_TIME).otherwise(rank)
    rows = rows.with_columns(key=key)
    if 0 < rows["key"].null_count() < len(rows):
        rows = _placed(rows)
    ties: list[str | pl.Expr] = [name for name in ("start", "end") if rows[name].count()]
    if rows["steps"].any():  # their order in the file follows the first correct attempt
        ties.append(
            pl.when(pl.col("steps") & _TIME.is_not_null()).then(
                pl.concat_str(pl.col("exercise").cast(pl.String), "id", ignore_nulls=True)
            )
        )
    ties += ["tie"] * bool(rows["tie"].count())
    if rows["backward"].any():  # the answers of one line keep their order
        ties += [pl.when("backward").then(-pl.col(name).cast(pl.Int64)) for name in ("part", "line")]
    rows = rows.sort(pl.col("student").to_physical(), "key", *ties, "position").drop("key")
    return _shuffled(rows) if reading.shuffle_ties else rows


def _shuffled(rows: pl.DataFrame) -> pl.DataFrame:
    """A student's answers that share a time, or have none, in an order that owes nothing to the file's."""
    moment = pl.struct("student", "time").rle_id()
    draw = pl.format("{} {}", pl.col("student").cast(pl.String), pl.int_range(pl.len()).over("student")).hash(
        0
    )
    return rows.sort(moment, draw)


def _placed(rows: pl.DataFrame) -> pl.DataFrame:
    """A row without a key stays by its neighbours, if they are in order."""
    key, own = pl.col("key"), ("student", "part")
    rows = rows.sort("tie", "position")
    in_order = (key.drop_nulls().diff() >= 0).all().over(own)
    rows = rows.with_columns(
        key=pl.when(in_order).then(key.forward_fill().backward_fill().over(own)).otherwise(key)
    )
    lost = key.is_null() & key.is_not_null().any().over("student")
    return rows.with_columns(reason=pl.when(lost).then(pl.lit(UNPLACED, pl.Categorical)).otherwise("reason"))


def with_starts(rows: pl.DataFrame) -> pl.DataFrame:
    """Where the clock may mark an answer's end, its start is taken as the end of the one before.

    Anything made from the answer's own stamp would hold how long it took, which gives away much of its
    outcome. Taking the answer time off is no cure, as that may stop at the first attempt.
    """
    time, time_is = pl.col("time"), pl.col("time_is")
    start, is_end = (
        pl.when(time_is == "start").then(time).otherwise("start"),
        time_is.is_in(["end", "timestamp"]),
    )
    if not rows.select(is_end.any()).item():
        return rows.with_columns(start=start)
    last_end = time.forward_fill().shift().over("student")
    return rows.with_columns(
        start=pl.when(is_end).then(last_end).otherwise(start), end=pl.when(is_end).then(time).otherwise("end")
    )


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
    next_time = pl.when(_SAME_STUDENT.shift(-1)).then(pl.col("time").shift(-1))
    returned = rows.select((pl.col("left") > next_time).fill_null(False)).to_series()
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
