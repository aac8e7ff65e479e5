"""Commands that make tables and logs."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from lfekt.cli.options import json_option, logs_argument, settings_options
from lfekt.cli.running import show


@click.command()
@logs_argument
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The Parquet file to write.")
@settings_options
@json_option
def ingest(logs: tuple[str, ...], out: Path, given: dict[str, Any], as_json: bool) -> None:
    """Turn raw logs into the interaction table."""
    from lfekt.data import ingest as reading
    from lfekt.settings import resolve

    report = reading.ingest(logs, out, resolve(given).data)
    aside = [f"Rows set aside: {reading.set_aside_path(out)}"] if report.set_aside else []
    show([*report.lines(), *aside, f"Wrote {out}"], asdict(report), as_json)


@click.command()
@click.option(
    "--format",
    "layout",
    default="own",
    show_default=True,
    metavar="NAME",
    help="own, assist2009, assist2009-first, assist2009-collapsed, assist2012, assist2017, assist2017-parts, "
    "datashop-steps, statics2011, kddcup2010, datashop-transactions, 3-line, 4-line or 6-line.",
)
@click.option("--students", default=500, show_default=True)
@click.option("--answers", default=80, show_default=True, help="Mean answers of a student.")
@click.option("--exercises", default=200, show_default=True)
@click.option("--concepts", default=20, show_default=True)
@click.option("--seed", default=0, show_default=True, type=click.IntRange(min=0))
@click.option(
    "--out", required=True, type=click.Path(path_type=Path, dir_okay=False), help="The log to write."
)
def simulate(layout: str, students: int, seed: int, out: Path, **sizes: int) -> None:
    """Write the log of simulated learners."""
    from lfekt.simulation import layouts, learners

    table = learners.simulate(students, seed, **sizes)
    layouts.write(table, layout, out)
    click.echo(f"Wrote {out}: {len(table):,} simulated answers of {students:,} students (format {layout})")
