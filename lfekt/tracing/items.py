"""What a log says of each exercise: how hard it is, and whether the abler students do better on it."""

import polars as pl

PRIOR_ANSWERS = 4.0  # that a student's standing is shrunk by
SPREAD = 0.1  # of the true discriminations of a log's sound exercises
DOUBT = 2.0  # the log of the odds by which its answers must favour a wrong key
MIS_KEYED = "abler students do worse: check the key"


def _standing(first: pl.DataFrame) -> pl.Series:
    """In logits: the mean of what the model expected of the student, and of how they did on all else."""
    y, chance, share = pl.col("correct"), pl.col("p"), first["correct"].to_numpy().mean()
    logit, usual = (
        (chance / (1 - chance)).log(),
        ((y.sum() + 2 * share) / (pl.len() + 2)),
    )
    rows = first.select(
        "student", "correct", expected=logit - logit.mean().over("exercise"), p=usual.over("exercise")
    )
    surprise, variance = y - chance, chance * (1 - chance)
    rest = (surprise.sum() - surprise) / (variance.sum() - variance + PRIOR_ANSWERS / 4)
    return rows.select((pl.col("expected") + rest.over("student")) / 2).to_series()


def describe(predictions: pl.DataFrame) -> pl.DataFrame:
    """A row for each exercise, from `student, exercise, correct, p`. First answers say the most."""
    predictions = predictions.with_columns(pl.col("correct").cast(pl.Float64))
    first = predictions.unique(["student", "exercise"], keep="first", maintain_order=True)
    y, share = pl.col("correct"), (first["correct"].sum() + 1) / (len(first) + 2)
    p = 1 / (1 + (-pl.col("standing")).exp())
    right, wrong = (y * (1 - p)).sum() + share, ((1 - y) * p).sum() + 1 - share
    told = (pl.len() > 2) & (pl.col("standing").std() > 1e-3)  # not by rounding alone
    correlation = pl.when(told).then(pl.corr(y, "standing").fill_nan(None))
    found = (
        first.with_columns(standing=_standing(first))
        .group_by("exercise")
        .agg(students=pl.len(), difficulty=wrong / (right + wrong), discrimination=correlation)
    )
    # A wrong key turns the log's usual discrimination about.
    r, students = pl.col("discrimination"), pl.col("students")
    usual = ((r * students).sum() / students.filter(r.is_not_null()).sum()).clip(0.1)
    flag = pl.when(-2 * r * usual / (SPREAD**2 + 1 / (students - 1)) > DOUBT).then(pl.lit(MIS_KEYED))
    counted = predictions.group_by("exercise").agg(answers=pl.len().cast(pl.Int64), share_right=y.mean())
    found = found.select("exercise", "difficulty", r, flag=flag.otherwise(pl.lit("")))
    return counted.join(found, "exercise").sort("exercise")
