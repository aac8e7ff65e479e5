"""Rows to answers. A duplicate or a row per concept would show a model the label that it is about to predict.

Each rule looks at one student's rows alone. Rows have `position`, their place in the files; `part`, their
file; and `arrival`, which is greater for a file that came later. An answer keeps the `part` of its first
row, and gets as `reviser` that of the row which last changed its outcome.
"""

from dataclasses import dataclass, field

import polars as pl

from lfekt.data import overlaps, values

SAME_MOMENT = pl.duration(seconds=1)  # within which a system writes the rows of one answer

_OUTCOME = ("correct", "answer_time", "hints")
_HAS_SECONDS = (pl.col("time").dt.epoch("us") % 60_000_000 != 0) & (pl.col("time_is") != "order")
_HAS_ID = (pl.col("named") & pl.col("rank").is_not_null()) | pl.col("id").is_not_null()
_REVISER = pl.col("part").filter(pl.col("correct") != pl.col("correct").shift()).last()


def _latest_time(name: str) -> pl.Expr:
    """One that was only cut to the day, the minute or the second corrects nothing."""
    times = pl.col(name).drop_nulls()
    cut = pl.any_horizontal(times.dt.truncate(unit) == times.last() for unit in ("1d", "1h", "1m", "1s"))
    return pl.coalesce(times.filter(cut).max(), times.last())


def same(*names: str) -> pl.Expr:
    """As in the row above."""
    return pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in names)


@dataclass
class Merger:
    # The `line` of each row that was merged, and the line that it went `into`.
    absorbed: list[pl.DataFrame] = field(default_factory=list)

    def _collapse(
        self, rows: pl.DataFrame, key: pl.Expr, telling: pl.Expr | None = None, **own: pl.Expr
    ) -> pl.DataFrame:
        """A row for each key: its first, with the concepts of the `telling` rows, and the `own` columns."""
        keys = rows.select(key).to_series()
        shared = keys.is_duplicated() & keys.is_not_null()
        if not shared.any():
            return rows
        groups = rows.filter(shared).with_columns(key=keys.filter(shared)).sort("arrival", "position")
        self.absorbed.append(groups.select("line", into=pl.col("line").first().over("key")))
        if telling is not None:
            groups = groups.with_columns(concepts=pl.when(telling.over("key")).then("concepts"))
        own |= {"concepts": pl.col("concepts").drop_nulls().unique(), "position": pl.col("position").min()}
        merged = groups.group_by("key").agg(pl.exclude(*own).first(), **own)
        members = (
            pl.col("concepts").cast(pl.List(pl.String)).list.join(values.JOINER).str.split(values.JOINER)
        )
        merged = merged.with_columns(values.joined(members).cast(pl.Categorical)).select(rows.columns)
        return pl.concat([rows.filter(~shared), merged], rechunk=False)

    def by_id(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows with one id are one answer, whatever their times. A later row corrects an earlier one."""
        if not rows.select(_HAS_ID.any()).item():
            return rows
        name = [
            pl.coalesce("problem", "exercise"),
            pl.col("id"),
            pl.when("named").then("rank"),
            pl.when("steps").then("time"),
        ]
        key = pl.when(_HAS_ID).then(pl.struct("student", *name).hash())
        latest = {name: pl.col(name).drop_nulls().last() for name in (*_OUTCOME, "left")}
        latest |= {name: _latest_time(name) for name in ("time", "start", "end")} | {"reviser": _REVISER}
        if rows["problem"].count():  # then an answer has several exercises: the files' order must not choose
            latest["exercise"] = pl.col("exercise").min()
        if rows["backward"].any():  # then the later of a file's rows is the one above
            position = pl.col("position").cast(pl.Int64)
            age = pl.struct("arrival", "part", line=pl.when("backward").then(-position).otherwise(position))
            rows = rows.with_columns(arrival=age.rank("ordinal"))
        return self._collapse(rows, key, pl.col("correct") == pl.col("correct").last(), **latest)

    def by_content(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Without an id, the slot says when an answer was given, as closely as the log can."""
        if rows.select(_HAS_ID.all()).item():
            return rows
        # Whether two of the student's tries cannot share a time, or an answer time.
        milliseconds = (pl.col("answer_time") * 1000).round() % 10 != 0
        rows = rows.with_columns(
            precise=_HAS_SECONDS.any().over("student") & pl.col("time").is_not_null(),
            unique_time=milliseconds.any().over("student") & pl.col("answer_time").is_not_null(),
            source="part",
        )
        rows = _with_lost_seconds(rows)
        rows = (
            _without_overlaps(rows).sort("student", "position") if rows.select(_LOOSE.any()).item() else rows
        )
        run = pl.when(_UNKEYED & ~pl.col("unique_time")).then(
            (~same("student", "source", "exercise", *_OUTCOME)).cum_sum()
        )
        place = [pl.when(~pl.col("precise")).then("rank"), pl.when(pl.col("time").is_null()).then("id")]
        slots = rows.select(
            pl.struct("student", "exercise", "time", "end", *place, run=run).hash()
        ).to_series()
        return self._slots(rows.with_columns(slot=slots)).drop("precise", "unique_time", "source")

    def _slots(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of one slot and outcome are one answer, but equal ones may be tries."""
        shared = rows["slot"].is_duplicated()
        if not shared.any():
            return rows.drop("slot")
        # A right and a wrong row are two tries; without a sure place, so are any that differ.
        placed = pl.col("rank").is_not_null() | pl.col("precise")
        outcome = pl.struct("correct", *(pl.when(~placed).then(name) for name in _OUTCOME[1:])).hash()
        sharing, twins = (
            _regraded(rows.filter(shared), placed & ~_HAS_ID).with_columns(outcome=outcome, has_id=_HAS_ID),
            ["slot", "outcome", "concepts"],
        )
        # Equal rows are tries if the log names or numbers them apart, or is too coarse to say otherwise.
        attempt = (
            pl.when("has_id")
            .then(pl.col("position").rank("dense").over(*twins, "has_id"))
            .when(pl.col("rank").is_not_null())
            .then(pl.col("rank").rank("dense").over(twins))
            .when(pl.col("precise") | pl.col("unique_time"))
            .then(1)
            .otherwise(pl.col("position").rank("dense").over(*twins, "source"))
        )
        key = pl.struct("slot", "outcome", attempt=attempt).hash()
        # A later export of a step has seen more of it.
        most = {name: pl.col(name).max() for name in ("answer_time", "hints", "left")}
        merged = self._collapse(sharing, key, rank=pl.col("rank").min(), **most)
        return pl.concat([rows.filter(~shared), merged.select(rows.columns)], rechunk=False).drop("slot")

    def concept_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """In ordered histories, a row per concept, where each row has a number or a moment of its own.

        Its sign is that an exercise comes again at once under another concept. Where those rows often end
        differently they are steps of one problem, and merging the ones that agree would tell of the rest.
        """
        close = (pl.col("time").diff().abs() <= SAME_MOMENT) | same("time")
        repeat = same("student", "exercise") & close.fill_null(False) & ~pl.col("exact")
        again = (
            repeat & ~repeat.shift(fill_value=False) & ~same("concepts")
        )  # later rows may begin a second try
        if not rows.select(again.any()).item():
            return rows
        rows = rows.with_columns(again=again, alike=repeat & same(*_OUTCOME))
        enough = (pl.len() >= 3) | _HAS_SECONDS.any()  # a slower clock, or none, leaves room for chance
        students = (
            rows.filter("again").group_by("student").agg(agree=enough & (pl.col("alike").mean() >= 0.9))
        )
        joins = pl.col("alike") & pl.col("student").is_in(students.filter("agree")["student"].implode())
        rows = rows.with_columns(run=(~joins).cum_sum()).drop("again", "alike")
        if rows["run"][-1] == len(rows):
            return rows.drop("run")
        key = pl.struct("run", nth=pl.int_range(pl.len()).over("run", "concepts")).hash()
        rows = rows.with_columns(position=pl.int_range(pl.len()), arrival=0)
        return self._collapse(rows, key).drop("run").sort("position")

    def repeats(self, rows: pl.DataFrame, within: float | str) -> pl.DataFrame:
        """In ordered histories, `data.merge_repeats`. Merging only rows that agree would tell of the rest."""
        rows = rows.with_columns(position=pl.int_range(pl.len()), arrival=0)
        gap = pl.col("time").diff().dt.total_microseconds().abs() / 1e6
        apart = pl.col("position") < 0 if within == "all" else (gap > within).fill_null(True)
        key = pl.struct("student", "exercise", nth=apart.cum_sum().over("student", "exercise")).hash()
        return self._collapse(rows, key).sort("position")


_LOOSE = ~pl.col("precise") & pl.col("rank").is_null() & pl.col("id").is_null()
_UNKEYED = _LOOSE & pl.col("time").is_null()


def _regraded(rows: pl.DataFrame, placed: pl.Expr) -> pl.DataFrame:
    """Where files differ only on the outcome of a slot's one answer, the last to arrive is right."""
    if rows["part"].n_unique() == 1:
        return rows
    rows = rows.with_columns(answer=pl.when(placed).then(pl.struct("slot", "rank", "answer_time").hash()))
    differ = pl.col("correct").min() != pl.col("correct").max()
    rivals = rows.drop_nulls("answer").filter(differ.over("answer")).sort("arrival", "position")
    tries = rivals.filter(differ.over("answer", "part"))
    last = rivals.join(tries, "answer", "anti", maintain_order="left").group_by("answer")
    return rows.update(last.agg(pl.col("correct").last(), reviser=_REVISER), on="answer").drop("answer")


def _with_lost_seconds(rows: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet saves times to the minute. Where another file has the answer whole, it takes those."""
    if rows["part"].n_unique() == 1 or not rows["precise"].any():
        return rows
    cut = pl.col("precise") & ~_HAS_SECONDS.any().over("student", "part")
    keys = ["student", "exercise", "concepts", "correct", "minute"]
    marked = rows.select(
        "position", "part", "time", "end", *keys[:-1], cut=cut, minute=pl.col("time").dt.truncate("1m")
    )
    if (short := marked.filter("cut")).is_empty():
        return rows
    whole = marked.filter(~pl.col("cut")).join(short, keys, "semi").unique([*keys, "time"])
    if whole.is_empty():
        return rows
    found = short.select("position", *keys, nth=pl.col("position").rank("ordinal").over(*keys, "part")).join(
        whole.select("time", "end", *keys, nth=pl.col("time").rank("ordinal").over(keys)), [*keys, "nth"]
    )
    return rows.update(found.select("position", "time", "end"), on="position")


def _without_overlaps(rows: pl.DataFrame) -> pl.DataFrame:
    """Files that overlap end to end become one `source`."""
    if rows["part"].n_unique() == 1:
        return rows
    rows = rows.with_columns(content=pl.struct("student", "exercise", "concepts", "time", *_OUTCOME).hash())
    repeats, series = overlaps.between_files(rows.filter(_LOOSE))
    rows = rows.filter(~pl.col("position").is_in(repeats)).with_columns(source=pl.col("part").replace(series))
    unkeyed = rows.filter(_UNKEYED).with_columns(part="source")
    return rows.filter(~pl.col("position").is_in(overlaps.within_histories(unkeyed))).drop("content")
