"""From a raw file to features. The logs are simulated, unless `--real` names one.

    python -m benchmarks.ingest scale    # ASSISTments 2012's layout, at a tenth of its size and at all of it
    python -m benchmarks.ingest files    # 200 and 2,000 daily files
    python -m benchmarks.ingest peer     # a million rows in the 2009 layout, against pyKT's preprocessing

Each figure comes from a new process and includes its imports. `scale` needs 4 GB of free disk.
"""

import argparse
import contextlib
import io
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.peers import peer

MILLION = 1_000_000
Stages = Callable[..., Iterator[str]]  # yields the name of each stage as it ends


def simulated(path: Path, layout: str, students: int, sizes: dict[str, int]) -> Iterator[str]:
    from lfekt.simulation import layouts, learners

    if not path.exists():
        layouts.write(learners.simulate(students, **sizes), layout, path)
    yield "simulate"


def ours(log: Path, out: Path, folds: int, validated: bool) -> Iterator[str]:
    import polars as pl

    from lfekt import environment
    from lfekt.data.ingest import ingest
    from lfekt.data.reading import from_json
    from lfekt.evaluation.folds import FEATURES, Fold
    from lfekt.features.splits import split_students

    environment.prepare()
    table = out / "interactions.parquet"
    yield f"ingest of {(report := ingest(log, table)).rows_in:,} rows"
    rows = pl.scan_parquet(table)
    split = split_students(rows, 5)
    for fold in range(folds):
        Fold.of(rows, split, fold).save(out / f"fold-{fold}")
    yield f"split, and features of {folds} fold(s)"
    if validated:
        from lfekt.expectations import frames
        from lfekt.expectations.runner import screen, validate

        if failure := screen(rows, from_json(report.reading)).failure:
            raise SystemExit(str(failure))
        yield "leak screen"
        subjects = {"the table": frames.interactions(table)}
        subjects |= {
            f"fold {fold}": frames.features(out / f"fold-{fold}" / FEATURES) for fold in range(folds)
        }
        for name, subject in subjects.items():
            if failure := validate(subject, name).failure:
                raise SystemExit(f"{name}: {failure}")
            yield f"validation of {name}"


def pykt(log: Path, out: Path) -> Iterator[str]:
    """The three calls of pyKT's `examples/data_preprocess.py`, with its defaults."""
    import pandas

    # pyKT is written for pandas 1, which held text as objects and gave bare keys for a list of one column.
    pandas.set_option("future.infer_string", False)
    groupby = pandas.DataFrame.groupby
    pandas.DataFrame.groupby = lambda frame, by, **options: groupby(frame, by[0], **options)
    lines, config = str(out / "data.txt"), out / "config.json"
    config.write_text("")
    for module, function, arguments in (
        ("assist2009_preprocess", "read_data_from_csv", (str(log), lines)),
        ("split_datasets", "main", (str(out), lines, "assist2009", str(config))),
        ("split_datasets_que", "main", (str(out), lines, "assist2009", str(config))),
    ):
        with contextlib.redirect_stdout(io.StringIO()):
            getattr(peer(f"pykt.preprocess.{module}"), function)(*arguments)
        yield module


def _timed(stages: Stages, *arguments: Any) -> list[tuple[str, float, float, float]]:
    """Each stage with the seconds, the CPU seconds and the peak gigabytes so far."""
    began = time.perf_counter()
    return [
        (name, time.perf_counter() - began, time.process_time(), _peak_gigabytes())
        for name in stages(*arguments)
    ]


def _peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure(title: str | None, stages: Stages, *arguments: Any) -> list[float]:
    """Run in a new process, and return the seconds that had passed by the end of each stage."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(_timed, stages, *arguments).result()
    if title:
        print(f"\n{title:<44}{'seconds':>9}{'CPU s':>9}{'peak GB':>9}  (all so far)")
        for name, seconds, cpu, peak in figures:
            print(f"  {name:<42}{seconds:9.1f}{cpu:9.1f}{peak:9.2f}", flush=True)
    return [seconds for _, seconds, _, _ in figures]


def scale(logs: Path, out: Path) -> None:
    totals = []
    for students in (4_674, 46_740):
        log = logs / f"assist2012-{students}.csv"
        measure(
            None,
            simulated,
            log,
            "assist2012",
            students,
            {"answers": 131, "exercises": 50_000, "concepts": 265},
        )
        totals.append(measure(f"{log.stat().st_size / 1e9:.2f} GB", ours, log, out, 1, True)[-1])
    print(f"\nTen times the rows take {totals[1] / totals[0]:.1f} times as long.")


def daily(folder: Path, days: int, columns: list[str]) -> Iterator[str]:
    import polars as pl

    from lfekt.simulation.learners import simulate

    rows = simulate(days * 5, answers=100).sort("start").with_columns(pl.col("concepts").list.join("|"))
    folder.mkdir(exist_ok=True)
    for day, part in enumerate(rows.select(columns).iter_slices(len(rows) // days + 1)):
        part.write_csv(folder / f"{day}.csv")
    yield "simulate"


def read(folder: Path) -> Iterator[str]:
    from lfekt.data.ingest import read_log

    yield f"{len(read_log(folder).table):,} answers"


def many_files(logs: Path) -> None:
    bare = ["student", "exercise", "concepts", "correct"]
    for name, columns in ("timed", [*bare, "start", "answer_time"]), ("untimed", bare):
        seconds = []
        for days in 200, 2000:
            measure(None, daily, folder := logs / f"{name}-{days}", days, columns)
            seconds.append(measure(f"{days:,} {name} files", read, folder)[-1])
        print(f"\nTen times the files take {seconds[1] / seconds[0]:.1f} times as long.")


def repeated(real: Path, path: Path) -> Iterator[str]:
    """A million rows of a real log, which is repeated under new student and order ids."""
    import polars as pl

    rows = pl.read_csv(real, infer_schema=False, encoding="utf8-lossy")
    ids = pl.col("user_id", "order_id").cast(pl.Int64)
    copies = [rows.with_columns(ids + copy * 10**8) for copy in range(MILLION // len(rows) + 1)]
    pl.concat(copies).head(MILLION).write_csv(path)
    yield "repeat"


def against_pykt(logs: Path, out: Path, real: Path | None) -> None:
    utf8 = out / "log.csv"  # pyKT stops at the layout's own encoding
    if real:
        measure(None, repeated, real, utf8)
    else:
        log = logs / "assist2009.csv"
        measure(
            None, simulated, log, "assist2009", 11_000, {"answers": 80, "exercises": 17_000, "concepts": 120}
        )
        utf8.write_text(log.read_text("latin-1"), "utf-8")
    mine = measure("lfekt", ours, utf8, out, 5, False)[-1]
    _, by_concept, both = measure("pyKT", pykt, utf8, out)
    print(f"\n{both / mine:.1f} times as fast; {by_concept / mine:.1f} without pyKT's question-level files.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["scale", "files", "peer"])
    parser.add_argument("--logs", type=Path, help="a folder that keeps the simulated logs between runs")
    parser.add_argument("--real", type=Path, help="a log in the 2009 layout for `peer` to repeat")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        if arguments.case == "scale":
            scale(arguments.logs or out, out)
        elif arguments.case == "files":
            many_files(arguments.logs or out)
        else:
            against_pykt(arguments.logs or out, out, arguments.real)


if __name__ == "__main__":
    main()
