"""A study's folder: one self-contained page, tables as CSV and LaTeX, and figures as SVG and PDF."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from lfekt import pages
from lfekt.bundle import Bundle
from lfekt.data.ingest import read_report
from lfekt.files import whole
from lfekt.settings import Settings, as_layer
from lfekt.study import figures, inspection, tables
from lfekt.study.plan import PAPER, Study
from lfekt.study.statistics import Scores, interval
from lfekt.text import columns

PAGE, SUMMARY = "report.html", "summary.json"
_INPUTS = {"interval": "timestamps", "answer_time": "answer times", "hints": "hints"}


@dataclass(frozen=True)
class Section:
    name: str  # of its files
    title: str
    note: str
    table: tables.Table | None = None
    figure: Figure | None = None

    @classmethod
    def of(cls, table: tables.Table, figure: Figure | None = None) -> "Section":
        return cls(table.name, table.title, table.note, table, figure)


def _protocol(study: Study, tested: pl.LazyFrame) -> str:
    students, answers = tested.select(pl.col("student").n_unique(), pl.len()).collect().row(0)
    folds = len(study.results[0].bundles)
    split = "the given split" if study.settings.split else "a 30% test split by student"
    histories = (
        "histories cut into windows" if study.settings.train.evaluate_in_windows else "whole histories"
    )
    return (
        f"All {answers:,} answers of {students:,} test students, one prediction each; {split}; "
        f"{f'mean of {folds} folds' if folds > 1 else 'one fit'}; {histories}; chosen on validation students."
    )


def _sections(
    study: Study, scores: list[Scores], reference: Scores, tested: pl.LazyFrame
) -> Iterator[Section]:
    models, bundle = [s for s in scores if s.result.arm.compared], Bundle.load(reference.result.bundles[0])
    yield Section.of(tables.results(models, reference), figures.comparison(models))
    yield Section.of(tables.slices(models))
    note = "Each point is a tenth of a model's predictions. On the diagonal, chances come true."
    yield Section("calibration", "Calibration", note, figure=figures.calibration(models))
    if variants := [s for s in scores if s.result.arm.ablation]:
        missing = [words for name, words in _INPUTS.items() if name not in bundle.notes["inputs"]]
        lacking = f"This log has no {' and no '.join(missing)}." if missing else ""
        yield Section.of(
            tables.ablations(variants, reference, lacking), figures.ablations(variants, reference)
        )
    if variants := [s for s in scores if s.result.arm.length]:
        yield Section.of(tables.lengths(variants, reference), figures.lengths(variants))
    if journey := inspection.journey(bundle, tested):
        note = (
            f"One test student's first answers, as {reference.name} follows them. Mastery is the chance of a "
            "right answer to a typical exercise of the concept."
        )
        yield Section("knowledge", "Knowledge state", note, figure=figures.knowledge(journey))
    if found := inspection.exercise_map(bundle, pl.scan_parquet(study.interactions, glob=False)):
        note = (
            f"t-SNE of the {len(found.concepts):,} most answered exercises in {reference.name}, coloured by "
            "concept. A unit is computed from the concept's embedding, so its clusters are in part built in."
        )
        yield Section("exercises", "Exercises", note, figure=figures.exercises(found))
    if study.trials:
        yield Section.of(tables.tuning(study.trials))


def _save(section: Section, folder: Path) -> str | None:
    """Write its files, and return its figure as an address that holds the image."""
    if section.table:
        frame = pl.DataFrame(section.table.figures).fill_nan(None)
        frame.write_csv(folder / f"{section.name}.csv")
        (folder / f"{section.name}.tex").write_text(section.table.latex(), encoding="utf-8")
    if section.figure is None:
        return None
    for kind in "pdf", "svg":
        section.figure.savefig(folder / f"{section.name}.{kind}")
    return (
        "data:image/svg+xml;base64,"
        + base64.b64encode((folder / f"{section.name}.svg").read_bytes()).decode()
    )


def write(study: Study, out: Path) -> None:
    scores = [Scores.of(result) for result in study.results]
    models = {each.name: each for each in scores if each.result.arm.compared}
    chosen = max(models.values(), key=lambda each: np.nan_to_num(each.mean["valid_auc"]))
    reference = models.get(PAPER, chosen)
    members = pl.scan_parquet(study.split, glob=False).filter(fold=0, part="test")
    tested = pl.scan_parquet(study.interactions, glob=False).join(
        members, "student", "semi", maintain_order="left"
    )
    bounds = tables.span(*interval(chosen.draws["auc"]))
    headline = f"{chosen.name}: test AUC {chosen.mean['auc']:.4f} (95% interval {bounds})"
    protocol, defaults = _protocol(study, tested), as_layer(Settings())
    changed = {k: v for k, v in as_layer(study.settings).items() if v != defaults.get(k) and k != "models"}
    with whole(out) as draft, figures.style():
        draft.mkdir()
        sections = [(each, _save(each, draft)) for each in _sections(study, scores, reference, tested)]
        about = {"dataset": study.dataset, "headline": headline, "protocol": protocol}
        log = read_report(study.interactions).lines()
        pages.write("study.html", draft / PAGE, **about, sections=sections, log=log, settings=changed)
        main = tables.results(list(models.values()), reference)
        summary = about | {"best": chosen.name, "lines": [*columns(main.header, main.rows), main.note]}
        summary_text = json.dumps(summary | {"models": {each.name: each.mean for each in scores}}, indent=1)
        (draft / SUMMARY).write_text(summary_text.replace(": NaN", ": null"))
