"""The pipeline's first fold in this process, with no server, workspace or record."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lfekt import folds, metrics
from lfekt.data import features
from lfekt.data.ingest import read_log
from lfekt.data.splits import PARTS, answers_in, split_students
from lfekt.errors import LfektError
from lfekt.fitting import fit_bundle
from lfekt.kernels.backends import choose_device, choose_kernels
from lfekt.settings import resolve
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
    given = Path(chosen.split) if chosen.split else None
    table = read.table.lazy()
    answers_of = partial(answers_in, table, split_students(table, chosen.folds, given), 0)
    train, encoder = features.fit(answers_of("train"))
    valid, test = (features.encode(answers_of(part), encoder) for part in PARTS[1:])
    bundle = fit_bundle(
        chosen.models[0],
        encoder,
        features.to_answers(train),
        features.to_answers(valid),
        model_settings=chosen.model,
        train_settings=chosen.train,
        seed=chosen.seed,
        device=chosen.device,
        progress=progress,
    )
    scored = folds.score_features(bundle, test)
    bundle.concept_names = read.concept_names
    bundle.notes |= {"fold": 0, "scores": metrics.score(scored["correct"], scored["p"])}
    cpu = choose_device("cpu")  # one answer at a time is quicker there than on a GPU
    if bundle.model.device != cpu:
        bundle.model.place(cpu, choose_kernels("auto", cpu))
    return Tracer(bundle, chosen.data)
