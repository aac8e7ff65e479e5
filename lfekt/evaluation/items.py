"""What a log says of each exercise: how hard it is, if abler students do better, and if its key is wrong."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]

COLUMNS = ("exercise", "answers", "share_right", "difficulty", "discrimination", "flag")
ENOUGH = 10  # students, under which a key is not judged
DOUBT, STRONG_DOUBT = 0.25, 3.0  # logs of the odds by which the answers favour a wrong key
ABLER_DO_WORSE = "abler students do worse: check the key"
FEW_ARE_RIGHT = "unusually few are right: check the key"

NEAR = 6  # exercises on either side of an answer, which tell of the student's form at the time
SLOPES = {0.0: 0.05, 0.5: 0.25, 1.0: 0.45, 1.6: 0.25}  # of a sound exercise on standing, and their chances
LUCKY = (1, 1 / 3)  # the share of wrong answers that a wrong key accepts, with two options and with four
LEAST_SPREAD, TAILS = 0.8, 6  # of the Student's t from which a log's exercises take their easiness
STEP = 0.25
STANDINGS, EASINESS = np.arange(-4, 4 + STEP, STEP), np.arange(-7, 7 + STEP, STEP)


def _logit(chance: pl.Expr) -> pl.Expr:
    return (chance / (1 - chance)).log()


def _standing(first: pl.DataFrame) -> pl.Series:
    """In logits, without the answer itself: what the model expected of the student, and how they did on
    all else, on the same concepts, and just before and after."""
    y, usual, expected = pl.col("correct"), pl.col("usual"), _logit(pl.col("p").clip(1e-4, 1 - 1e-4))
    rows = first.with_columns(
        share=(y.sum() + 1) / (pl.len() + 2), topic=pl.col("concepts").list.join("|")
    ).with_columns(
        usual=((y.sum() + 2 * pl.col("share")) / (pl.len() + 2)).over("exercise"),
        expected=expected - expected.mean().over("exercise"),
    )
    surprise, variance = y - usual, usual * (1 - usual)
    rest = (surprise.sum() - surprise) / (variance.sum() - variance + 1)
    around = [
        each.rolling_sum(2 * NEAR + 1, center=True, min_samples=1) - each for each in (surprise, variance)
    ]
    near = around[0] / (around[1] + 1)
    shown = rest.over("student") + rest.over("student", "topic") + near.over("student")
    # Near the weights that a logistic regression gives them on real logs.
    return rows.select(0.25 * pl.col("expected") + 0.3 * shown).to_series()


def _tallies(first: pl.DataFrame, exercises: pl.Series) -> Floats:
    """(exercises, 2 * standings): the wrong answers at each standing, then the right ones."""
    rows = first.join(exercises.to_frame().with_row_index("row"), "exercise")
    level = np.digitize(rows["standing"].to_numpy(), STANDINGS[:-1] + STEP / 2)
    counts = np.zeros((len(exercises), 2 * len(STANDINGS)))
    np.add.at(
        counts, (rows["row"].to_numpy(), rows["correct"].cast(int).to_numpy() * len(STANDINGS) + level), 1
    )
    return counts


def _doubt(tallies: Floats, easiness: Floats) -> Floats:
    """The log of the Bayes factor of a wrong key against a sound one.

    Either way the exercise is like the log's others in easiness and slope. A wrong key then marks those who
    knew it wrong, and some of the rest right.
    """
    if not len(easiness):
        return easiness
    centre = np.median(easiness)
    spread = max(1.48 * float(np.median(abs(easiness - centre))), LEAST_SPREAD)
    prior = -(TAILS + 1) / 2 * np.log1p(((EASINESS - centre) / spread) ** 2 / TAILS)
    knows = [1 / (1 + np.exp(-EASINESS - slope * STANDINGS[:, None])) for slope in SLOPES]

    def evidence(chances: list[Floats]) -> Floats:
        fits = [np.logaddexp.reduce(tallies @ np.log(np.vstack([1 - p, p])) + prior, 1) for p in chances]
        return np.asarray(np.logaddexp.reduce(np.column_stack(fits) + np.log([*SLOPES.values()]), 1))

    wrong = np.logaddexp.reduce([evidence([lucky * (1 - p) for p in knows]) for lucky in LUCKY])
    return np.asarray(wrong - np.log(len(LUCKY)) - evidence(knows))


def first_answers(predictions: pl.DataFrame) -> pl.DataFrame:
    """Each student's first answer to each exercise, with their `standing` at the time."""
    first = predictions.unique(["student", "exercise"], keep="first", maintain_order=True)
    first = first.with_columns(pl.col("correct", "p").cast(pl.Float64))
    return first.with_columns(standing=_standing(first))


def examine(predictions: pl.DataFrame, first: pl.DataFrame) -> pl.DataFrame:
    """`COLUMNS`, and the evidence: `students`, the `first_right` among them, whether their standings differ
    so that they can be `ranked`, and the `doubt` on the key."""
    y, share = pl.col("correct"), (first["correct"].sum() + 1) / (len(first) + 2)
    p = 1 / (1 + (-pl.col("standing")).exp())
    right, wrong = (y * (1 - p)).sum() + share, ((1 - y) * p).sum() + 1 - share
    ranked = (pl.len() > 2) & (pl.col("standing").std() > 1e-3)  # not by rounding alone
    found = first.group_by("exercise").agg(
        students=pl.len(),
        first_right=y.sum().cast(pl.Int64),
        ranked=ranked,
        difficulty=wrong / (right + wrong),
        discrimination=pl.when(ranked).then(pl.corr(y, "standing").fill_nan(None)),
    )
    judged = found.filter(pl.col("students") >= ENOUGH).select("exercise", ease=-_logit(pl.col("difficulty")))
    doubt = _doubt(_tallies(first, judged["exercise"]), judged["ease"].to_numpy())
    flag = (
        pl.when(pl.col("doubt").fill_null(0) <= DOUBT)
        .then(pl.lit(""))
        .when(pl.col("discrimination") < 0)
        .then(pl.lit(ABLER_DO_WORSE))
        .when(2 * pl.col("first_right") < pl.col("students"))
        .then(pl.lit(FEW_ARE_RIGHT))
        .otherwise(pl.lit(""))
    )
    return (
        predictions.group_by("exercise")
        .agg(answers=pl.len().cast(pl.Int64), share_right=y.cast(pl.Float64).mean())
        .join(found, "exercise")
        .join(judged.select("exercise", doubt=doubt), "exercise", how="left")
        .with_columns(flag=flag)
        .sort("exercise")
    )


def describe(predictions: pl.DataFrame) -> pl.DataFrame:
    """A row for each exercise, from `student, exercise, correct, p, concepts` in each student's order."""
    return examine(predictions, first_answers(predictions)).select(COLUMNS)


def flagged(answers: pl.DataFrame) -> dict[str, float]:
    """The doubt on each key that looks wrong. Without a model's `p`, standing rests on answers alone."""
    rows = answers.select(
        "student", "exercise", "correct", "concepts", p=answers.get_column("p", default=0.5)
    )
    return dict(examine(rows, first_answers(rows)).filter(pl.col("flag") != "")["exercise", "doubt"].rows())
