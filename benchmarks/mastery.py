"""Whether mastery means what it says.

    python -m benchmarks.mastery assist2009.csv.gz cloze.csv.gz

On each real log: how well it foretells a held-out student's next first attempt, beside three rivals. On
simulated learners: how often its interval holds the truth. A log's split is any NAME.split.csv beside it.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import norm

import lfekt
from benchmarks.accuracy import OURS, name_of, show
from lfekt.data.ingest import read_log
from lfekt.evaluation import metrics
from lfekt.features.splits import answers_in, split_students
from lfekt.models.mastery import chance, logit
from lfekt.simulation.learners import GUESS, SLIP, simulate

PAIR = ["student", "concept"]
WORLDS = {
    "usual": {},
    "long histories": {"answers": 400, "concepts": 10},
    "quick forgetting": {"half_life_days": 1.5},
    "many concepts": {"concepts": 60, "exercises": 900},
}


def split_of(log: Path) -> tuple[str, Path | None]:
    return name_of(log), next(log.parent.glob(f"{name_of(log)}.split.csv"), None)


def trained(log: object, name: str, model: str, split: Path | None, folder: Path | None) -> lfekt.Tracer:
    if folder and (folder / f"{name}-{model}").exists():
        return lfekt.Tracer.load(folder / f"{name}-{model}")
    tracer = lfekt.fit(log, model, split=split)
    if folder:
        tracer.save(folder / f"{name}-{model}")
    return tracer


def as_a_user_sees_it(tracer: lfekt.Tracer, table: pl.DataFrame) -> Iterator[dict]:
    """For each concept of each answer: its mastery as the exercise is put, and after the answer."""
    for history in table.partition_by("student"):
        state = tracer.start()
        for row in history.iter_rows(named=True):
            waited = tracer.mastery(state, row["start"], row["concepts"])
            shown = tracer.mastery(state, None, row["concepts"])
            given = {name: row.get(name) for name in ("concepts", "start", "answer_time", "hints", "end")}
            state = tracer.observe(state, row["exercise"], row["correct"], **given)
            for concept, after in tracer.mastery(state, None, row["concepts"]).items():
                moves = [after.mastery - each[concept].mastery for each in (waited, shown)]
                wrong_way = min(moves) < 0 if row["correct"] else max(moves) > 0
                yield row | waited[concept]._asdict() | {"concept": concept, "wrong_way": wrong_way}


def rivals(found: pl.DataFrame, training: pl.DataFrame) -> dict[str, pl.Series]:
    """From the concept's rate on first attempts, each with the constant that suits these very rows best."""
    first = training.unique(["student", "exercise"], keep="first").explode("concepts")
    usual = first["correct"].mean()
    rates = first.group_by(concept="concepts").agg(
        rate=(pl.col("correct").sum() + 5 * usual) / (pl.len() + 5)
    )
    rows = found.join(rates, "concept", "left", maintain_order="left").with_columns(
        pl.col("rate").fill_null(usual)
    )
    y, count, rate = pl.col("correct").cast(pl.Float64), pl.int_range(pl.len()), pl.col("rate")
    families = {
        "smoothed share": [
            (y.cum_sum() - y + weight * rate) / (count + weight) for weight in (2, 3, 5, 8, 12, 20)
        ],
        "moving average": [
            y.shift().fill_null(rate).ewm_mean(alpha=step, adjust=False)
            for step in (0.03, 0.05, 0.1, 0.2, 0.3)
        ],
    }

    def loss(p: pl.Series) -> float:
        return metrics.score(rows["correct"].filter(rows["first"]), p.filter(rows["first"]))["log_loss"]

    return {
        name: min((rows.select(p.over(PAIR)).to_series() for p in each), key=loss)
        for name, each in families.items()
    }


def real(log: Path, model: str, part: str, folder: Path | None) -> None:
    (name, given), table = split_of(log), read_log(log).table
    split = split_students(table.lazy(), 5, given)
    held, training = (answers_in(table.lazy(), split, 0, each) for each in (part, "train"))
    held = held.with_columns(first=pl.col("exercise").is_first_distinct().over("student"))
    tracer, bkt = (trained(log, name, each, given, folder) for each in (model, "bkt"))
    found = pl.DataFrame(as_a_user_sees_it(tracer, held), infer_schema_length=None)
    chances = bkt.predict_table(held.drop("first")).select("student", "order", bkt="p")
    found = found.with_columns(**rivals(found, training)).join(chances, ["student", "order"])
    first = found.filter("first")
    scores = metrics.score(first["correct"], first["mastery"])
    losses = {
        each: metrics.score(first["correct"], first[each])["log_loss"]
        for each in ("bkt", "moving average", "smoothed share")
    }
    levels = first.group_by("level").agg(share=pl.len() / len(first), right=pl.col("correct").mean())
    show(log=name, first_attempts=len(first), wrong_way=found["wrong_way"].sum(), **scores, **losses)
    for row in levels.sort("level").iter_rows(named=True):
        show(log=name, **row)
    show(log=name, stuck=first["stuck"].mean(), right=first.filter("stuck")["correct"].mean() or np.nan)


def simulated(world: str, model: str, seed: int, folder: Path | None) -> None:
    """The truth is the mean chance over the concept's exercises; `middle`, that on a middling one."""
    table = simulate(600, seed, **WORLDS[world])
    tracer = trained(table.drop("true_p", "true_skill"), f"{world}-{seed}", model, None, folder)
    held = answers_in(table.lazy(), split_students(table.lazy(), 5), 0, "test").head(6000)
    found = pl.DataFrame(as_a_user_sees_it(tracer, held), infer_schema_length=None).filter(
        pl.col("concepts").list.len() == 1
    )
    skill, spread = (
        logit(found["true_skill"])[:, None],
        1.3 * 0.8 * norm.ppf(np.arange(0.5, 20) / 20),
    )  # as `simulate` has it
    truth, middle = (
        pl.lit(pl.Series(GUESS + (1 - GUESS - SLIP) * chance(skill - each).mean(1))) for each in (spread, 0)
    )
    holds = truth.is_between("low", "high")
    figures = found.select(
        holds=holds.mean(),
        holds_middle=middle.is_between("low", "high").mean(),
        under_3_answers=holds.filter(~pl.col("enough")).mean(),
        from_10_answers=holds.filter(pl.col("answers") >= 10).mean(),
        correlation=pl.corr("mastery", truth),
    )
    show(world=world, **figures.row(0, named=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--model", default=OURS)
    parser.add_argument("--worlds", nargs="*", choices=list(WORLDS), default=list(WORLDS))
    parser.add_argument("--seed", type=int, default=11, help="of the simulated learners")
    parser.add_argument("--part", choices=["valid", "test"], default="test")
    parser.add_argument(
        "--bundles", type=Path, help="a folder in which trained models are kept for next time"
    )
    given = parser.parse_args()
    for world in given.worlds:
        simulated(world, given.model, given.seed, given.bundles)
    for log in given.logs:
        real(log, given.model, given.part, given.bundles)


if __name__ == "__main__":
    main()
