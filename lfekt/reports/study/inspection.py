"""What a trained model holds: one student's knowledge step by step, and its map of the exercises."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from lfekt.features import encoding
from lfekt.features.answers import Array
from lfekt.models.lfekt import Lfekt
from lfekt.tracing.tracer import Tracer
from lfekt.training.bundle import Bundle

STEPS, USUAL_CONCEPTS, MOST_CONCEPTS = 20, 4, 12
MAPPED_EXERCISES, FEWEST_MAPPED = 600, 5


@dataclass(frozen=True)
class Journey:
    concepts: list[str]
    mastery: Array  # (concepts, steps + 1): at first, and after each answer
    answers: list[tuple[int, int, int]]  # the concept's row, the step from 1, and whether it was right


def journey(bundle: Bundle, tested: pl.LazyFrame) -> Journey | None:
    """The first answers of a test student. The model has no say in who is chosen."""
    first = tested.filter(pl.col("order") < STEPS).collect()
    tagged = first.explode("concepts").drop_nulls("concepts")
    if tagged.is_empty():
        return None
    fitness = tagged.group_by("student").agg(
        short=STEPS - pl.col("order").n_unique().cast(pl.Int64),
        unusual=(pl.col("concepts").n_unique().cast(pl.Int64) - USUAL_CONCEPTS).abs(),
        uneven=(pl.col("correct").mean() - 0.6).abs(),
    )
    student = fitness.sort("short", "unusual", "uneven", "student")["student"][0]
    concepts = (
        tagged.filter(student=student)["concepts"].unique(maintain_order=True)[:MOST_CONCEPTS].to_list()
    )
    tracer, answers = Tracer(bundle), []
    states = [tracer.start()]
    for step, row in enumerate(first.filter(student=student).drop("student", "order").to_dicts(), 1):
        states.append(tracer.observe(states[-1], **row))
        answers += [(n, step, row["correct"]) for n, name in enumerate(concepts) if name in row["concepts"]]
    mastery = [[x.mastery for x in tracer.mastery(state, concepts=concepts).values()] for state in states]
    return Journey([bundle.concept_names.get(name, name) for name in concepts], np.array(mastery).T, answers)


@dataclass(frozen=True)
class ExerciseMap:
    concepts: list[str]  # the first of each exercise
    embeddings: Array  # (exercises, 2)
    units: Array


@torch.no_grad()
def exercise_map(bundle: Bundle, interactions: pl.LazyFrame) -> ExerciseMap | None:
    """t-SNE of LFEKT's embeddings e and units eu, for the most answered of the exercises that it knows."""
    from sklearn.manifold import TSNE

    known = interactions.filter(pl.col("exercise").is_in(bundle.encoder.exercises))
    counts = known.group_by("exercise").len().sort("len", "exercise", descending=True).head(MAPPED_EXERCISES)
    rows = known.join(counts, "exercise", "semi").sort("exercise", "student", "order")
    table = rows.unique("exercise", keep="first", maintain_order=True).collect()
    if not isinstance(model := bundle.model, Lfekt) or len(table) < FEWEST_MAPPED or model.config.dim < 2:
        return None
    batch = model.batch(
        encoding.to_answers(encoding.encode(table.with_columns(student="exercise"), bundle.encoder))
    )
    layout = TSNE(perplexity=min(30, (len(table) - 1) / 3), init="random", max_iter=500, random_state=0)
    points = [
        layout.fit_transform(x.numpy())
        for x in (model.exercise(batch.exercise), model.exercise_unit(batch)[0])
    ]
    names = table["concepts"].list.first().fill_null("untagged")
    return ExerciseMap([bundle.concept_names.get(name, name) for name in names], *points)
