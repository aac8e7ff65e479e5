"""The speed of a trained model in use: an answer at a time on one core, and a whole log on all of them.

    python -m benchmarks.tracing assist2009.csv.gz

An answer's cost is `predict` plus `observe`, after 10 and after 10,000 answers drawn from the log. The peer,
if it is installed, is pyKT's LPKT of the same width replaying a history of 200, as it must to predict.
"""

import argparse
import json
import statistics
import time
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import torch

import lfekt
from benchmarks.mastery import split_of, trained
from benchmarks.peers import peer
from lfekt.data.ingest import read_log
from lfekt.features import buckets

HISTORY = 200


def median_seconds(work, repeats):
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def answer_seconds(tracer, table, position):
    """One student gives the log's first answers, whoever gave them, a minute apart."""
    minutes = pl.int_range(pl.len()) * 60_000_000 + 1_800_000_000_000_000
    rows = table.with_columns(student=pl.lit("one"), start=minutes.cast(pl.Datetime("us", "UTC"))).drop(
        "order"
    )
    state = tracer.states(rows[: position - 1])["one"]
    following = iter(rows[position - 1 : position + 1000].drop("student").to_dicts())

    def answer():
        row = next(following)
        tracer.predict(state, row["exercise"], row["concepts"], row["start"])
        tracer.observe(state, **row)

    return median_seconds(answer, 1000), len(state.to_bytes())


def peer_seconds(tracer):
    (exercises, concepts), dim = tracer.bundle.encoder.sizes, tracer.bundle.model.config.dim
    q = torch.eye(concepts)[torch.randint(concepts, (exercises,))]
    shape = len(buckets.ANSWER_TIME), len(buckets.INTERVAL), exercises, concepts - 1, 50, dim, dim
    model = peer("pykt.models.lpkt").LPKT(*shape, q_matrix=q).eval()
    exercise, correct, interval, taken = (
        torch.randint(top, (1, HISTORY + 1)) for top in (exercises, 2, 9, 9)
    )
    with torch.inference_mode():
        return median_seconds(lambda: model(exercise, correct.float(), interval, taken), 15)


def measure(tracer: lfekt.Tracer, log, cores: int) -> dict[str, float]:
    torch.set_num_threads(1)
    (early, _), (late, size) = (answer_seconds(tracer, log.table, position) for position in (10, 10_000))
    row = {"ms_at_10": early * 1e3, "ms_at_10000": late * 1e3, "state_kb_at_10000": size / 1e3}
    if find_spec("pykt"):
        seconds = peer_seconds(tracer)
        row |= {"pykt_ms": seconds * 1e3, "times_as_quick": seconds / max(early, late)}
    torch.set_num_threads(cores)
    for name in ("predict_table", "mastery_table"):
        work = getattr(tracer, name)
        row[f"{name}_answers_a_second"] = round(len(log.table) / median_seconds(lambda w=work: w(log), 1))
    return {name: round(value, 2) for name, value in row.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--models", nargs="+", default=["lfekt-plus", "lfekt"])
    parser.add_argument("--bundles", type=Path, help="a folder in which trained models are kept")
    given, cores = parser.parse_args(), torch.get_num_threads()
    (name, split), log = split_of(given.log), read_log(given.log)
    for model in given.models:
        tracer = trained(given.log, name, model, split, given.bundles)
        print(json.dumps({"log": name, "model": model} | measure(tracer, log, cores)), flush=True)


if __name__ == "__main__":
    main()
