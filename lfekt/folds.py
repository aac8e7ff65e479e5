"""The stages of one fold, from files to files. Each output is written whole or not at all."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from lfekt.data import features as featuring
from lfekt.data.ingest import read_concept_names
from lfekt.data.splits import PARTS, answers_in, split_students
from lfekt.encoder import Encoder
from lfekt.files import whole
from lfekt.recipe import FoldResult, ModelSettings, TrainSettings

if TYPE_CHECKING:
    from lfekt.bundle import Bundle

FEATURES = "features.parquet"


def write_split(interactions: Path, out: Path, *, folds: int, given: Path | None = None) -> int:
    """Write `student, fold, part`, and return the number of folds."""
    split = split_students(pl.scan_parquet(interactions, glob=False), folds, given)
    with whole(out) as draft:
        split.write_parquet(draft)
    return split["fold"].n_unique()


def write_features(
    interactions: Path, split: Path, fold: int, out: Path, *, warm: Path | None = None
) -> None:
    """Write the fold's features and encoder. The vocabularies of the bundle `warm` grow."""
    table = pl.scan_parquet(interactions, glob=False)
    answers_of = partial(answers_in, table, pl.read_parquet(split, glob=False), fold)
    with whole(out) as draft:
        draft.mkdir()
        training, encoder = featuring.fit(answers_of("train"), Encoder.load(warm) if warm else None)
        encoder.save(draft)
        pieces = [training, *(featuring.encode(answers_of(part), encoder) for part in PARTS[1:])]
        labelled = [
            piece.lazy().with_columns(part=pl.lit(part)) for part, piece in zip(PARTS, pieces, strict=True)
        ]
        pl.concat(labelled).sink_parquet(draft / FEATURES, compression="lz4")
        about = {"fold": fold, "concept_names": read_concept_names(interactions)}
        (draft / "fold.json").write_text(json.dumps(about))


def read_features(features: Path, part: str) -> pl.DataFrame:
    return pl.scan_parquet(features / FEATURES, glob=False).filter(part=part).drop("part").collect()


def train_fold(
    features: Path,
    model: str,
    out: Path,
    *,
    model_settings: ModelSettings | None = None,
    train_settings: TrainSettings | None = None,
    seed: int = 0,
    device: str = "auto",
    warm: Path | None = None,
    checkpoint: Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> FoldResult:
    """Write the bundle to `out`. Test students are not read."""
    from lfekt.bundle import Bundle
    from lfekt.fitting import fit_bundle

    train, valid = (featuring.to_answers(read_features(features, part)) for part in PARTS[:2])
    bundle = fit_bundle(
        model,
        Encoder.load(features),
        train,
        valid,
        model_settings=model_settings,
        train_settings=train_settings,
        seed=seed,
        device=device,
        warm=Bundle.load(warm) if warm else None,
        checkpoint=checkpoint,
        progress=progress,
    )
    about = json.loads((features / "fold.json").read_text())
    bundle.notes["fold"], bundle.concept_names = about["fold"], about["concept_names"]
    bundle.save(out)
    return read_result(out)


def read_result(bundle: Path) -> FoldResult:
    return FoldResult(**json.loads((bundle / "bundle.json").read_text())["notes"]["result"])


def score_features(bundle: "Bundle", features: pl.DataFrame) -> pl.DataFrame:
    """`student, order, exercise, correct, p` for each row."""
    from lfekt import inference

    p = inference.predict(bundle.model, featuring.to_answers(features), bundle.windows)
    return features.select(*featuring.IDS, "correct").with_columns(p=pl.Series(p, dtype=pl.Float64))


def write_predictions(features: Path, bundle: Path, out: Path, *, device: str = "auto") -> None:
    """Score every answer of the fold's test students."""
    from lfekt.bundle import Bundle
    from lfekt.fitting import threads

    trained = Bundle.load(bundle, device)
    with whole(out) as draft, threads(1):
        scored = score_features(trained, read_features(features, "test"))
        scored.with_columns(fold=pl.lit(trained.notes["fold"], pl.Int64)).write_parquet(draft)


def predict(bundle: "Path | Bundle", interactions: pl.DataFrame, *, device: str = "auto") -> pl.DataFrame:
    """Score any interaction table with the bundle's own encoder."""
    from lfekt.bundle import Bundle

    trained = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle, device)
    return score_features(trained, featuring.encode(interactions, trained.encoder))
