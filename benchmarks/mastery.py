"""Whether mastery means what it says.

    python -m benchmarks.mastery assist2009.csv.gz assist2017.csv.gz

On simulated learners: how closely it follows the true skill, beside BKT. On each real log: how often it rises
over a run of right answers on a concept, and falls over a run of wrong ones. A log's split is NAME.split.csv
beside it, if there is one.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import spearmanr

import lfekt
from lfekt.data.ingest import read_log
from lfekt.evaluation import metrics
from lfekt.features.splits import answers_in, split_students
from lfekt.simulation.learners import simulate
from lfekt.tracing import logs

TRUTH = ("true_p", "true_skill")
RUN = 3  # answers, at least


def split_of(log):
    name = log.name.partition(".")[0]
    return name, next(log.parent.glob(f"{name}.split.csv"), None)


def trained(log, name, model, split, folder):
    kept = folder and folder / f"{name}-{model}"
    if kept and kept.exists():
        return lfekt.Tracer.load(kept)
    tracer = lfekt.fit(log, model, split=split)
    if kept:
        tracer.save(kept)
    return tracer


def held_out(table, split, part, answers):
    """Whole students of a part, up to about so many answers."""
    rows = answers_in(table.lazy(), split_students(table.lazy(), 5, split), 0, part)
    return rows.filter(pl.col("student").is_in(rows["student"].head(answers).unique().implode()))


def before_each_answer(tracer, table) -> Iterator[tuple[dict, lfekt.State]]:
    for history in table.partition_by("student"):
        state = tracer.start()
        for row in history.iter_rows(named=True):
            yield row, state
            given = {name: row[name] for name in ("concepts", "start", "answer_time", "hints")}
            state = tracer.observe(state, row["exercise"], row["correct"], **given)


def bkt_known(tracer, state, concept):
    """BKT's own mastery: the chance that the concept is in the learned state."""
    key, keys = tracer.predictor.concept_keys[concept], state.memory["keys"].tolist()
    if key in keys:
        return float(state.memory["beliefs"][keys.index(key)].softmax(0)[1])
    model = tracer.bundle.model
    return float((model.shared + model.concept.weight[key]).detach()[0].sigmoid())


def agreement(found: pl.DataFrame, column: str) -> dict[str, float]:
    within = found.group_by("concept").agg(r=pl.corr(column, "true_skill"))["r"].mean()
    pearson = np.corrcoef(found[column], found["true_skill"])[0, 1]
    spearman = spearmanr(found[column], found["true_skill"]).statistic
    return {"pearson": pearson, "spearman": spearman, "pearson_within_concept": within}


def alone(tracer, state, concepts):
    """The model's chance on a typical exercise, before mastery's term for the last run."""
    return tracer.predictor.typical(state, concepts, tracer.predictor.when_next(state, None))


def at_first_tries(tracer, table) -> pl.DataFrame:
    """Mastery just before each answer that has a single concept and is no retry."""
    rows, last = [], None
    for row, state in before_each_answer(tracer, table):
        if len(row["concepts"]) == 1 and row["exercise"] != last:
            [(concept, found)] = tracer.mastery(state, concepts=row["concepts"]).items()
            rows.append(
                {name: row.get(name) for name in ("correct", "true_skill")}
                | {"concept": concept, "mastery": found.mastery, "alone": alone(tracer, state, [concept])[0]}
                | ({"known": bkt_known(tracer, state, concept)} if tracer.bundle.name == "bkt" else {})
            )
        last = row["exercise"]
    return pl.DataFrame(rows)


def as_a_chance(found: pl.DataFrame) -> dict[str, float]:
    """How well it foretells those answers, with no knowledge of the exercise."""
    scores = {column: metrics.score(found["correct"], found[column]) for column in ("mastery", "alone")}
    return {
        f"{column}_{name}": scores[column][name]
        for name in ("log_loss", "calibration_error")
        for column in scores
    }


def forgetting(tracer, table) -> dict[str, float]:
    """Mean mastery of well-practised concepts, some days after each student's last answer."""
    states, means = tracer.states(table.drop(TRUTH)).values(), {}
    for days in (0, 1, 7, 30, 365):
        found = [tracer.mastery(state, state.history.end / 1e6 + days * 86400) for state in states]
        means[f"day_{days}"] = np.mean([m.mastery for each in found for m in each.values() if m.answers >= 8])
    return means


def runs_of(answers) -> list[tuple[int, int]]:
    """Where each stretch of RUN or more answers in a row, alike in concepts and outcome, begins and ends."""
    found, first = [], 0
    for _, run in groupby(answers, lambda answer: (answer.concepts, answer.correct)):
        end = first + len(list(run))
        found += [(first, end)] * (end - first >= RUN)
        first = end
    return found


def over_runs(tracer, table) -> dict[str, float]:
    moves, histories = {0: [], 1: []}, table.partition_by("student", as_dict=True)
    stops = logs.journeys(tracer.predictor, table, lambda own: [stop for run in runs_of(own) for stop in run])
    for student, states in stops:
        for before, after in zip(states[::2], states[1::2], strict=True):
            row = histories[student,].row(before.answers, named=True)
            was, now = (
                np.column_stack(
                    (
                        [each.mastery for each in tracer.mastery(state, concepts=row["concepts"]).values()],
                        alone(tracer, state, row["concepts"]),
                    )
                )
                for state in (before, after)
            )
            moves[row["correct"]] += list(now - was)
    (rises, rises_alone), (falls, falls_alone) = (
        np.mean(np.array(moves[1]) > 0, 0),
        np.mean(np.array(moves[0]) < 0, 0),
    )
    right = {"right_runs": len(moves[1]), "rises": rises, "rises_alone": rises_alone}
    return right | {"wrong_runs": len(moves[0]), "falls": falls, "falls_alone": falls_alone}


def show(log, model, figures):
    print(json.dumps({"log": log, "model": model} | {k: round(v, 3) for k, v in figures.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--models", nargs="+", default=["lfekt-plus", "lfekt"])
    parser.add_argument("--students", type=int, default=1000, help="simulated ones; 0 leaves that check out")
    parser.add_argument("--part", choices=["valid", "test"], default="test")
    parser.add_argument("--answers", type=int, default=60_000, help="of a log's held-out students, at most")
    parser.add_argument(
        "--bundles", type=Path, help="a folder in which trained models are kept for next time"
    )
    given = parser.parse_args()
    for model in [*given.models, "bkt"] if given.students else []:
        table = simulate(given.students, seed=1)
        tracer = trained(table.drop(TRUTH), "simulated", model, None, given.bundles)
        table = held_out(table, None, given.part, given.answers // 10)
        found = at_first_tries(tracer, table)
        for column in found.drop("correct", "true_skill", "concept").columns:
            show("simulated", f"{model}: {column}", agreement(found, column))
        show("simulated", model, forgetting(tracer, table))
    for log in given.logs:
        name, split = split_of(log)
        table = held_out(read_log(log).table, split, given.part, given.answers)
        for model in given.models:
            tracer = trained(log, name, model, split, given.bundles)
            chance = as_a_chance(at_first_tries(tracer, table.head(given.answers // 10)))
            show(name, model, over_runs(tracer, table) | chance)


if __name__ == "__main__":
    main()
