"""From featurised answers to a trained bundle."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from lfekt import inference, metrics
from lfekt.answers import OPTIONAL, Answers
from lfekt.bundle import Bundle
from lfekt.encoder import Encoder
from lfekt.kernels.backends import choose_device, choose_kernels
from lfekt.models import registry
from lfekt.models.base import Model
from lfekt.recipe import FoldResult, ModelSettings, TrainSettings
from lfekt.training import Trainer

WARM_PATIENCE = 1
# The share of the old weights in a warm start; the rest is fresh. With all of them, a chain of retrains
# comes to memorise its first students.
WARM_SHARE = 0.7


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    # Saturated gates leave subnormal gradients, on which a CPU is many times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(False)


def _inherit(model: Model[Any], earlier: Model[Any]) -> None:
    """Blend in the old weights. Vocabularies grow at the end, so the old values fill the first rows."""
    old = earlier.state_dict()
    for name, values in model.named_parameters():
        values.data[tuple(map(slice, old[name].shape))].lerp_(old[name], WARM_SHARE)


def fit_bundle(
    name: str,
    encoder: Encoder,
    train: Answers,
    valid: Answers,
    *,
    model_settings: ModelSettings | None = None,
    train_settings: TrainSettings | None = None,
    seed: int = 0,
    device: str = "auto",
    warm: Bundle | None = None,
    checkpoint: Path | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Bundle:
    """`warm` is started from if it is the same model with the same config."""
    began, settings = time.perf_counter(), train_settings or TrainSettings()
    spec, place = registry.configure(name, model_settings or ModelSettings(), settings), choose_device(device)
    kernels, recipe = choose_kernels(settings.backend, place), spec.recipe
    with threads(settings.threads), torch.random.fork_rng([place] if place.type == "cuda" else []):
        torch.manual_seed(seed)
        model = spec.model(spec.config, encoder.sizes)
        warm = warm if warm and (warm.name, warm.model.config) == (name, spec.config) else None
        train = model.prepare(train, warm.model if warm else None)
        if warm:
            _inherit(model, warm.model)
            recipe = replace(recipe, patience=settings.patience or WARM_PATIENCE)
        model.place(place, kernels)
        windows = inference.windows_of(model, recipe.window, settings.evaluate_in_windows)
        progress(f"{len(train):,} answers on {place}, {kernels.name} backend" + ", warm" * bool(warm))
        trainer = Trainer(
            model, recipe, train, valid, seed, settings.batch_size, windows, checkpoint, progress
        )
        history = trainer.fit()
        auc = metrics.auc(valid.columns["correct"], inference.predict(model, valid, windows))
    seconds, epochs = max(time.perf_counter() - began, history.seconds), len(history.curves)
    result = FoldResult(
        epochs,
        history.best_epoch,
        seconds,
        len(train),
        auc,
        str(place),
        kernels.name,
        bool(warm),
        history.curves,
    )
    inputs = [column for column in OPTIONAL if train.columns[column].any()]
    return Bundle(name, model, encoder, windows, notes={"inputs": inputs, "result": asdict(result)})
