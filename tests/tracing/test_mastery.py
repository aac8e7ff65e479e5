from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import random_log, random_model, stamped_at_ends

import lfekt
from lfekt import State, Tracer
from lfekt.evaluation import metrics
from lfekt.features import encoding
from lfekt.models.mastery import Constants
from lfekt.simulation.learners import simulate
from lfekt.tracing import mastery_table
from lfekt.training.bundle import Bundle

LOG = random_log([40, 25, 3], exercises=20)
ENCODER = encoding.fit(LOG.filter(pl.col("exercise") < "e5"))[1]
CLASS = simulate(150, 3, exercises=120, concepts=6, answers=60).drop("true_p", "true_skill")


def untrained(name, **notes):
    return Tracer(Bundle(name, random_model(name, ENCODER), ENCODER, notes=notes))


@pytest.fixture(scope="module")
def tracer():
    return lfekt.fit(CLASS, "logistic")


def after(tracer, outcomes, concept="1", state=None, day="2025-01-01"):
    state = state or tracer.start()
    for correct in outcomes:
        state = tracer.observe(state, f"new {state.answers}", int(correct), [concept], day)
    return state


@given(
    constants=st.lists(st.floats(-2, 2), min_size=len(Constants()), max_size=len(Constants())),
    seed=st.integers(0, 99),
)
def test_an_answer_moves_its_concepts_its_own_way_whatever_the_constants(constants, seed):
    tracer = untrained("dkt", mastery=Constants(*constants)._asdict())
    state = tracer.start()
    for row in random_log([25], seed).drop("student", "order").iter_rows(named=True):
        shown, waited = (tracer.mastery(state, at, row["concepts"]) for at in (None, row["start"]))
        state = tracer.observe(state, **row)
        for concept, now in tracer.mastery(state, None, row["concepts"]).items():
            assert waited[concept].mastery <= shown[concept].mastery
            assert (
                now.mastery >= shown[concept].mastery
                if row["correct"]
                else now.mastery <= waited[concept].mastery
            )
            assert 0 <= now.low <= now.mastery <= now.high <= 1


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("name", ["lfekt-plus", "lfekt", "akt"])
def test_a_table_a_rebuilt_state_and_a_followed_one_agree(name, ends):
    tracer = untrained(name, reading={"columns": {"end" if ends else "start": "end" if ends else "start"}})
    log = stamped_at_ends(LOG).drop("start") if ends else LOG
    table, at = tracer.read(log).table, "2027-01-01"
    found = tracer.mastery_table(log, at, all_concepts=True)
    for student, rebuilt in tracer.states(log).items():
        state = tracer.start()
        for row in table.filter(student=student).drop("student", "order").iter_rows(named=True):
            state = State.from_bytes(tracer.observe(state, **row).to_bytes())
        for each in state, rebuilt:
            rows = pl.DataFrame(
                {"concept": key} | value._asdict() for key, value in tracer.mastery(each, at).items()
            )
            assert_frame_equal(
                rows, found.filter(student=student).drop("student"), abs_tol=1e-4, check_column_order=False
            )


def test_the_interval_narrows_with_evidence_and_widens_with_time(tracer):
    def width(state, at=None):
        found = tracer.mastery(state, at)["1"]
        return found.high - found.low

    states = [after(tracer, "10" * pairs) for pairs in (1, 3, 10)]
    assert width(states[0]) > width(states[1]) > width(states[2])
    assert width(states[2]) < width(states[2], "2025-01-08") < width(states[2], "2025-06-01")


def test_levels_need_evidence(tracer):
    def mastery(outcomes):
        return tracer.mastery(after(tracer, outcomes))["1"]

    levels = [mastery(outcomes).level for outcomes in ("11", "10110", "0000", "1" * 12)]
    assert levels == ["too early", "getting there", "needs work", "secure"]
    assert mastery("0" * 10 + "1").mastery < 0.45


def test_other_concepts_leave_a_started_one_alone_and_speak_for_a_new_one(tracer):
    state = after(tracer, "010")
    before, later = (tracer.mastery(each) for each in (state, after(tracer, "1" * 9, "2", state)))
    assert later["1"] == before["1"] and later["3"].mastery > before["3"].mastery


def test_one_answer_does_not_undo_many(tracer):
    for own, others in ("0", "1"), ("1", "0"):
        state = after(tracer, others * 20, "2", after(tracer, own * 12))
        before, later = (
            tracer.mastery(each)["1"].mastery for each in (state, after(tracer, others, "1", state))
        )
        assert abs(later - before) < 0.14


def test_stuck_needs_evidence_and_clears(tracer):
    def stuck(outcomes, at=None):
        return tracer.mastery(after(tracer, outcomes), at)["1"].stuck

    assert stuck("0010000100") and not stuck("0" * 9)
    assert not stuck("0" * 10 + "11") and stuck("0" * 10, "2025-03-01")
    assert not tracer.mastery(after(tracer, "1", "2", after(tracer, "0" * 10), "2025-03-01"))["1"].stuck
    retried = tracer.start()
    for _ in range(12):
        retried = tracer.observe(retried, "one", 0, ["1"])
    assert not tracer.mastery(retried)["1"].stuck


def test_it_is_calibrated_on_the_next_first_attempt(tracer):
    [(_, links)] = mastery_table.pieces(tracer.predictor, CLASS, None)
    first = links.filter(pl.struct("student", "exercise", "concept").is_first_distinct())
    scores = metrics.score(first["correct"], first["before"])
    assert scores["calibration_error"] < 0.025 and scores["auc"] > 0.66
    assert tracer.bundle.notes["mastery"] != Constants()._asdict()


def test_suggestions_serve_the_weakest_concepts(tracer):
    table, weak = tracer.mastery_table(CLASS), []
    for student, state in list(tracer.states(CLASS).items())[:40]:
        own, answered = table.filter(student=student), CLASS.filter(student=student)
        recent = answered.filter(pl.col("start") > pl.col("start").max() - timedelta(29))
        right = recent.unique("exercise", keep="last").filter(correct=1)["exercise"].to_list()
        for each in tracer.recommend(state, count=3):
            assert 0.23 <= each.p <= 0.95 and each.exercise not in right and each.reason
            assert each.p == pytest.approx(
                tracer.predict_many(state, [each.exercise])[each.exercise], abs=1e-5
            )
            assert each.concept not in own.filter(level="secure")["concept"]
            weak.append(each.concept not in own.top_k(3, by="mastery")["concept"])
    assert np.mean(weak) > 0.65


def test_what_is_due_and_what_is_said_when_nothing_fits(tracer):
    state, offered = after(tracer, "101"), {"new 0": ["1"], "new 1": ["1"]}
    [missed] = tracer.recommend(state, offered)
    assert missed.exercise == "new 1" and "missed before" in missed.reason
    assert "due for review" in tracer.recommend(state, {"new 0": ["1"]}, "2025-03-01")[0].reason
    nothing = [
        tracer.recommend(state, []),
        tracer.recommend(state, {"new 0": ["1"]}),
        tracer.recommend(state, {"other": ["1"]}, chance=0.05),
        tracer.recommend(after(tracer, "1" * 15), {"other": ["1"]}),
    ]
    assert not any(nothing) and len({each.why_none for each in nothing}) == 4


def test_a_mis_keyed_exercise_is_never_suggested():
    spoilt = (
        CLASS.group_by("exercise").agg(pl.col("correct").mean()).top_k(1, by="correct")["exercise"].item()
    )
    log = CLASS.with_columns(pl.col("correct") ^ (pl.col("exercise") == spoilt).cast(pl.Int8))
    starter = Tracer.load("starter")
    for each in lfekt.fit(log, "item-mean"), starter.using(starter.statistics(log)):
        chance = each.predict(each.start(), spoilt)
        assert "mis-keyed" in each.recommend(each.start(), [spoilt], chance=chance).why_none
