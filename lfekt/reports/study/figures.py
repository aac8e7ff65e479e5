"""A study's figures. Draw and save them inside `drawing.style`."""

import textwrap
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lfekt.evaluation.intervals import interval
from lfekt.evaluation.study.plan import ABLATIONS
from lfekt.evaluation.study.statistics import Scores
from lfekt.reports.drawing import GREY
from lfekt.reports.study.inspection import ExerciseMap, Journey
from lfekt.text import one_line

METRICS = {"auc": "AUC", "acc": "accuracy"}
COLOURED_CONCEPTS = 7


def _label(name: str) -> str:
    return textwrap.wrap(one_line(name), 36, max_lines=1, placeholder="…")[0] if name.strip() else ""


def comparison(models: Sequence[Scores]) -> Figure:
    figure = Figure((9, 0.8 + 0.25 * len(models)))
    for axes, (metric, title) in zip(figure.subplots(1, 2, sharey=True), METRICS.items(), strict=True):
        rows = -np.arange(len(models))
        axes.hlines(rows, *np.transpose([interval(scores.draws[metric]) for scores in models]), GREY, lw=3)
        axes.plot([scores.mean[metric] for scores in models], rows, "o")
        axes.set_yticks(rows, [_label(scores.name) for scores in models])
        axes.set_xlabel(f"{title}, with its 95% interval")
    return figure


def ablations(variants: Sequence[Scores], whole: Scores) -> Figure:
    figure = Figure((9, 2.6))
    for axes, (metric, title) in zip(figure.subplots(1, 2, sharey=True), METRICS.items(), strict=True):
        mean, low, high, _ = np.transpose([scores.against(whole, metric) for scores in variants])
        rows = -np.arange(len(variants))
        axes.barh(rows, mean, 0.6, tick_label=[f"{s.name}: {ABLATIONS[s.name]}" for s in variants])
        axes.hlines(rows, low, high, "black", lw=1)
        axes.axvline(0, color=GREY, lw=1)
        axes.locator_params("x", nbins=5)
        axes.set_xlabel(f"change in {title}, with its 95% interval")
    return figure


def lengths(variants: Sequence[Scores]) -> Figure:
    figure, steps = Figure((9, 3)), sorted({scores.result.arm.length or 0 for scores in variants})
    for axes, (metric, title) in zip(figure.subplots(1, 2), METRICS.items(), strict=True):
        for model in dict.fromkeys(scores.result.arm.model for scores in variants):
            own = [scores for scores in variants if scores.result.arm.model == model]
            mean, spread = [s.mean[metric] for s in own], np.nan_to_num([s.spread[metric] for s in own])
            axes.errorbar(range(len(steps)), mean, spread, marker="o", label=model)
        axes.set_xticks(range(len(steps)), map(str, steps))
        axes.set(xlabel="sequence length", ylabel=title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure


def calibration(models: Sequence[Scores]) -> Figure:
    columns = min(len(models), 6)
    rows = -(-len(models) // columns)
    figure = Figure((max(1.5 * columns, 3), 0.6 + 1.6 * rows))
    for n, scores in enumerate(models, 1):
        axes = figure.add_subplot(rows, columns, n, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], aspect=1)
        axes.plot([0, 1], [0, 1], color=GREY, lw=1)
        axes.plot(scores.calibration["p"], scores.calibration["correct"], marker=".")
        axes.set_title(_label(scores.name), fontsize=9)
    figure.supxlabel("predicted chance", fontsize=9)
    figure.supylabel("share right", fontsize=9)
    return figure


def knowledge(journey: Journey) -> Figure:
    figure = Figure((9, 1.4 + 0.3 * len(journey.concepts)))
    axes = figure.subplots()
    image = axes.pcolormesh(*map(np.arange, journey.mastery.shape[::-1]), journey.mastery, cmap="viridis")
    for right, marker, fill, edge in (1, "o", "white", "black"), (0, "X", "black", "white"):
        rows, steps = ([answer[part] for answer in journey.answers if answer[2] == right] for part in (0, 1))
        label = "right answer" if right else "wrong answer"
        axes.scatter(steps, rows, 70, fill, marker=marker, edgecolors=edge, linewidths=0.7, label=label)
    axes.set_yticks(range(len(journey.concepts)), map(_label, journey.concepts))
    axes.set(xticks=range(journey.mastery.shape[1]), xlabel="answers given")
    axes.invert_yaxis()
    figure.colorbar(image, label="mastery", aspect=10, pad=0.02)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def exercises(found: ExerciseMap) -> Figure:
    figure, concepts = Figure((9, 4.6)), np.array(found.concepts)
    commonest = [name for name, _ in Counter(found.concepts).most_common(COLOURED_CONCEPTS)]
    panels = {"exercise embeddings": found.embeddings, "exercise units": found.units}
    for axes, (title, points) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        others = axes.scatter(*points[~np.isin(concepts, commonest)].T, 8, GREY)
        dots = [axes.scatter(*points[concepts == name].T, 14, f"C{n}") for n, name in enumerate(commonest)]
        axes.set(title=title, xticks=[], yticks=[])
    figure.legend([*dots, others], [*map(_label, commonest), "others"], loc="outside lower center", ncols=4)
    return figure
