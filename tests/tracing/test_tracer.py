import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import torch
from samples import random_log, random_model

from lfekt import LfektError, State, Tracer
from lfekt.evaluation import folds
from lfekt.features import encoding
from lfekt.models import registry
from lfekt.settings import Settings
from lfekt.tracing import logs, memory
from lfekt.training import inference
from lfekt.training.bundle import Bundle

ENCODER = encoding.fit(random_log([40, 40]))[1]
LOG = random_log([1, 23, 6], seed=1, exercises=15, concepts=8)  # with exercises and concepts that are new
MODELS = [name for name in registry.MODELS if not name.startswith("lfekt-n")]


def tracer_of(name="lfekt", restart=False, backend="torch", **notes):
    model = random_model(name, ENCODER, backend)
    return Tracer(Bundle(name, model, ENCODER, inference.windows_of(model, 6, restart), {"c1": "One"}, notes))


def replay(tracer, history, state=None):
    state, chances = state or tracer.start(), []
    for row in history.drop("student", "order").iter_rows(named=True):
        chances.append(tracer.predict(state, row["exercise"], row["concepts"], row["start"]))
        state = tracer.observe(state, **row)
    return state, chances


def chances_of(mastery):
    return {concept: each.mastery for concept, each in mastery.items()}


@pytest.fixture(scope="module")
def tracer():
    return tracer_of()


@pytest.fixture(scope="module")
def state(tracer):
    return replay(tracer, LOG.filter(student="s0001"))[0]


@pytest.mark.parametrize(
    ("name", "restart", "backend"),
    [
        *((name, False, "torch") for name in MODELS),
        ("lfekt", True, "torch"),
        ("akt", True, "torch"),
        (Settings().models[0], False, "numba"),
    ],
)
def test_live_rebuilt_and_batch_agree_with_the_pipeline(name, restart, backend, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK", 5)
    monkeypatch.setattr(logs, "PIECE", 10)
    tracer = tracer_of(name, restart, backend)
    expected = folds.predict(tracer.bundle, LOG)["p"]
    replayed = [replay(tracer, history) for history in LOG.partition_by("student")]
    np.testing.assert_allclose([p for _, chances in replayed for p in chances], expected, atol=1e-5)
    np.testing.assert_allclose(tracer.predict_table(LOG)["p"], expected, atol=1e-5)

    history, live = LOG.filter(student="s0001"), replayed[1][0]
    stored = State.from_bytes(tracer.states(history[:14])["s0001"].to_bytes())
    resumed, chances = replay(tracer, history[14:], stored)
    np.testing.assert_allclose(chances, expected[15:24], atol=1e-5)
    table = tracer.mastery_table(LOG, all_concepts=True).filter(student="s0001")
    for found in (chances_of(tracer.mastery(resumed)), dict(table["concept", "mastery"].iter_rows())):
        assert found == pytest.approx(chances_of(tracer.mastery(live)), abs=1e-5)

    start, candidates = history["start"].max(), {"e1": None, "e2": ["c7", "c0"], "new": "newer", "e14": []}
    singly = {each: tracer.predict(live, each, concepts, start) for each, concepts in candidates.items()}
    assert tracer.predict_many(live, candidates, start) == pytest.approx(singly, abs=1e-5)


@pytest.mark.parametrize("name", ["lfekt-plus", "elo"])
@pytest.mark.parametrize("counted", [LOG.head(0), LOG])
def test_answers_after_training_agree_too(name, counted):
    later, counted = (each.with_columns(pl.col("start") + timedelta(days=9000)) for each in (LOG, counted))
    tracer = tracer_of(name)
    live = tracer.using(tracer.statistics(counted)) if len(counted) else tracer
    expected = live.predict_table(later)["p"]
    replayed = [p for history in later.partition_by("student") for p in replay(live, history)[1]]
    np.testing.assert_allclose(replayed, expected, atol=1e-5)
    assert ((expected - tracer.predict_table(later)["p"]).abs().max() > 1e-3) == bool(len(counted))


def test_no_chance_is_0_or_1():
    tracer = tracer_of("logistic")
    for bias in -200, 200:
        tracer.bundle.model.bias.data.fill_(bias)
        assert all(0 < p < 1 for p in (tracer.predict(tracer.start(), "e1"), *tracer.predict_table(LOG)["p"]))


def test_a_state_is_a_value(tracer, state):
    before = state.to_bytes()
    tracer.predict(state, "new", ["newer"])
    tracer.mastery(state)
    right, wrong = (tracer.observe(state, "new", correct, ["newer"]) for correct in (1, 0))
    assert state.to_bytes() == before == copy.deepcopy(state).to_bytes()
    assert right.answers == 24
    assert tracer.predict(right, "e1") != tracer.predict(wrong, "e1")


def test_a_state_does_not_grow_with_the_history(tracer):
    short, long = (tracer.states(random_log([length]))["s0000"].to_bytes() for length in (100, 1000))
    assert len(long) < len(short) + 200


def test_states_are_stored_and_checked(tracer, state, tmp_path):
    state.save(tmp_path / "state")
    tracer.save(tmp_path / "model")
    loaded = Tracer.load(tmp_path / "model")
    assert loaded.predict(State.load(tmp_path / "state"), "e1") == pytest.approx(tracer.predict(state, "e1"))
    with pytest.raises(LfektError, match="rebuild it"):
        tracer_of("lfekt-nf").predict(state, "e1")
    data = state.to_bytes()
    for damaged in (b"", b"{}", data[:-9], data[:-900] + bytes([data[-900] ^ 1]) + data[-899:]):
        with pytest.raises(LfektError, match="damaged"):
            State.from_bytes(damaged)


def test_saving_leaves_other_files_alone(tracer, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(LfektError, match="name a new folder"):
        tracer.save(tmp_path)
    for _ in range(2):
        tracer.save(tmp_path / "model")
    assert (tmp_path / "thesis.txt").exists()


def test_concepts_left_out_are_the_usual_ones(tracer, state):
    usual = [ENCODER.concepts[key - 1] for key in ENCODER.usual_concepts[ENCODER.exercises.index("e3")]]
    assert tracer.predict(state, "e3") == tracer.predict(state, "e3", "|".join(usual))
    bare = LOG.filter(student="s0001")
    live = replay(tracer, bare.with_columns(concepts=None))[1]
    np.testing.assert_allclose(tracer.predict_table(bare.drop("concepts"))["p"], live, atol=1e-5)


def test_numbers_are_ids_as_in_a_log(tracer):
    state = tracer.observe(tracer.start(), 7, True, [np.int64(3), 4.0, " 007 "])
    assert [concept for concept, each in tracer.mastery(state).items() if each.answers] == ["007", "3", "4"]


def test_inputs_that_training_lacked_are_ignored():
    tracer, history = tracer_of(inputs=[]), LOG.filter(student="s0001")
    bare = history.with_columns(start=None, answer_time=None, hints=None)
    (state, chances), (_, without) = replay(tracer, history), replay(tracer, bare)
    assert chances == without
    np.testing.assert_allclose(tracer.predict_table(history)["p"], without, atol=1e-5)
    assert tracer.mastery(state, at="2030-01-01") == tracer.mastery(state)


def test_mastery_counts_answers_and_never_rises_with_waiting(tracer, state):
    history, mastery = LOG.filter(student="s0001"), tracer.mastery(state)
    counts = dict(history["concepts"].explode().drop_nulls().value_counts().iter_rows())
    assert {concept: each.answers for concept, each in mastery.items() if each.answers} == counts
    assert all(each.enough == (each.answers >= 3) for each in mastery.values())
    assert mastery["c1"].name == "One"
    last = history["start"].max()
    later = [tracer.mastery(state, last + timedelta(days), "c1")["c1"].mastery for days in (0, 2, 5, 40, 900)]
    assert later == sorted(later, reverse=True)
    assert later[-1] < later[0]
    with pytest.raises(LfektError, match="past date"):
        tracer.mastery(state, last - timedelta(3))


def test_mastery_at_a_past_date_leaves_later_answers_out(tracer):
    history = LOG.filter(student="s0001")
    at = history["start"][:12].max()
    found = tracer.mastery_table(history, at)
    assert found.equals(tracer.mastery_table(history.filter(pl.col("start").forward_fill() <= at), at))
    assert found["answers"].sum() < tracer.mastery_table(history)["answers"].sum()


@pytest.mark.parametrize(
    "wrong",
    [
        {"correct": 2},
        {"correct": None},
        {"correct": "maybe"},
        {"exercise": None},
        {"exercise": ["e1"]},
        {"answer_time": "slow"},
        {"start": 5},
        {"concepts": range(10_000)},
        {"state": None},
    ],
)
def test_bad_values_are_refused(tracer, state, wrong):
    with pytest.raises(LfektError):
        tracer.observe(**{"state": state, "exercise": "e1", "correct": 1} | wrong)


def test_threads_share_a_tracer_and_the_host_keeps_its_settings(tracer, tmp_path):
    tracer.save(tmp_path / "model")
    before = torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()
    loaded, histories = Tracer.load(tmp_path / "model"), LOG.partition_by("student") * 3
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda history: replay(loaded, history)[1], histories))
    assert found == [replay(loaded, history)[1] for history in histories]
    assert before == (torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled())


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, lfekt; print(sorted({'torch', 'polars', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
