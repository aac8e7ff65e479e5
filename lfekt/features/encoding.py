"""The interaction table to model inputs.

| column            | holds                                                                      |
|-------------------|----------------------------------------------------------------------------|
| `exercise_key`    | see `Encoder`                                                              |
| `concept_keys`    | a list, never empty                                                        |
| `concept_repeats` | a list: the student's earlier answers on each of those concepts            |
| `repeats`         | `buckets.COUNT` of their mean                                              |
| `accuracy`        | `buckets.ACCURACY` of the share of those earlier answers that were right   |
| `interval`        | `buckets.INTERVAL` of the time from the end of the last answer to `start`  |
| `difficulty`      | from 0 to 1, see `lfekt.features.difficulty`                               |
| `support`         | the training answers behind it                                             |
| `correct`         | 0 or 1                                                                     |
| `answer_time`     | `buckets.ANSWER_TIME`                                                      |
| `hints`           | `buckets.HINTS`                                                            |

`lfekt.features.live` adds three more where the encoder has totals.
"""

import numpy as np
import polars as pl

from lfekt.features import buckets, live
from lfekt.features.answers import Answers, Array, offsets
from lfekt.features.difficulty import Difficulty, Items, cross_fit
from lfekt.features.encoder import UNTAGGED, Encoder
from lfekt.features.statistics import Statistics
from lfekt.features.subsequences import count_earlier

IDS = ("student", "order", "exercise")
OUTCOME = ("correct", "answer_time", "hints", "seconds")  # not known until the answer is given
LINKS = ("concept_keys", "concept_repeats")
# With no answer times, a log's clock may mark the ends of answers, so that a short interval would give away
# this answer's duration. Intervals under so many seconds are then all alike.
SITTING = 600


def _links(interactions: pl.DataFrame) -> tuple[pl.Series, Array]:
    """The concepts of one answer after another's, and how many each has."""
    concepts = interactions["concepts"]
    flat = concepts.explode(empty_as_null=True, keep_nulls=True).fill_null(UNTAGGED)
    return flat, concepts.list.len().fill_null(0).clip(1).to_numpy().astype(np.int64)


def _grown(known: list[str], ids: pl.Series) -> list[str]:
    return known + sorted(set(ids.unique()) - set(known))


def _keys(known: list[str], ids: pl.Series) -> Array:
    return ids.cast(pl.Enum(_grown(known, ids))).to_physical().to_numpy().astype(np.int32) + 1


def _lists(values: Array, counts: Array) -> pl.Series:
    import pyarrow as pa

    return pl.Series(pa.LargeListArray.from_arrays(offsets(counts), values))


def _bucket(scale: buckets.Buckets, values: pl.Series) -> Array:
    return scale(values.cast(pl.Float64).to_numpy()).astype(np.uint8)


def _intervals(interactions: pl.DataFrame, student: pl.Series) -> pl.Series:
    """Seconds from the end of the last answer that has a start to the start of this one.

    Measured to this answer's end, it would hold this answer's duration.
    """
    start, row = pl.col("start"), pl.int_range(pl.len(), dtype=pl.Int32)
    last = pl.when(start.is_not_null()).then(row).forward_fill().shift()
    since = (start - start.gather(last)).dt.total_microseconds() / 1e6
    taken, own = pl.col("answer_time").gather(last), pl.col("own")
    interval = pl.when(taken.is_null()).then(since.clip(SITTING)).otherwise((since - taken).clip(0))
    times = interactions.select("start", "answer_time", own=student)
    return times.select(pl.when(own == own.gather(last)).then(interval)).to_series()


def _history(interactions: pl.DataFrame, concept_keys: Array, link_counts: Array) -> pl.DataFrame:
    """The features that follow from a student's own answers."""
    student, correct = interactions["student"].rle_id(), interactions["correct"].to_numpy()
    wrong, right = count_earlier(
        student.to_numpy().repeat(link_counts), concept_keys, correct.repeat(link_counts)
    )
    repeats = wrong + right
    total, total_right = (np.add.reduceat(x, offsets(link_counts)[:-1]) for x in (repeats, right))
    return interactions.select(*IDS, "correct").with_columns(
        concept_keys=_lists(concept_keys, link_counts),
        concept_repeats=_lists(repeats, link_counts),
        repeats=_bucket(buckets.COUNT, pl.Series(total / link_counts)),
        accuracy=_bucket(buckets.ACCURACY, pl.Series(total_right) / pl.Series(total)),
        interval=_bucket(buckets.INTERVAL, _intervals(interactions, student)),
        answer_time=_bucket(buckets.ANSWER_TIME, interactions["answer_time"]),
        hints=_bucket(buckets.HINTS, interactions["hints"]),
    )


def _usual_concepts(items: Items, exercises: int, known: list[list[int]]) -> list[list[int]]:
    # A set is known by the sum of a random 64-bit code for each member.
    codes = np.random.default_rng(0).integers(2**64, size=items.concepts.max() + 1, dtype=np.uint64)
    sets = np.add.reduceat(codes[items.concepts], offsets(items.link_counts)[:-1])
    rows = pl.DataFrame({"exercise": items.exercise, "set": sets}).with_row_index()
    counted = rows.group_by("exercise", "set").agg(pl.len(), pl.col("index").min())
    commonest = counted.sort("len", "index", descending=[True, False]).unique("exercise", keep="first")
    starts, usual = offsets(items.link_counts), known + [[]] * (exercises - 1 - len(known))
    for exercise, row in commonest.select("exercise", "index").iter_rows():
        usual[exercise - 1] = items.concepts[starts[row] : starts[row + 1]].tolist()
    return usual


def timed(interactions: pl.DataFrame) -> live.Timed:
    return live.Timed(interactions, *_links(interactions))


def statistics_after(interactions: pl.DataFrame, encoder: Encoder) -> Statistics | None:
    """The encoder's totals, and a table's later answers. None if it has no totals."""
    if encoder.totals is None:
        return None
    return Statistics.of(encoder.totals, timed(interactions).entries())


def encode(
    interactions: pl.DataFrame, encoder: Encoder, statistics: Statistics | None = None
) -> pl.DataFrame:
    """Features for answers that the encoder was not fitted on. Without `statistics`, its totals serve."""
    concepts, link_counts = _links(interactions)
    keys = _keys(encoder.exercises, interactions["exercise"]), _keys(encoder.concepts, concepts)
    fitted = encoder.difficulty.columns(encoder.items(*keys, link_counts))
    features = _history(interactions, keys[1], link_counts).with_columns(exercise_key=keys[0], **fitted)
    if encoder.totals is None:
        return features
    columns = live.Timed(interactions, concepts, link_counts).columns(
        statistics or Statistics(encoder.totals)
    )
    return features.with_columns(**columns)


def fit(training: pl.DataFrame, earlier: Encoder | None = None) -> tuple[pl.DataFrame, Encoder]:
    """Features for the training students, and the encoder for all others. Keys of `earlier` stay."""
    flat, link_counts = _links(training)
    exercises = _grown(earlier.exercises if earlier else [], training["exercise"])
    concepts = _grown(earlier.concepts if earlier else [], flat)
    items = Items(_keys(exercises, training["exercise"]), _keys(concepts, flat), link_counts)
    columns, totals = live.Timed(training, flat, link_counts).fit()
    del flat
    features = _history(training, items.concepts, link_counts)
    student, correct = training["student"].rle_id().to_numpy(), training["correct"].to_numpy()
    difficulty = Difficulty.fit(items, correct, len(exercises) + 1, len(concepts) + 1)

    def describe(held: Array) -> Array:
        own = items.select(held)
        return np.column_stack([*difficulty.without(own, correct[held]).columns(own).values()])

    fitted = dict(zip(("difficulty", "support"), cross_fit(student, 2, describe).T, strict=True))
    usual = _usual_concepts(items, len(exercises) + 1, earlier.usual_concepts if earlier else [])
    encoder = Encoder(exercises, concepts, usual, difficulty, totals)
    return features.with_columns(exercise_key=items.exercise, **fitted, **columns), encoder


def to_answers(features: pl.DataFrame) -> Answers:
    """Features, with each student's rows together and in order, as arrays."""
    names = [name for name in features.columns if name not in (*IDS, *LINKS, "part")]
    return Answers(
        features["student"].rle().struct["len"].to_numpy().astype(np.int64),
        features["concept_keys"].list.len().to_numpy().astype(np.int64),
        {name: features[name].to_numpy() for name in names},
        {name: features[name].explode().to_numpy() for name in LINKS},
    )
