"""An epoch's time per answer and peak memory, on simulated logs with like histories and very unlike sizes.

python -m benchmarks.scale
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

from benchmarks.accuracy import show
from lfekt.evaluation import folds
from lfekt.features import encoding
from lfekt.features.encoder import Encoder
from lfekt.settings import resolve
from lfekt.simulation.learners import simulate
from lfekt.training.fitting import fit_bundle

LOGS = {
    "small": {"students": 2000, "exercises": 3000, "concepts": 200},
    "2012's size": {"students": 34_000, "exercises": 50_000, "concepts": 200},
    "10,000 concepts": {"students": 8000, "exercises": 50_000, "concepts": 10_000},
}


def write(shape: dict[str, int], folder: Path) -> None:
    table, encoder = encoding.fit(simulate(**shape))
    table.write_parquet(folder / folds.FEATURES)
    encoder.save(folder)


def epoch(model: str, folder: Path) -> dict[str, float]:
    """Every answer trains, and a few students stand in for validation."""
    train, encoder = encoding.to_answers(pl.read_parquet(folder / folds.FEATURES)), Encoder.load(folder)
    few, once, marks = train.take(train.starts[:20], train.lengths[:20]), resolve({"train.max_epochs": 1}), []
    fit_bundle(model, encoder, few, few, once)  # loads the kernels
    fit_bundle(model, encoder, train, few, once, progress=lambda _: marks.append(time.process_time()))
    return {
        "answers": len(train),
        "concepts": encoder.sizes.concepts,
        "cpu_microseconds_an_answer": (marks[-1] - marks[0]) / len(train) * 1e6,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["lfekt", "lfekt-plus"])
    models, spawn = parser.parse_args().models, multiprocessing.get_context("spawn")
    for name, shape in LOGS.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
        ):
            pool.submit(write, shape, Path(folder)).result()
            for model in models:
                show(log=name, model=model, **pool.submit(epoch, model, Path(folder)).result())


if __name__ == "__main__":
    main()
