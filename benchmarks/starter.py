"""The starter on real logs: for one class, on each whole log, and against trained models as a log grows.

python -m benchmarks.starter classes LOG...
python -m benchmarks.starter whole LOG...
python -m benchmarks.starter growth LOG... --figure growth.png
"""

import argparse
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.accuracy import OURS, name_of, show
from lfekt import Tracer
from lfekt.data.ingest import read_log
from lfekt.evaluation import metrics
from lfekt.evaluation.backtest import PAST, backtest
from lfekt.features import clock
from lfekt.features.periods import Timeline
from lfekt.settings import Settings
from lfekt.tracing import logs

CLASS, CLASSES, ANSWERS = 30, 3, 100
SIZES, GROUPS = (5, 10, 30, 100), 24  # students; and the most groups of so many that are averaged
MODELS = (OURS, "starter", "elo", "logistic")


def groups(table: pl.DataFrame, size: int, count: int) -> list[pl.DataFrame]:
    """Students in order of arrival."""
    first = table.with_columns(at=clock.stamps(table)).group_by("student").agg(pl.col("at").min())
    students = first.sort("at", "student")["student"]
    firsts = range(0, max(min(size * count, len(students) - size + 1), 1), size)
    return [table.filter(pl.col("student").is_in(students[at : at + size].implode())) for at in firsts]


def untrained(table: pl.DataFrame) -> np.ndarray:
    """What `lfekt predict --model starter` gives."""
    predictor = Tracer.load("starter").predictor
    return logs.predictions(predictor.using(logs.statistics(predictor, table)), table)["p"].to_numpy()


def running_logits(table: pl.DataFrame) -> np.ndarray:
    """The sum of Mantel-Haenszel logits of the concepts, the exercise, the student, and the student on them.

    It sees every answer with an earlier stamp, ended or not, which the starter may not.
    """
    sums, chances = defaultdict(lambda: [1.0, 1.0]), np.empty(len(table))
    rows = table.with_row_index().with_columns(at=clock.stamps(table)).sort("at", "index")
    for row, student, exercise, concepts, y in rows[
        "index", "student", "exercise", "concepts", "correct"
    ].rows():
        own, logit = concepts or [""], 0.0
        for kind, keys in enumerate((own, [exercise], [student], [(student, each) for each in own])):
            p, found = 1 / (1 + math.exp(-logit)), [sums[kind, key] for key in keys]
            logit += sum(math.log(right / wrong) for right, wrong in found) / len(found)
            for each in found:
                each[1 - y] += abs(y - p)
        chances[row] = 1 / (1 + math.exp(-logit))
    return chances


def later(table: pl.DataFrame, share: float) -> np.ndarray:
    timeline = Timeline.of(table)
    return timeline.since(timeline.cut(share))


def classes(tables: dict[str, pl.DataFrame]) -> None:
    pooled, means = [], []
    for name, table in tables.items():
        scored = []
        for group in groups(table, CLASS, CLASSES):
            group = group.filter(pl.col("order") < ANSWERS)
            rows = group.select("correct", starter=untrained(group), running_logits=running_logits(group))
            scored.append(rows.filter(later(group, 0.5)))
        aucs = {
            each: np.mean([metrics.auc(c["correct"], c[each]) for c in scored]) for each in rows.columns[1:]
        }
        pooled.append(pl.concat(scored))
        means.append(aucs)
        show(log=name, **aucs, calibration_error=_calibration(pooled[-1]))
    show(
        log="all",
        **pl.DataFrame(means).mean().row(0, named=True),
        calibration_error=_calibration(pl.concat(pooled)),
    )


def _calibration(rows: pl.DataFrame) -> float:
    return metrics.score(rows["correct"], rows["starter"])["calibration_error"]


def whole(tables: dict[str, pl.DataFrame]) -> None:
    """On the answers that a backtest scores."""
    for name, table in tables.items():
        scored = later(table, PAST)
        show(log=name, **metrics.score(table["correct"].filter(scored), untrained(table)[scored]))


def growth(tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Each model's mean backtest AUC, for each log and number of students."""
    found = []
    for name, table in tables.items():
        everyone = table["student"].n_unique()
        for size in [*(size for size in SIZES if size < everyone), everyone]:
            each = groups(table, size, GROUPS)
            aucs = {
                model: np.nanmean([backtest(group, model, Settings()).figures()["auc"] for group in each])
                for model in MODELS
            }
            found.append({"log": name, "students": size, "groups": len(each)} | aucs)
            show(**found[-1])
    return pl.DataFrame(found)


def draw(found: pl.DataFrame, out: Path) -> None:
    from matplotlib.figure import Figure

    parts = found.partition_by("log")
    figure = Figure((2.6 * len(parts), 3.3), layout="constrained")
    for axes, rows in zip(figure.subplots(1, len(parts), squeeze=False)[0], parts, strict=True):
        for model, marker in zip(MODELS, "osv^", strict=True):
            axes.plot(rows[model], marker=marker, markersize=4, label=model, zorder=2 + (model == OURS))
        axes.set_xticks(range(len(rows)), [*map(str, rows["students"][:-1]), "all"])
        axes.set(title=f"{rows['log'][0]} ({rows['students'][-1]})", xlabel="students")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    figure.axes[0].set_ylabel("backtest AUC")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(out, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["classes", "whole", "growth"])
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--figure", type=Path, help="where `growth` draws its figure")
    given = parser.parse_args()
    found = {"classes": classes, "whole": whole, "growth": growth}[given.case](
        {name_of(log): read_log(log).table for log in given.logs}
    )
    if given.figure:
        draw(found, given.figure)


if __name__ == "__main__":
    main()
