"""Commands that use a trained model."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lfekt.cli.options import Command, logs_argument, settings_options
from lfekt.errors import LfektError

if TYPE_CHECKING:
    import polars as pl

    from lfekt.data.combining import Log
    from lfekt.tracing.tracer import Tracer

TABLES, PAGES = (".parquet", ".csv"), (".html", ".htm")
at_option = click.option(
    "--at", metavar="TIME", help="A date or time, as of which to take mastery.  [default: each last answer]"
)


def _on_log(ending: str, *suffixes: str) -> Callable[[Command], Command]:
    """Add LOG..., --model and --out. The command gets the loaded `tracer` and the `log` as read."""

    def decorate(command: Command) -> Command:
        @logs_argument
        @click.option(
            "--model",
            "--bundle",
            "source",
            metavar="MODEL",
            help="A bundle's folder, models:/DATASET@champion, or starter.  "
            "[default: the dataset's champion, or else the starter]",
        )
        @click.option("--dataset", metavar="NAME", help="The dataset's name.  [default: the first log's]")
        @click.option(
            "--out",
            type=Path,
            metavar="FILE",
            help=f"A {' or '.join(suffixes)} file.  [default: LOG-{ending}]",
        )
        @click.option(
            "--live", is_flag=True, help="Learn the exercises from the log too, as the starter always does."
        )
        @settings_options
        @functools.wraps(command)
        def loaded(
            logs: tuple[str, ...],
            source: str | None,
            dataset: str | None,
            out: Path | None,
            live: bool,
            given: dict[str, Any],
            **rest: Any,
        ) -> None:
            from lfekt.training.fitting import threads
            from lfekt.workspace import check_name, name_after

            dataset = check_name(dataset or name_after(logs[0]))
            out = _checked(out or _named_after(logs, dataset, ending), logs, suffixes)
            tracer = _tracer(source, dataset, given)
            log = tracer.read(logs)
            if live and not tracer.learns:
                raise LfektError("--live needs a lfekt-plus or elo that was trained on a log with a clock.")
            if live and not tracer.predictor.blank:
                tracer = tracer.using(tracer.statistics(log))
            for line in [*log.report.lines(), *_notes(tracer, log, rest.get("at"), live)]:
                click.echo(line, err=True)
            with threads(1):  # on a busy machine, torch's threads mostly wait for each other
                command(tracer=tracer, log=log, out=out, **rest)

        return loaded

    return decorate


def _named_after(logs: tuple[str, ...], dataset: str, ending: str) -> Path:
    if any(Path.cwd().is_relative_to(Path(log).resolve()) for log in logs):
        raise LfektError("A result written here would lie among the logs: name another place with --out.")
    stem = Path(logs[0].removesuffix(".gz")).stem if Path(logs[0]).is_file() else dataset
    return Path(f"{stem}-{ending}")


def _checked(out: Path, logs: tuple[str, ...], suffixes: tuple[str, ...]) -> Path:
    from lfekt.data.sources import log_files

    if out.suffix.lower() not in suffixes or out.is_dir():
        raise LfektError(f"--out must name a {' or '.join(suffixes)} file, not {out}")
    if out.exists() and any(out.samefile(path) for path in log_files(logs) if isinstance(path, Path)):
        raise LfektError(f"{out} is one of the logs; write the result somewhere else")
    return out


def _tracer(source: str | None, dataset: str, given: dict[str, Any]) -> "Tracer":
    """The starter has no reading of its own, so it takes the dataset's settings."""
    from lfekt.settings import read_file, resolve
    from lfekt.tracing.loading import champion_of
    from lfekt.tracing.tracer import Tracer
    from lfekt.training.bundle import STARTER
    from lfekt.workspace import Workspace

    if source is None:
        source = champion_of(dataset)
        chosen = source or f"the starter, which needs no training. The dataset {dataset} has no champion."
        click.echo(f"Model: {chosen}", err=True)
    if source not in (None, STARTER):
        return Tracer.load(source, resolve(given).data)
    own = Workspace.locate().dataset(dataset).settings_file
    return Tracer.load(STARTER, resolve(read_file(own) if own.exists() else {}, given).data)


def _notes(tracer: "Tracer", log: "Log", at: str | None, live: bool) -> Iterator[str]:
    encoder = tracer.bundle.encoder
    new = 1 - log.table["exercise"].is_in(encoder.exercises).sum() / max(len(log.table), 1)
    if new >= 0.05 and encoder.exercises:
        cure = " With --live it learns them from the log." if tracer.learns and not live else ""
        yield f"Note: {new:.0%} of these answers are to exercises that the model was not trained on.{cure}"
    if at and not (tracer.timed and log.report.found["start"]):
        untimed = "the model's training log" if log.report.found["start"] else "this log"
        yield f"Note: {untimed} has no timestamps, so --at cannot show forgetting."


def _write(table: "pl.DataFrame", out: Path, what: str) -> None:
    from lfekt.data.writing import write_table

    write_table(table, out)
    click.echo(f"Wrote {out}: {len(table):,} {what} for {table['student'].n_unique():,} students")


@click.command()
@_on_log("predictions.csv", *TABLES)
def predict(tracer: "Tracer", log: "Log", out: Path) -> None:
    """Predict each answer of a log from those before it."""
    _write(tracer.predict_table(log), out, "predictions")


@click.command()
@_on_log("mastery.csv", *TABLES)
@at_option
@click.option("--all-concepts", is_flag=True, help="Include the concepts that a student has not met.")
def mastery(tracer: "Tracer", log: "Log", out: Path, at: str | None, all_concepts: bool) -> None:
    """Write each student's mastery of each concept."""
    _write(tracer.mastery_table(log, at, all_concepts=all_concepts), out, "rows of mastery")


@click.command()
@_on_log("exercises.csv", *TABLES, *PAGES)
@click.option("--title", default="Exercises", show_default=True, help="Of the page.")
def exercises(tracer: "Tracer", log: "Log", out: Path, title: str) -> None:
    """Write each exercise's difficulty and discrimination, as a table or as a page."""
    from lfekt.data.writing import write_table

    if out.suffix.lower() in PAGES:
        click.echo(f"Wrote {tracer.exercise_report(log, out, title=title)}")
        return
    write_table(table := tracer.exercise_table(log), out)
    click.echo(f"Wrote {out}: {len(table):,} exercise(s), {(table['flag'] != '').sum():,} flagged")


@click.command()
@_on_log("report.html", *PAGES)
@at_option
@click.option("--title", default="Class report", show_default=True)
def report(tracer: "Tracer", log: "Log", out: Path, at: str | None, title: str) -> None:
    """Write a page on a class for its teacher."""
    click.echo(f"Wrote {tracer.report(log, out, at, title=title)}")
