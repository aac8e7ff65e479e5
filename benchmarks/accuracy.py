"""lfekt-plus on one split of each log: over seeds, against rivals, and with each part turned off.

    python -m benchmarks.accuracy assist2009.csv.gz statics2011.csv.gz --predictions FOLDER

A log's split is NAME.split.csv beside it, or else the first fold of the default protocol. `few-students` and
`rare-exercises` name simulated logs of those kinds, and `gaps` one with long breaks. Test predictions are
kept in FOLDER/NAME/MODEL.parquet; a rival that is already there is not trained again.
"""

import argparse
import json
import time
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl

from lfekt.data.ingest import read_log
from lfekt.evaluation import metrics
from lfekt.evaluation.folds import Fold
from lfekt.evaluation.intervals import auc_lead
from lfekt.features.splits import split_students
from lfekt.models.plus.config import PlusConfig
from lfekt.settings import ModelSettings, Settings
from lfekt.simulation.learners import simulate

OURS = "lfekt-plus"
SWITCHES = [field.name for field in fields(PlusConfig) if field.default is True]
SIMULATED = {
    "few-students": {"students": 40, "answers": 3000},
    "rare-exercises": {"students": 1000, "exercises": 200_000},
    "gaps": {"students": 1500, "half_life_days": 3},
}


def fold_of(log: Path, number: int = 0) -> Fold:
    name = name_of(log)
    table = (simulate(**SIMULATED[name], seed=5) if name in SIMULATED else read_log(log).table).lazy()
    given = next(log.parent.glob(f"{name}.split.csv"), None)
    split = split_students(table, 5, given)
    if given and number:  # other folds of a given split deal its train and valid students anew
        turn = pl.int_range(pl.len()).over(pl.col("part") == "test") % 4 == number - 1
        dealt = pl.when(turn).then(pl.lit("valid")).otherwise(pl.lit("train"))
        split = split.with_columns(fold=number, part=pl.when(part="test").then("part").otherwise(dealt))
    return Fold.of(table, split, number)


def name_of(log: Path) -> str:
    return log.name.partition(".")[0]


def show(**figures) -> None:
    print(json.dumps(json.loads(json.dumps(figures), parse_float=lambda x: round(float(x), 4))), flush=True)


def lead(own: pl.DataFrame, rivals: dict[str, pl.DataFrame], rows: pl.Expr) -> dict[str, object]:
    """Over the rival that is best on these rows, with a 95% interval."""
    paired = {name: own.filter(rows).join(rival, ["student", "order"]) for name, rival in rivals.items()}
    aucs = {name: metrics.auc(both["correct"], both["p_right"]) for name, both in paired.items()}
    best = max(aucs, key=aucs.__getitem__)
    both = paired[best]
    found = auc_lead(both, "p", "p_right")
    return {"rival": best, "rival_auc": aucs[best], "lead": found.mean, "interval": [found.low, found.high]}


def compare(log: Path, given: argparse.Namespace) -> None:
    fold, folder, scores = fold_of(log), given.predictions / name_of(log), []
    folder.mkdir(parents=True, exist_ok=True)
    for seed in reversed(range(given.seeds)):
        began, bundle = time.process_time(), fold.fit(OURS, Settings(seed=seed))
        seconds, own = time.process_time() - began, fold.test(bundle)
        valid = {"valid_auc": bundle.notes["result"]["valid_auc"], "cpu_seconds": seconds}
        scores.append(metrics.score(own["correct"], own["p"]) | valid)
    if scores:
        own.write_parquet(folder / f"{OURS}.parquet")
        means = {name: np.mean([each[name] for each in scores]) for name in scores[0]}
        show(log=name_of(log), **means, seeds=[each["auc"] for each in reversed(scores)])
    for rival in given.rivals:
        if not (folder / f"{rival}.parquet").exists():
            fold.test(fold.fit(rival, Settings())).write_parquet(folder / f"{rival}.parquet")
    rivals = {name: pl.read_parquet(folder / f"{name}.parquet") for name in given.rivals}
    if rivals:
        own = pl.read_parquet(folder / f"{OURS}.parquet")
        show(log=name_of(log), rows="all", **lead(own, rivals, pl.lit(True)))
        show(log=name_of(log), rows="first ten", **lead(own, rivals, pl.col("order") < 10))


def ablate(log: Path, switches: list[str]) -> None:
    fold = fold_of(log)
    for switch in switches:
        options = {} if switch == "nothing" else {switch: False}
        bundle = fold.fit(OURS, Settings(model=ModelSettings(options=options)))
        show(log=name_of(log), without=switch, valid_auc=bundle.notes["result"]["valid_auc"])


def ensemble(log: Path) -> None:
    each = [(fold := fold_of(log, index)).test(fold.fit(OURS, Settings())) for index in range(5)]
    mean = np.mean([rows["p"].to_numpy() for rows in each], 0)
    show(log=name_of(log), ensemble_auc=metrics.auc(each[0]["correct"], mean))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--predictions", type=Path, default=Path("workspace/benchmark"))
    parser.add_argument("--seeds", type=int, default=3, help="0: take its predictions from the folder too")
    parser.add_argument("--rivals", nargs="*", default=["lfekt", "lpkt", "dkt-exercises", "logistic"])
    parser.add_argument("--ablate", nargs="*", choices=["nothing", *SWITCHES], help="on validation students")
    parser.add_argument("--ensemble", action="store_true", help="the mean prediction of five folds")
    given = parser.parse_args()
    for log in given.logs:
        if given.ensemble:
            ensemble(log)
        elif given.ablate is not None:
            ablate(log, given.ablate or ["nothing", *SWITCHES])
        else:
            compare(log, given)


if __name__ == "__main__":
    main()
