"""The rival in the backtest: boosted trees on running statistics, tuned for each log. They know no ids.

They get all that lfekt-plus gets of other students, and the usual hand-made features of the student's own.
"""

from itertools import product

import numpy as np
import polars as pl
import torch

from lfekt.evaluation.backtest import Plan
from lfekt.evaluation.folds import LATEST
from lfekt.features import encoding, levels
from lfekt.features.periods import Timeline
from lfekt.features.subsequences import previous_rows
from lfekt.kernels.backends import load_kernels

RATES = (0.5, 0.8, 0.95, 0.99, 1.0)
FIXED = {"objective": "binary", "learning_rate": 0.04, "feature_fraction": 0.3, "lambda_l2": 20}
FIXED |= {"max_bin": 63, "num_threads": 1, "verbose": -1, "deterministic": True, "seed": 0}
GRID = [{"num_leaves": leaves, "extra_trees": extra} for leaves, extra in product((6, 24), (False, True))]


def _before(previous: np.ndarray, values: np.ndarray, rates: np.ndarray | float) -> np.ndarray:
    """The decayed sum of the earlier rows of each row's subsequence."""
    inputs = torch.tensor(values, dtype=torch.float32)
    decay = torch.tensor(rates, dtype=torch.float32).expand_as(inputs)
    return load_kernels("numba").scan(decay, inputs, previous).numpy()[previous] * (previous >= 0)[:, None]


def _own(previous: np.ndarray, rows: dict[str, np.ndarray]) -> np.ndarray:
    """Counts, shares right, abilities, streaks and gaps, in one scope."""
    y, p, met = rows["correct"], 1 / (1 + np.exp(-rows["logit"])), previous >= 0
    terms = np.column_stack((y * (1 - p), (1 - y) * p, y, y * 0 + 1)).repeat(len(RATES), 1)
    right, wrong, hits, count = np.split(_before(previous, terms, np.tile(RATES, 4)), 4, 1)
    same = (y == y[previous])[:, None]
    last = [rows[name][previous] for name in ("correct", "logit", "seconds", "hints", "pace")]
    gaps = [
        np.where(rows[name][previous] > 0, rows[name] - rows[name][previous], np.nan)
        for name in ("clock", "row")
    ]
    known = np.column_stack((_before(previous, 2 * y[:, None] - 1, same), *last, *gaps))
    ability = np.log((right + 1) / (wrong + 1))
    return np.column_stack(
        (ability, (hits + 1) / (count + 2), count[:, -1], np.where(met[:, None], known, np.nan))
    )


def features(table: pl.DataFrame) -> np.ndarray:
    """Each answer's, as they stood at its start."""
    answers = encoding.to_answers(encoding.fit(table)[0])
    columns, student, counts = answers.columns, answers.students(), answers.link_counts
    described = columns["statistics"]
    effects = described[:, levels.VIEW_OF == levels.EFFECT]
    for level, (above, *_) in list(enumerate(levels.LEVELS))[1:]:
        effects[:, level] += effects[:, above]
    rows = {name: columns[name].astype(float) for name in ("correct", "seconds", "hints")}
    rows |= {"clock": columns["clock"] / 1e6, "row": np.arange(len(answers)) + 1.0}
    rows |= {"logit": effects[:, levels.EXERCISE], "pace": levels.total(described, levels.PACE)}
    overall = _own(previous_rows(student, student * 0), rows)
    on_exercise = _own(previous_rows(student, columns["exercise_key"]), rows)
    by_link = {name: values.repeat(counts) for name, values in rows.items()}
    by_link = _own(previous_rows(student.repeat(counts), answers.links["concept_keys"]), by_link)
    on_concepts = np.add.reduceat(by_link, answers.link_starts[:-1]) / counts[:, None]
    slowest = len(RATES) - 2
    total = rows["logit"] + (overall[:, slowest] + on_concepts[:, slowest]) * 0.6
    own = overall, on_concepts, on_exercise, columns["interval"], counts
    return np.column_stack((total, effects, described, *own)).astype(np.float32)


def backtest(table: pl.DataFrame, plan: Plan) -> np.ndarray:
    """Each scored answer's mean chance over four shapes. The past's latest answers choose each one's size."""
    import lightgbm

    x, y, timeline = features(table), table["correct"].to_numpy(), Timeline.of(table)
    past = timeline.before(plan.cuts[0])
    inner = Timeline.of(table.filter(past)).cut(1 - LATEST)
    early, late = timeline.before(inner), timeline.since(inner) & past

    def chances(shape: dict) -> np.ndarray:
        train = lightgbm.Dataset(x[early], y[early])
        stop = [lightgbm.early_stopping(50, verbose=False)]
        valid = [train.create_valid(x[late], y[late])]
        rounds = lightgbm.train(FIXED | shape, train, 3000, valid_sets=valid, callbacks=stop).best_iteration
        trees = lightgbm.train(
            FIXED | shape, lightgbm.Dataset(x[past], y[past]), round(rounds / (1 - LATEST))
        )
        return trees.predict(x[timeline.since(plan.cuts[0])], num_threads=1)

    return np.mean([chances(shape) for shape in GRID], 0)
