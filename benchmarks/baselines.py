"""Our baselines against pyKT's of the same size, and our BKT against pyBKT.

    python -m benchmarks.baselines assist2009.csv.gz --split assist2009.split.csv

Speed is of whole training steps on the same batches, in answers for each CPU second, on one thread. pyKT's
batches are padded only to their longest sequence, which is kinder than its own loader is.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import peer
from lfekt.data.ingest import read_log
from lfekt.evaluation import metrics
from lfekt.evaluation.folds import Fold
from lfekt.features import buckets
from lfekt.features.answers import Answers, Sizes
from lfekt.features.batch import Batch
from lfekt.features.splits import answers_in, split_students
from lfekt.kernels.backends import load_kernels
from lfekt.models.registry import lookup
from lfekt.settings import Settings
from lfekt.training import loop
from lfekt.training.batching import cut, group
from lfekt.training.fitting import threads

CPU = torch.device("cpu")
IN_PYKT = ("dkt", "dkvmn", "sakt", "akt", "lpkt")


def pykt_model(
    name: str, c: Any, sizes: Sizes, window: int, train: Answers
) -> tuple[Any, Callable[..., Tensor]]:
    """pyKT's model for our config, and its chances from the second answer on, given padded columns."""
    module, (exercises, concepts) = peer(f"pykt.models.{name}"), sizes
    if name == "dkt":
        m = module.DKT(concepts, c.dim, c.dropout)
        return m, lambda k, r, **_: m(k[:, :-1], r[:, :-1]).gather(2, k[:, 1:, None])[..., 0]
    if name == "dkvmn":
        m = module.DKVMN(concepts, c.dim, c.slots, c.dropout)
        return m, lambda k, r, **_: m(k, r)[:, 1:]
    if name == "sakt":
        m = module.SAKT(concepts, window, c.dim, c.heads, c.dropout, c.blocks)
        return m, lambda k, r, **_: m(k[:, :-1], r[:, :-1], k[:, 1:])
    if name == "akt":
        shape = {"d_ff": c.hidden, "final_fc_dim": c.hidden, "num_attn_heads": c.heads}
        m = module.AKT(concepts, exercises, c.dim, c.blocks, c.dropout, **shape)
        m.out[3], m.out[6] = torch.nn.Linear(c.hidden, c.hidden), torch.nn.Linear(c.hidden, 1)  # fixed at 256
        return m, lambda k, r, e, **_: m(k, r, e)[0][:, 1:]
    q = torch.zeros(exercises, concepts)
    q[train.columns["exercise_key"].repeat(train.link_counts), train.links["concept_keys"].copy()] = 1
    rows = len(buckets.ANSWER_TIME), len(buckets.INTERVAL), exercises, concepts - 1
    m = module.LPKT(*rows, c.dim, c.dim, c.dim, c.gamma, c.dropout, q)
    return m, lambda r, e, it, at, **_: m(e, r.float(), it, at)[:, 1:]


def pykt_step(predict: Callable[..., Tensor], optimiser: torch.optim.Optimizer, batch: Batch) -> None:
    first_concept = batch.concept[batch.answers.link_starts[:-1]]
    columns = first_concept, batch["correct"], batch.exercise, batch["interval"], batch["answer_time"]
    padded = dict(zip(("k", "r", "e", "it", "at"), map(batch.pad, columns), strict=True))
    real = padded["e"][:, 1:] > 0
    optimiser.zero_grad()
    functional.binary_cross_entropy(predict(**padded)[real], padded["r"][:, 1:][real].float()).backward()
    optimiser.step()


def rate(step: Callable[[Batch], object], parts: list[Answers], sizes: Sizes) -> float:
    step(Batch(parts[0], sizes, CPU))
    began, done = time.process_time(), 0
    while time.process_time() - began < 1:
        for part in parts:
            step(Batch(part, sizes, CPU))
            done += len(part)
    return done / (time.process_time() - began)


def speed(name: str, train: Answers, sizes: Sizes, given: argparse.Namespace) -> dict[str, object]:
    spec = lookup(name)
    config = replace(spec.config, dim=given.dim or spec.config.dim)
    runs = cut(train, given.window)
    order = np.random.default_rng(0).permutation(len(runs.starts))
    groups = list(group(runs.lengths, order, answers=2**31, sequences=given.sequences))[: given.batches]
    parts = [train.take(runs.starts[members], runs.lengths[members]) for members in groups]
    own = spec.model(config, sizes).place(CPU, load_kernels("numba"))
    ours = rate(partial(loop.step, own, loop.optimiser_for(own, spec.recipe)), parts, sizes)
    other, predict = pykt_model(name, config, sizes, given.window, train)
    theirs = rate(partial(pykt_step, predict, torch.optim.Adam(other.parameters())), parts, sizes)
    weights = [sum(p.numel() for p in model.parameters()) for model in (own, other)]
    found = {"ours": round(ours), "pykt": round(theirs), "ratio": round(ours / theirs, 1)}
    return {"model": name, "d": config.dim, "weights": weights} | found


def pybkt_model() -> Any:
    """pyBKT's Python build, with two repairs for today's libraries that change none of its arithmetic."""
    sys.modules["pyBKT.util.metrics"] = Mock()  # unused here, and it fails on import with scikit-learn 1.9
    fitting = peer("pyBKT.fit.EM_fit")
    expectation = fitting.run

    def run(*arguments: Any, **options: Any) -> Any:
        found = expectation(*arguments, **options)
        return found | {"total_loglike": np.sum(found["total_loglike"])}  # NumPy now wants a true scalar

    fitting.run = run
    return peer("pyBKT.models.Model").Model(seed=0, num_fits=1, parallel=False)


def against_pybkt(table: pl.LazyFrame, split: pl.DataFrame) -> dict[str, object]:
    """pyBKT knows one concept for an answer, so both see each answer's first."""
    table = table.with_columns(pl.col("concepts").list.head(1))
    fold, began = Fold.of(table, split), time.process_time()
    bundle = fold.fit("bkt", Settings(device="cpu"))
    seconds, ours = time.process_time() - began, fold.test(bundle)
    skill = "k" + pl.col("concepts").list.join("").str.encode("hex")  # pyBKT reads names as patterns
    columns = {"order_id": pl.int_range(pl.len()), "user_id": "student", "skill_name": skill}
    train_frame, test_frame = (
        answers_in(table, split, 0, name).select("correct", **columns).to_pandas()
        for name in ("train", "test")
    )
    model = pybkt_model()
    began = time.process_time()
    model.fit(data=train_frame)
    their_seconds, theirs = time.process_time() - began, model.predict(data=test_frame)
    return {
        "model": "bkt",
        "auc": round(metrics.auc(ours["correct"], ours["p"]), 4),
        "pybkt_auc": round(metrics.auc(theirs["correct"], theirs["correct_predictions"]), 4),
        "seconds": round(seconds, 1),
        "pybkt_seconds": round(their_seconds, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--split", type=Path)
    parser.add_argument("--models", nargs="+", choices=[*IN_PYKT, "bkt"], default=[*IN_PYKT, "bkt"])
    parser.add_argument("--dim", type=int, help="by default, each model's own")
    parser.add_argument("--window", type=int, default=200)
    parser.add_argument("--sequences", type=int, default=32, help="in a batch")
    parser.add_argument("--batches", type=int, default=4)
    given = parser.parse_args()
    table = read_log(given.log).table.lazy()
    split = split_students(table, 5, given.split)
    fold = Fold.of(table, split)
    train, sizes = fold.answers("train"), fold.encoder.sizes
    with threads(1):
        for name in given.models:
            found = against_pybkt(table, split) if name == "bkt" else speed(name, train, sizes, given)
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
