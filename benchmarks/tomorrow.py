"""The backtest of lfekt-plus on each log: over seeds, against rivals, and with each part turned off.

    python -m benchmarks.tomorrow assist2017-first.csv.gz ednet.csv.gz dozen flashcards

`dozen` and `flashcards` name simulated logs: twelve students with thousands of answers each, and cards that
each belong to one learner. The rival `trees` needs the extra `benchmark`.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import trees
from benchmarks.accuracy import OURS, SWITCHES, name_of, show
from lfekt.data.ingest import read_log
from lfekt.evaluation import metrics
from lfekt.evaluation.backtest import SLICES, Plan, backtest
from lfekt.evaluation.folds import Fold
from lfekt.evaluation.intervals import auc_lead
from lfekt.features.periods import Timeline
from lfekt.settings import ModelSettings, Settings
from lfekt.simulation.learners import DAY, FIRST_DAY, simulate

WITHOUT = {
    "nothing": {},
    "starter": {"pretrained": False},
    "clock": {},
}
WITHOUT |= {switch: {switch: False} for switch in SWITCHES}


def flashcards(learners: int = 40, cards: int = 150, days: int = 120) -> pl.DataFrame:
    """A card's half-life grows with each recall and shrinks with each lapse. Reviews are spaced."""
    rng, reviews = np.random.default_rng(5), []
    learner, card = np.indices((learners, cards)).reshape(2, -1)
    ease = rng.normal(0, 0.3, learners)[learner] + rng.normal(0, 0.4, len(card))
    day, life, spacing = rng.uniform(0, days, len(card)), 2 * np.exp(ease), np.ones(len(card))
    p = 0.3 + 0.2 * np.tanh(ease)
    while (day < days).any():
        correct = rng.random(len(card)) < p
        reviews.append(pl.DataFrame({"student": learner, "card": card, "correct": correct, "day": day}))
        life = np.where(
            correct, life * (1.5 + 3 * (1 - p)) * np.exp(ease / 2), np.maximum(life / 2, np.exp(ease))
        )
        spacing = np.where(correct, spacing * 2.2, 1)
        wait = spacing * rng.lognormal(0, 0.6, len(card))
        day, p = day + wait, 0.05 + 0.93 * 0.5 ** (wait / life)
    return (
        pl.concat(reviews)
        .filter(pl.col("day") < days)
        .select(
            "student",
            "correct",
            exercise=pl.format("{}-{}", "student", "card"),
            start=((FIRST_DAY + pl.col("day") * DAY) * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
        )
    )


def table_of(log: Path) -> pl.DataFrame:
    made = {"dozen": lambda: simulate(12, seed=5, answers=3000), "flashcards": flashcards}.get(name_of(log))
    return read_log(made() if made else log).table


def without_copies(table: pl.DataFrame, seconds: float) -> pl.DataFrame:
    """Less each answer that repeats, in exercise, outcome and time, one so many seconds before it."""
    same = ["student", "exercise", "correct", "answer_time"]
    earlier = table.select(*same, first="start")
    wait = (pl.col("start") - pl.col("first")).dt.total_milliseconds() / 1000
    copies = table.join(earlier, same).filter((wait - seconds).abs() <= 1)
    kept = table.join(copies, ["student", "order"], "anti", maintain_order="left")
    return kept.with_columns(order=pl.int_range(pl.len()).over("student"))


def compare(log: Path, seeds: int, rivals: list[str], copies: float | None) -> None:
    table, each, chances = table_of(log), [], []
    plan = Plan.of(table)
    if copies:
        kept = without_copies(table, copies)
        show(log=name_of(log), copies=len(table) - len(kept))
        table = kept
    for seed in range(seeds):
        began, done = time.process_time(), backtest(table, OURS, Settings(seed=seed), plan)
        rows, seconds = done.rows, time.process_time() - began
        parts = {name: rows.filter(chosen) for name, chosen in SLICES.items() if name != "all"}
        aucs = {name: metrics.auc(own["correct"], own["p"]) for name, own in parts.items() if len(own)}
        each.append(done.figures() | aucs | {"cpu_seconds": seconds})
        chances.append(rows["p"])
    means = {name: np.mean([figures[name] for figures in each]) for name in each[0]}
    together = metrics.auc(rows["correct"], np.mean(chances, 0))
    show(log=name_of(log), **means, seeds=[figures["auc"] for figures in each], mean_of_seeds=together)
    for rival in rivals:
        p = (
            trees.backtest(table, plan)
            if rival == "trees"
            else backtest(table, rival, Settings(), plan).rows["p"]
        )
        lead = auc_lead(rows.with_columns(p=chances[0], rival=p), "p", "rival")
        scores = metrics.score(rows["correct"], p)
        show(log=name_of(log), rival=rival, **scores, lead=lead.mean, interval=[lead.low, lead.high])


def ablate(log: Path, seeds: int, parts: list[str]) -> None:
    """On the latest answers before the cut. `clock` takes away the intervals too."""
    table = table_of(log)
    fold = Fold.by_time(table.filter(Timeline.of(table).before(Plan.of(table).cuts[0])))
    blind = {
        name: part.with_columns(pl.col("interval") * 0).drop("statistics", "clock", "seconds")
        for name, part in fold.features.items()
    }
    for part in parts:
        own, model = (
            replace(fold, features=blind) if part == "clock" else fold,
            ModelSettings(options=WITHOUT[part]),
        )
        fits = [own.fit(OURS, Settings(seed=seed, model=model)) for seed in range(seeds)]
        show(
            log=name_of(log),
            without=part,
            valid_auc=np.mean([fit.notes["result"]["valid_auc"] for fit in fits]),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rivals", nargs="*", default=["trees", "elo"])
    parser.add_argument(
        "--ablate", nargs="*", choices=list(WITHOUT), help="on the end of the training period"
    )
    parser.add_argument(
        "--copies", type=float, metavar="SECONDS", help="leave out answers recorded again so late"
    )
    given = parser.parse_args()
    for log in given.logs:
        if given.ablate is None:
            compare(log, given.seeds, given.rivals, given.copies)
        else:
            ablate(log, given.seeds, given.ablate or list(WITHOUT))


if __name__ == "__main__":
    main()
