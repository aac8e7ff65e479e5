"""Wrong keys planted in real logs: how many `lfekt exercises` flags, and how many sound exercises with them.

python -m benchmarks.keys LOG... [--model starter|clean|planted] [--plants 100]
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import lfekt
from benchmarks.accuracy import name_of, show
from lfekt import Tracer
from lfekt.data.combining import Log
from lfekt.data.ingest import read_log

SHARE = 0.05  # of the exercises, that get a wrong key at one time
BANDS = {"10-29": (10, 29), "30+": (30, math.inf), "100+": (100, math.inf)}  # of students
# The share of wrong answers that the wrong key accepts. It accepts no right one.
KINDS = {"inverted": 1.0, "four options": 1 / 3, "five options": 1 / 4}


def plant(table: pl.DataFrame, exercises: list[str], lucky: float, rng: np.random.Generator) -> pl.DataFrame:
    y, accepted = pl.col("correct"), pl.Series(rng.random(len(table)) < lucky)
    marked = ((y == 0) & accepted).cast(pl.Int8)
    return table.with_columns(correct=pl.when(pl.col("exercise").is_in(exercises)).then(marked).otherwise(y))


def trial(log: Log, sizes: pl.DataFrame, tracer: Tracer | None, lucky: float, seed: int) -> pl.DataFrame:
    """`exercise, students, planted, flagged`. With no tracer, one is trained on the planted log."""
    rng = np.random.default_rng(seed)
    chosen = rng.choice(sizes["exercise"].to_list(), math.ceil(SHARE * len(sizes)), replace=False).tolist()
    table = plant(log.table, chosen, lucky, rng)
    found = (tracer or lfekt.fit(table)).exercise_table(replace(log, table=table))
    return sizes.join(found, "exercise").select(
        "exercise", "students", planted=pl.col("exercise").is_in(chosen), flagged=pl.col("flag") != ""
    )


def measure(path: Path, model: str, kinds: list[str], plants: int) -> None:
    log = read_log(path)
    sizes = log.table.group_by("exercise").agg(students=pl.col("student").n_unique())
    sizes = sizes.filter(pl.col("students") >= 10).sort("exercise")
    tracer = Tracer.load(model) if model == "starter" else lfekt.fit(log.table) if model == "clean" else None
    seeds = range(math.ceil(plants / math.ceil(SHARE * len(sizes))))
    for kind in kinds:
        found = pl.concat(trial(log, sizes, tracer, KINDS[kind], seed) for seed in seeds)
        for band, limits in BANDS.items():
            rows = found.filter(pl.col("students").is_between(*limits))
            wrong, sound = (rows.filter(planted=each)["flagged"] for each in (True, False))
            if len(wrong):
                about = {"log": name_of(path), "model": model, "kind": kind, "students": band}
                show(**about, planted=len(wrong), found=wrong.mean(), sound=len(sound), false=sound.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument(
        "--model",
        choices=["starter", "clean", "planted"],
        default="starter",
        help="the starter, or a model trained on the log before or after planting",
    )
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--plants", type=int, default=100, help="plant afresh until so many keys were tried")
    given = parser.parse_args()
    for log in given.logs:
        measure(log, given.model, given.kinds, given.plants)


if __name__ == "__main__":
    main()
