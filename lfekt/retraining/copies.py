"""Answers that a dataset has already, in a form that the reader cannot know them by.

Rows have `stamp`, the log's own time. Second tries often end otherwise than the first; copies never do.
"""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from lfekt.expectations.alike import SLIGHT

HOUR = timedelta(hours=1)
NEAR = 26 * HOUR  # covers any change of zone, and a time that was cut to its date
ALIKE, FEWEST = 0.9, 6  # the share, and number, of the pairs with a wrong answer that must agree; and a right
_PAIR = ["student", "exercise"]


def _copied(own: pl.DataFrame, known: pl.DataFrame, keys: list[str], most: int | None = None) -> int:
    """How many of `own` have the outcomes of the `known` answers with their keys, if nearly all do.

    Outcomes are counted up to `most`.
    """
    counts = {"right": pl.col("correct").sum(), "wrong": (pl.col("correct") == 0).sum()}
    ours, theirs = (
        each.group_by(keys).agg(pl.len(), **{name: x.clip(0, most) for name, x in counts.items()})
        for each in (own, known.join(own, keys, "semi"))
    )
    pairs = ours.join(theirs, keys, suffix="_known")
    alike = pl.all_horizontal(pl.col(name) == pl.col(f"{name}_known") for name in counts)
    for name in counts:
        side = pairs.filter(pl.col(name) + pl.col(f"{name}_known") > 0)
        if len(side.filter(alike)) < max(FEWEST, ALIKE * len(side)):
            return 0
    return int(pairs.filter(alike)["len"].sum())


def _near(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """With the `gap` from the nearest of the others' answers of the student to the exercise."""
    rows, others = (each.drop_nulls("stamp").sort("stamp") for each in (rows, others))
    found = rows.join_asof(
        others.select(*_PAIR, "stamp", other="stamp"),
        on="stamp",
        by=_PAIR,
        strategy="nearest",
        tolerance=NEAR,
        check_sortedness=False,
    )
    return found.with_columns(gap=pl.col("stamp") - pl.col("other")).drop_nulls("gap")


def _with_other_times(near: pl.DataFrame, earlier: pl.DataFrame) -> Iterator[tuple[int, str]]:
    stamp, keys = pl.col("stamp"), [*_PAIR, "stamp"]
    for gap in near["gap"].filter(near["gap"] != timedelta(0)).mode().sort()[:1]:
        yield _copied(near, earlier.with_columns(stamp + gap), keys), f"{_span(abs(gap))} apart"
    for unit, name in ("1d", "day"), ("1h", "hour"):  # the reader merges equal rows of one moment
        yield _copied(near, earlier.with_columns(stamp.dt.truncate(unit)), keys, 1), f"cut to the {name}"
    yield _copied(near, _near(earlier, near), _PAIR), "at nearly their times"


def _span(gap: timedelta) -> str:
    return f"{gap / HOUR:g} h" if gap % (HOUR / 4) == timedelta(0) else f"{gap.total_seconds():g} s"


def _with_runs(rows: pl.DataFrame) -> pl.DataFrame:
    """Keys for each answer with the two before it: of their exercises, and of their spacing in time."""
    same = pl.col("student") == pl.col("student").shift(2)

    def run(*columns: pl.Expr) -> pl.Expr:
        return pl.when(same).then(pl.struct(each.alias(str(at)) for at, each in enumerate(columns)).hash())

    exercise, gap = pl.col("exercise"), pl.col("stamp").diff().dt.total_seconds()
    spaced = run(gap, gap.shift(), pl.col("answer_time"))
    return rows.with_columns(
        run=run(exercise, exercise.shift(), exercise.shift(2)), rhythm=pl.when(gap > 0).then(spaced)
    )


def _regraded(own: pl.DataFrame, near: pl.DataFrame, known: pl.DataFrame) -> int:
    """Second tries come on the latest day, and a few rows come late. Regrades fall on the old ones' times."""
    for among in pl.lit(True), pl.col("stamp") < known["stamp"].max():
        found = len(near.filter(among, pl.col("gap") == timedelta(0)))
        if found >= max(3, 0.8 * len(own.filter(among))):
            return found
    return 0


def faults(own: pl.DataFrame, known: pl.DataFrame) -> Iterator[str]:
    """`own` are the answers that a file adds."""
    earlier = known.join(own, _PAIR, "semi")
    near, again = _near(own, earlier), "of its answers repeat, with their outcomes, ones that the dataset has"
    for found, when in _with_other_times(near, earlier):
        if found >= max(1, len(own) / 50):
            yield f"{found:,} {again}, {when}. Export with the same time zone and precision as before"
    if len(near) and (found := _regraded(own, near, known)):
        yield (
            f"{found:,} of its answers have the student, exercise and time of ones that the dataset has, so "
            "they may be regraded ones. A regrade needs the answer's id, its order or its time to the "
            "second. If this export is to replace earlier ones, withdraw those and admit it"
        )
    own, known = _with_runs(own), _with_runs(known)
    ways = {"at other times": _PAIR, "in the same order": ["student", "run"]}
    ways |= {"with the same answer times": [*_PAIR, "answer_time"]}
    if own["stamp"].n_unique() > len(own) / 4:
        ways |= {"under other students": ["exercise", "stamp"], "under other exercises": ["student", "stamp"]}
        ways |= {"under other ids, as far apart": ["run", "rhythm"], "under other ids": ["stamp", "rhythm"]}
    for how, keys in ways.items():
        # A platform's own late copies of a few rows are left to the leak screen.
        enough = min(ALIKE * max(len(own.drop_nulls(keys)), len(own) / 2), SLIGHT * len(known))
        if (found := _copied(own, known, keys)) >= max(1, enough):
            yield f"{found:,} {again}, {how}. Export each answer as it was exported before"
