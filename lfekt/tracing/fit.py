"""The pipeline's first fold in this process, with no server, workspace or record."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lfekt.data.ingest import read_log
from lfekt.errors import LfektError
from lfekt.evaluation import metrics
from lfekt.evaluation.folds import Fold
from lfekt.expectations import leaks
from lfekt.features.splits import split_students
from lfekt.kernels.backends import choose_device, choose_kernels
from lfekt.settings import DataSettings, resolve
from lfekt.tracing.tracer import Tracer


def fit(
    log: Any,
    model: str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    split: str | Path | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Tracer:
    """Train on a data frame, a file or a folder. The result's `scores` are those of the test students.

    `columns` maps our names to the log's. `settings` takes the keys of `lfekt run --set`.
    """
    short = {"models": model, "data.columns": columns, "split": split and str(split), "seed": seed}
    chosen = resolve(settings or {}, {key: value for key, value in short.items() if value is not None})
    if len(chosen.models) > 1:
        raise LfektError("fit trains one model: call it once for each.")
    read = read_log(log, chosen.data)
    for line in read.report.lines():
        progress(line)
    table = read.table.lazy()
    for warning in leaks.screen(table, read.reading):
        warnings.warn(warning, stacklevel=2)
    fold = Fold.of(table, split_students(table, chosen.folds, chosen.split), 0, read.about())
    bundle = fold.fit(chosen.models[0], chosen, progress=progress)
    scored = fold.test(bundle)
    bundle.notes["scores"] = metrics.score(scored["correct"], scored["p"])
    cpu = choose_device("cpu")  # one answer at a time is quicker there than on a GPU
    if bundle.model.device != cpu:
        bundle.model.place(cpu, choose_kernels("auto", cpu))
    return Tracer(
        bundle,
        DataSettings(max_set_aside=chosen.data.max_set_aside, max_unpacked_gb=chosen.data.max_unpacked_gb),
    )
