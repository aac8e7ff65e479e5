"""A study's folder: one self-contained page, tables as CSV and LaTeX, and figures as SVG and PDF."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from lfekt.data.ingest import read_report
from lfekt.evaluation.intervals import interval
from lfekt.evaluation.study.plan import PAPER, Study
from lfekt.evaluation.study.statistics import Scores
from lfekt.features.splits import answers_in
from lfekt.files import atomic_write
from lfekt.reports import drawing, pages
from lfekt.reports.study import figures, inspection, tables
from lfekt.reports.study.tables import Table
from lfekt.settings import Settings, as_overrides
from lfekt.text import columns
from lfekt.training.bundle import Bundle

PAGE, SUMMARY = "report.html", "summary.json"
_INPUTS = {"interval": "timestamps", "answer_time": "answer times", "hints": "hints"}


Section = tuple[Table, Figure | None]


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
    yield tables.results(models, reference), figures.comparison(models)
    yield tables.slices(models), None
    note = "Each point is a tenth of a model's predictions. On the diagonal, chances come true."
    yield Table("calibration", "Calibration", note), figures.calibration(models)
    if variants := [s for s in scores if s.result.arm.ablation]:
        missing = [words for name, words in _INPUTS.items() if name not in bundle.notes["inputs"]]
        lacking = f"This log has no {' and no '.join(missing)}." if missing else ""
        yield tables.ablations(variants, reference, lacking), figures.ablations(variants, reference)
    if variants := [s for s in scores if s.result.arm.length]:
        yield tables.lengths(variants, reference), figures.lengths(variants)
    if journey := inspection.journey(bundle, tested):
        note = (
            f"One test student's first answers, as {reference.name} follows them. Mastery is the chance of a "
            "right answer to a typical exercise of the concept."
        )
        yield Table("knowledge", "Knowledge state", note), figures.knowledge(journey)
    if found := inspection.exercise_map(bundle, pl.scan_parquet(study.interactions, glob=False)):
        note = (
            f"t-SNE of the {len(found.concepts):,} most answered exercises in {reference.name}, coloured by "
            "concept. A unit is computed from the concept's embedding, so its clusters are in part built in."
        )
        yield Table("exercises", "Exercises", note), figures.exercises(found)
    if study.trials:
        yield tables.tuning(study.trials), None


def _save(table: Table, figure: Figure | None, folder: Path) -> str | None:
    """Write its files, and return its figure as an address that holds the image."""
    if table.cells:
        frame = pl.DataFrame(table.figures).fill_nan(None)
        frame.write_csv(folder / f"{table.name}.csv")
        (folder / f"{table.name}.tex").write_text(table.latex(), encoding="utf-8")
    if figure is None:
        return None
    for kind in "pdf", "svg":
        figure.savefig(folder / f"{table.name}.{kind}")
    return drawing.embedded(folder / f"{table.name}.svg")


def write(study: Study, out: Path) -> None:
    scores = [Scores.of(result) for result in study.results]
    models = {each.name: each for each in scores if each.result.arm.compared}
    chosen = max(models.values(), key=lambda each: np.nan_to_num(each.mean["valid_auc"]))
    reference = models.get(PAPER, chosen)
    table, split = (pl.scan_parquet(path, glob=False) for path in (study.interactions, study.split))
    tested = answers_in(table, split.collect(), 0, "test").lazy()
    bounds = tables.span(*interval(chosen.draws["auc"]))
    headline = f"{chosen.name}: test AUC {chosen.mean['auc']:.4f} (95% interval {bounds})"
    protocol, defaults = _protocol(study, tested), as_overrides(Settings())
    changed = {
        k: v for k, v in as_overrides(study.settings).items() if v != defaults.get(k) and k != "models"
    }
    with atomic_write(out) as draft, drawing.style():
        draft.mkdir()
        sections = [
            (table, _save(table, figure, draft))
            for table, figure in _sections(study, scores, reference, tested)
        ]
        about = {"dataset": study.dataset, "headline": headline, "protocol": protocol}
        log = read_report(study.interactions).lines()
        pages.write("study.html", draft / PAGE, **about, sections=sections, log=log, settings=changed)
        main = tables.results(list(models.values()), reference)
        summary = about | {"best": chosen.name, "lines": [*columns(main.header, main.rows), main.note]}
        summary_text = json.dumps(summary | {"models": {each.name: each.mean for each in scores}}, indent=1)
        (draft / SUMMARY).write_text(summary_text.replace(": NaN", ": null"))
