"""A study's tables. Each has its figures in full, for CSV, and its cells as they are shown."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lfekt.evaluation.intervals import DRAWS, Difference, interval
from lfekt.evaluation.study.plan import ABLATIONS, Trial
from lfekt.evaluation.study.statistics import SLICES, Scores
from lfekt.evaluation.study.tuning import best

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": "$<$", ">": "$>$", "±": r"$\pm$", "†": r"$\dagger$", "–": "--"}
_LATEX |= {char: "\\" + char for char in "&%$#_{}"}


def latex(text: str) -> str:
    return re.sub(".", lambda found: _LATEX.get(found[0], found[0]), text)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    cells: list[dict[str, str]] = field(default_factory=list)  # none for a figure that stands alone
    figures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def header(self) -> list[str]:
        return list(self.cells[0])

    @property
    def rows(self) -> list[list[str]]:
        return [list(row.values()) for row in self.cells]

    def latex(self) -> str:
        # The braces keep a row that begins with [ or * from being read as a part of the \\ before it.
        header, *rows = ("{}" + " & ".join(map(latex, row)) + r" \\" for row in (self.header, *self.rows))
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{latex(f'{self.title}. {self.note}')}}}"]
        lines += [rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\hline", header, r"\hline", *rows]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def number(value: float, form: str = ".4f") -> str:
    return format(value, form) if math.isfinite(value) else "–"


def span(low: float, high: float, form: str = ".4f") -> str:
    return f"{low:{form}} to {high:{form}}" if math.isfinite(low) else "–"


def _spread(scores: Scores, metric: str) -> str:
    spread = scores.spread[metric]
    return number(scores.mean[metric]) + f" ± {spread:.4f}" * math.isfinite(spread)


def marks(difference: Difference) -> str:
    """The paper's stars where the model is worse than the reference, and daggers where it is better."""
    return ("†" if difference.mean > 0 else "*") * sum(difference.p_value < level for level in (0.05, 0.01))


def _figures(scores: Scores, reference: Scores) -> dict[str, Any]:
    found: dict[str, Any] = {"model": scores.result.arm.model}
    for metric in "auc", "acc":
        low, high = interval(scores.draws[metric])
        found |= {metric: scores.mean[metric], f"{metric}_sd": scores.spread[metric]}
        found |= {f"{metric}_low": low, f"{metric}_high": high}
        names = (f"{metric}_difference{part}" for part in ("", "_low", "_high", "_p"))
        found |= dict(zip(names, scores.against(reference, metric), strict=True))
    return found | {name: scores.mean[name] for name in ("log_loss", "calibration_error", "train_seconds")}


def _compared(scores: Scores, reference: Scores) -> dict[str, str]:
    auc, acc = (scores.against(reference, metric) for metric in ("auc", "acc"))
    difference = f"{auc.mean:+.4f} ({span(auc.low, auc.high, '+.4f')})"
    return {
        "AUC": _spread(scores, "auc") + marks(auc),
        f"AUC less {reference.name}'s (95%)": "" if scores is reference else difference,
        "accuracy": _spread(scores, "acc") + marks(acc),
    }


def _legend(reference: Scores) -> str:
    folds = len(reference.result.bundles)
    return f"Mean ± standard deviation over {folds} folds. " * (folds > 1) + (
        f"* and **: {reference.name} is better, with p < 0.05 and p < 0.01; † and ††: it is worse. "
        f"Paired bootstrap over the test students, {DRAWS:,} draws; it allows neither for the number of "
        "models nor for the luck of a seed."
    )


def results(models: Sequence[Scores], reference: Scores) -> Table:
    cells = [
        {"model": scores.name}
        | _compared(scores, reference)
        | {
            "log loss": number(scores.mean["log_loss"]),
            "calibration error": number(scores.mean["calibration_error"]),
            "train s": number(scores.mean["train_seconds"], ".0f"),
        }
        for scores in models
    ]
    return Table("results", "Prediction", _legend(reference), cells, [_figures(s, reference) for s in models])


def slices(models: Sequence[Scores]) -> Table:
    columns = {"auc": "all answers", "auc_within_exercises": "within exercises"}
    columns |= {f"auc_{name}": title for name, title in SLICES.items()}
    counts = {f"answers_{name}": models[0].mean[f"answers_{name}"] for name in SLICES}
    note = (
        "Within exercises, only answers to the same exercise are compared, so knowing its difficulty earns "
        "nothing. The slices hold {:,.0f} first attempts at an exercise, {:,.0f} of students' first ten "
        "answers, and {:,.0f} answers to exercises that no training student met."
    ).format(*counts.values())
    cells = [{"model": s.name} | {title: number(s.mean[k]) for k, title in columns.items()} for s in models]
    figures = [{"model": s.name} | {key: s.mean[key] for key in columns} | counts for s in models]
    return Table("slices", "AUC by slice", note, cells, figures)


def ablations(variants: Sequence[Scores], reference: Scores, lacking: str) -> Table:
    rows = [reference, *variants]
    cells = [{"model": s.name, "change": ABLATIONS.get(s.name, "")} | _compared(s, reference) for s in rows]
    note = f"{_legend(reference)} {lacking}".strip()
    return Table("ablations", "Ablations", note, cells, [_figures(s, reference) for s in rows])


def lengths(variants: Sequence[Scores], reference: Scores) -> Table:
    cells: dict[int | None, dict[str, str]] = {}
    for scores in variants:
        arm = scores.result.arm
        row = cells.setdefault(arm.length, {"length": str(arm.length)})
        row |= {
            f"{arm.model} AUC": _spread(scores, "auc"),
            f"{arm.model} accuracy": number(scores.mean["acc"]),
        }
    figures = [{"length": s.result.arm.length} | _figures(s, reference) for s in variants]
    note = "Histories are cut to each length, in training and in scoring. Every answer is still scored."
    return Table("lengths", "Sequence length", note, list(cells.values()), figures)


def tuning(searches: dict[str, list[Trial]]) -> Table:
    def described(trial: Trial) -> str:
        return ", ".join(f"{key}={str(x).lower()}" for key, x in trial.changes.items()) or "defaults"

    cells = [
        {
            "model": model,
            "with defaults": number(trials[0].training.valid_auc),
            "tuned": number(best(trials).training.valid_auc),
            "settings": described(best(trials)),
        }
        for model, trials in searches.items()
    ]
    figures = [
        {"model": model, "trial": n, "valid_auc": trial.training.valid_auc, "settings": described(trial)}
        for model, trials in searches.items()
        for n, trial in enumerate(trials)
    ]
    note = f"AUC on the first fold's validation students, after {len(figures) // len(cells)} trials a model."
    return Table("tuning", "Tuning", note, cells, figures)
