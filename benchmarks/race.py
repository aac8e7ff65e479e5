"""How soon lfekt-plus reaches the best validation AUC of pyKT's AKT, in CPU seconds on one thread.

    python -m benchmarks.race assist2009.csv.gz

Both clocks include validation after each epoch. Ours includes compiling the kernels, and all that the model
fits before its first epoch. AKT's batches hold sequences of like length, padded only to the longest.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.accuracy import OURS, fold_of, show
from benchmarks.peers import peer
from lfekt.evaluation import metrics
from lfekt.evaluation.folds import Fold
from lfekt.features.batch import Batch
from lfekt.settings import Settings
from lfekt.training.batching import cut, group
from lfekt.training.fitting import threads


def akt_curve(fold: Fold, given: argparse.Namespace) -> list[tuple[float, float]]:
    """Seconds and validation AUC after each epoch, until three bring no gain."""
    sizes, rng, curve = fold.encoder.sizes, np.random.default_rng(0), []
    torch.manual_seed(0)
    model = peer("pykt.models.akt").AKT(sizes.concepts, sizes.exercises, given.dim, given.blocks, 0.1)
    optimiser, began = torch.optim.Adam(model.parameters(), 1e-3), time.process_time()

    def outputs(answers):
        runs = cut(answers, 200)
        order = np.argsort(runs.lengths * rng.uniform(0.85, 1.15, len(runs.lengths)))
        groups = list(group(runs.lengths, order, answers=3200, padded=True))
        for index in rng.permutation(len(groups)):
            batch = Batch(answers.take(*(x[groups[index]] for x in runs)), sizes, torch.device("cpu"))
            inputs = batch.concept[batch.answers.link_starts[:-1]], batch["correct"], batch.exercise
            p, penalty = model(*map(batch.pad, inputs))
            yield batch.unpad(p), batch["correct"].float(), penalty

    while len(curve) < 4 or max(auc for _, auc in curve[-3:]) > max(auc for _, auc in curve[:-3]):
        model.train()
        for p, correct, penalty in outputs(fold.answers("train")):
            optimiser.zero_grad()
            (functional.binary_cross_entropy(p, correct) + penalty).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            p, correct, _ = zip(*outputs(fold.answers("valid")), strict=True)
        curve.append((time.process_time() - began, metrics.auc(torch.cat(correct), torch.cat(p))))
        show(model="pykt akt", seconds=curve[-1][0], valid_auc=curve[-1][1])
    return curve


def our_curve(fold: Fold) -> list[tuple[float, float]]:
    began, seconds = time.process_time(), []

    def note(line: str) -> None:
        if "valid AUC" in line:
            seconds.append(time.process_time() - began)

    bundle = fold.fit(OURS, Settings(device="cpu"), progress=note)
    return list(zip(seconds, (e["valid_auc"] for e in bundle.notes["result"]["curves"]), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--blocks", type=int, default=2)
    given = parser.parse_args()
    fold = fold_of(given.log)
    with tempfile.TemporaryDirectory() as empty_cache, threads(1):
        os.environ["NUMBA_CACHE_DIR"] = empty_cache
        ours = {"first use": our_curve(fold), "compiled": our_curve(fold)}
        theirs, best = max(akt_curve(fold, given), key=lambda point: point[1])
    for name, curve in ours.items():
        seconds, auc = next((point for point in curve if point[1] >= best), (np.inf, np.nan))
        show(ours=name, seconds=seconds, auc=auc, akt_seconds=theirs, akt_auc=best, ratio=theirs / seconds)


if __name__ == "__main__":
    main()
