"""Small random logs, and untrained models whose every weight matters."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import torch

from lfekt.features import encoding
from lfekt.kernels.backends import load_kernels
from lfekt.models import registry

SCHEMA = {
    "student": pl.String,
    "order": pl.Int64,
    "exercise": pl.String,
    "concepts": pl.List(pl.String),
    "correct": pl.Int8,
    "start": pl.Datetime("us", "UTC"),
    "answer_time": pl.Float64,
    "hints": pl.Int32,
}


def random_log(lengths, seed=0, exercises=12, concepts=6):
    """An interaction table of noise, with untagged answers, several concepts to an answer, and nulls."""
    rng, rows = np.random.default_rng(seed), []
    for student, length in enumerate(lengths):
        clock = datetime(2026, 1, 1, tzinfo=UTC)
        for order in range(length):
            clock += timedelta(seconds=int(rng.lognormal(5, 3)) % 10**7)
            tags = rng.choice(concepts, min(concepts, rng.choice([0, 1, 1, 1, 2, 3])), replace=False)
            optional = [clock, float(rng.lognormal(3, 1)), int(rng.integers(4))]
            answer = [
                f"e{rng.integers(exercises)}",
                sorted(f"c{tag}" for tag in tags),
                int(rng.random() < 0.6),
            ]
            rows.append(
                [f"s{student:04}", order, *answer, *[x if rng.random() < 0.9 else None for x in optional]]
            )
    return pl.DataFrame(rows, SCHEMA, orient="row")


def featurised(lengths, **options):
    table, encoder = encoding.fit(random_log(lengths, **options))
    return encoding.to_answers(table), encoder


def random_model(name, encoder, backend="torch", train=None, **changes):
    torch.manual_seed(0)
    spec = registry.lookup(name)
    model = spec.model(replace(spec.config, **{"dim": 16} | changes), encoder.sizes)
    if train is not None:
        model.prepare(train, None)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.15
    return model.place(torch.device("cpu"), load_kernels(backend)).eval()


def stamped_at_ends(log):
    """The table as the reader gives it for a clock that may mark the ends of answers."""
    last = pl.col("start").forward_fill().shift().over("student")
    return log.with_columns(start=last, end="start", answer_time=pl.lit(None, pl.Float64))
