"""A simulated class as its platform exports it, and the nights on which the files are taken in."""

import polars as pl

from lfekt.retraining import inbox
from lfekt.settings import DataSettings
from lfekt.simulation.learners import simulate


def exported(table):
    rows = table.drop("order", "true_p", "true_skill").sort("start", "student")
    return rows.with_columns(
        pl.col("concepts").list.join("|"), student="pupil-" + pl.col("student") + "@x.org"
    )


ROWS = exported(simulate(120, exercises=40, concepts=5, answers=50))
PAST, WEEK, NEXT = ROWS[:4000], ROWS[4000:5200], ROWS[5200:]


def night(dataset, rebuild=False, **settings):
    """The table's rows, and each file that is not simply known."""
    table, arrivals, _ = inbox.take_in(dataset, DataSettings(**settings), rebuild)
    notable = {file.name: f"{file.status}: {file.reason}".removesuffix(": ") for file in arrivals}
    rows = table.scan().collect() if table else pl.DataFrame()
    return rows, {name: said for name, said in notable.items() if said != "known"}


def arrive(dataset, name, rows, **settings):
    rows.write_csv(dataset.logs / name)
    return night(dataset, **settings)
