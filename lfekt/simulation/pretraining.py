"""The starter's weights: the default model, trained on one simulated world after another, with no ids."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from lfekt.features import encoding
from lfekt.features.answers import Answers, Sizes
from lfekt.features.live import Timed
from lfekt.features.rows import Rows
from lfekt.features.statistics import Statistics
from lfekt.files import atomic_write
from lfekt.kernels.backends import choose_device, choose_kernels
from lfekt.models.base import Recipe
from lfekt.models.plus.config import PlusConfig
from lfekt.models.plus.exercises import DESCRIBED, Exercises
from lfekt.models.plus.model import Plus
from lfekt.simulation.worlds import draw_world
from lfekt.training.fitting import threads
from lfekt.training.loop import Trainer

CONFIG = PlusConfig(
    live=True, traces=False, dropout=0.0, without_statistics=0.0, prior=0.0, outlook_weight=0.2
)
RECIPE = Recipe(4096, learning_rate=4e-3, weight_decay=0.05, averaging=0.2, cooling=True)
KEPT = 6000  # of a large world, about so many train. The rest are only counted
# How a model knows the exercises: as the answers came, from the whole log, or from training students.
WITH_A_CLOCK, WITHOUT = (0.72, 0.1, 0.18), (0, 0.5, 0.5)


def lesson(seed: list[int]) -> Answers:
    """Some students of one world."""
    table, rng = draw_world(seed), np.random.default_rng(seed)
    features, encoder = encoding.fit(table)
    way, timed = rng.choice(3, p=WITH_A_CLOCK if encoder.totals else WITHOUT), Timed(Rows.of(table))
    if way:
        counted = Statistics().after(timed.answered(timeless=True).entries()) if way == 1 else Statistics()
        features = features.with_columns(**timed.columns(counted, hindsight=way == 1))
    answers, described = encoding.to_answers(features), np.zeros((len(table), DESCRIBED), np.float32)
    if way == 2:
        exercises = Exercises(encoder.sizes, 1, True)
        held_out = exercises.fit_facts(answers).columns["held_out"]
        described[:, 1:] = exercises.facts.numpy()[answers.columns["exercise_key"]]
        described[:, : held_out.shape[1]] = held_out
    answers = replace(answers, columns={**answers.columns, "held_out": described})
    order = rng.permutation(len(answers.lengths))
    kept = order[: answers.lengths[order].cumsum().searchsorted(KEPT) + 1]
    return answers.take(answers.starts[kept], answers.lengths[kept])


def lessons(seed: int, number: int, answers: int) -> Answers:
    found: list[Answers] = []
    while sum(map(len, found)) < answers:
        found.append(lesson([seed, number, len(found)]))
    return Answers.joined(found)


def pretrain(
    out: Path, rounds: int, answers: int, seed: int = 0, progress: Callable[[str], None] = lambda _: None
) -> None:
    """Each round is an epoch on new worlds."""
    cpu, fresh = choose_device("cpu"), lru_cache(1)(partial(lessons, seed, answers=answers))
    with threads(1), torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = Plus(CONFIG, Sizes(1, 1)).place(cpu, choose_kernels("auto", cpu))
        recipe = replace(RECIPE, max_epochs=rounds)
        Trainer(model, recipe, fresh(1), None, seed, progress=progress, fresh=fresh).fit()
    with atomic_write(out) as draft:
        save_file({name: values.detach() for name, values in model.named_parameters()}, draft)
