"""A backtest's folder: one self-contained page, its chart, and the figures behind both."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib import dates
from matplotlib.figure import Figure

from lfekt.evaluation import backtest, metrics
from lfekt.evaluation.backtest import Plan
from lfekt.evaluation.intervals import auc_lead
from lfekt.features.periods import WHOLE, date_of
from lfekt.files import atomic_write
from lfekt.reports import drawing, pages

PAGE, SUMMARY, CHART, PERIODS = "report.html", "summary.json", "chart.svg", "periods.csv"
HEADER = ("answers", "", "model", "AUC", "95% interval", "log loss", "calibration error")
WEEK = 7 * 86_400_000_000
NEAR = 26  # periods before and after those that are drawn, so that a stray date does not squeeze the chart
FEWEST = 100  # answers in a period whose scores are drawn


def _periods(models: Mapping[str, pl.DataFrame], plan: Plan) -> pl.DataFrame:
    """Each model's scores by week from the first cut or, with no clock, by twentieth of a history."""
    width, found = WEEK if plan.timed else WHOLE // 20, []
    for model, rows in models.items():
        begins = (pl.col("placed") - plan.cuts[0]) // width * width + plan.cuts[0]
        for (begin,), own in rows.sort("placed").group_by(begins, maintain_order=True):
            about = {
                "from": date_of(begin) if plan.timed else begin / WHOLE,
                "model": model,
                "answers": len(own),
            }
            means = {"share_right": own["correct"].mean(), "mean_p": own["p"].mean()}
            found.append(about | means | metrics.score(own["correct"], own["p"]))
    return pl.DataFrame(found).fill_nan(None)


def _chart(periods: pl.DataFrame, plan: Plan) -> Figure:
    figure = Figure((9, 6))
    auc, level, counts = figure.subplots(3, sharex=True, height_ratios=(3, 3, 1.5))
    width = 7 if plan.timed else 5  # days, or per cent
    for (model,), own in periods.group_by("model", maintain_order=True):
        left = dates.date2num(own["from"].to_list()) if plan.timed else 100 * own["from"].to_numpy()
        shown = (own["answers"] >= min(FEWEST, own["answers"].to_numpy().max())).to_numpy()
        x = left[shown] + width / 2
        auc.plot(x, own["auc"].to_numpy()[shown], "o-", ms=4, label=model)
        level.plot(x, own["mean_p"].to_numpy()[shown], "o-", ms=4)
    level.plot(x, own["share_right"].to_numpy()[shown], "k_", ms=12, mew=2, label="share right")
    counts.bar(left + width / 2, own["answers"], 0.9 * width, color=drawing.GREY)
    counts.set_xlim(
        max(left[0], x[0] - NEAR * width) - width / 4, min(left[-1], x[-1] + NEAR * width) + 1.25 * width
    )
    for axes, label in (auc, "AUC"), (level, "mean chance"), (counts, "answers"):
        axes.set_ylabel(label)
    counts.set_xlabel("week" if plan.timed else "per cent of the student's history")
    if plan.timed:
        counts.xaxis.set_major_locator(locator := dates.AutoDateLocator())
        counts.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    figure.legend(loc="outside right upper")
    figure.align_ylabels()
    return figure


def _shown(value: float, sign: str = "") -> str:
    return f"{value:{sign}.4f}" if math.isfinite(value) else "-"


def _span(low: float, high: float, sign: str = "") -> str:
    return f"{_shown(low, sign)} to {_shown(high, sign)}" if math.isfinite(low) else "-"


def _rows(slices: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, ...]]:
    """Under HEADER. A slice that holds every answer, or none, would say nothing."""
    rows: list[tuple[str, ...]] = []
    counts = {name: each["answers"] for name, each in next(iter(slices.values())).items()}
    for name in (name for name, count in counts.items() if name == "all" or count < counts["all"]):
        for place, (model, own) in enumerate(slices.items()):
            each, heading = own[name], ("", "") if place else (name, f"{counts[name]:,}")
            scores = _shown(each["auc"]), _span(each["auc_low"], each["auc_high"]), _shown(each["log_loss"])
            rows.append((*heading, model, *scores, _shown(each["calibration_error"])))
    return rows


def _leads(models: Mapping[str, pl.DataFrame]) -> tuple[dict[str, Any], list[str]]:
    """Of the first model over each other, paired by student: as figures, and in words."""
    (first, own), *others = models.items()
    leads = {name: auc_lead(own.with_columns(rival=rows["p"]), "p", "rival") for name, rows in others}
    return {name: lead._asdict() for name, lead in leads.items()}, [
        f"AUC of {first} less that of {name}: {_shown(lead.mean, '+')} "
        f"(95% interval {_span(lead.low, lead.high, '+')})"
        for name, lead in leads.items()
    ]


def write(dataset: str, models: Mapping[str, pl.DataFrame], plan: Plan, out: Path) -> None:
    """`models` has each one's `Backtest.rows`."""
    slices, periods = {model: backtest.slices(rows) for model, rows in models.items()}, _periods(models, plan)
    leads, words = _leads(models)
    summary = {"slices": slices, "rows": _rows(slices), "leads": leads, "words": words}
    with atomic_write(out) as draft, drawing.style():
        draft.mkdir()
        _chart(periods, plan).savefig(draft / CHART)
        periods.write_csv(draft / PERIODS)
        shown = {"dataset": dataset, "plan": plan, "header": HEADER, "chart": drawing.embedded(draft / CHART)}
        pages.write("backtest.html", draft / PAGE, **shown, **summary, fewest=FEWEST)
        (draft / SUMMARY).write_text(json.dumps(summary, indent=1))
