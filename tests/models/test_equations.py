"""Every backend computes the printed equations, in outputs and in gradients."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models.printed import printed_lfekt, printed_plus
from samples import featurised, random_model

from lfekt.kernels.backends import load_kernels
from lfekt.kernels.numba import ops as cpu
from lfekt.kernels.reference import ops as reference
from lfekt.models.plus.config import PlusConfig
from lfekt.models.registry import MODELS
from lfekt.training.fitting import threads

PRESETS = [name for name in MODELS if name.startswith("lfekt-n")]


def gradients(model, outputs):
    weights = torch.sin(torch.arange(len(outputs), dtype=outputs.dtype, device=outputs.device))
    found = torch.autograd.grad(outputs @ weights, list(model.parameters()), materialize_grads=True)
    return {name: x.double().cpu() for (name, _), x in zip(model.named_parameters(), found, strict=True)}


def check(name, backend, lengths, dim, concepts, seed=0, device="cpu", **changes):
    answers, encoder = featurised(sorted(lengths, reverse=True), seed=seed, concepts=concepts)
    printed = printed_plus if name == "lfekt-plus" else printed_lfekt
    oracle = random_model(name, encoder, dim=dim, train=answers, **changes).double()
    exact = (backend, device) == ("torch", "cpu")
    model = copy.deepcopy(oracle).to(torch.float64 if exact else torch.float32)
    model.place(torch.device(device), load_kernels(backend))
    students = [answers.take(answers.starts[[i]], answers.lengths[[i]]) for i in range(len(lengths))]
    expected = torch.cat([printed(oracle, student) for student in students])
    found = model(model.batch(answers))
    inputs = 1e-5 if "statistics" in answers.columns and name == "lfekt-plus" else 1e-10  # these are float32
    tolerance = dict.fromkeys(("atol", "rtol"), inputs if exact else 3e-4)
    torch.testing.assert_close(found.double().cpu(), expected, **tolerance)
    torch.testing.assert_close(gradients(model, found), gradients(oracle, expected), **tolerance)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("name", ["lfekt", "lfekt-plus"])
@settings(max_examples=12)
@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=6),
    dim=st.sampled_from([1, 7, 16, 33, 80]),
    concepts=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_fast_form_is_the_printed_one(name, backend, lengths, dim, concepts, seed):
    check(name, backend, lengths, dim, concepts, seed)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("name", PRESETS)
def test_ablations_are_the_printed_ones(name, backend):
    check(name, backend, [35, 20, 17, 1], 16, 8)


@pytest.mark.parametrize(
    "part", [name for name, value in vars(PlusConfig(live=True)).items() if value is True]
)
def test_lfekt_plus_without_a_part_is_the_printed_one(part):
    changes = {"traces": True} | {part: False}
    check("lfekt-plus", "torch", [35, 20, 1], 8, 4, common=3, live_common=3, **changes)


def test_groups_and_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(cpu, "GROUP_FLOATS", 1)
    with threads(2):
        check("lfekt", "numba", [19, 9, *[4] * 22], 16, 8)


@pytest.mark.parametrize("backend", [reference, cpu])
@given(rows=st.integers(1, 60), seed=st.integers(0, 99))
def test_scan_is_the_plain_loop(backend, rows, seed):
    torch.manual_seed(seed)
    previous = np.random.default_rng(seed).integers(-1, np.arange(rows))
    decay, inputs = torch.rand(rows, 5, requires_grad=True), torch.randn(rows, 5, requires_grad=True)
    expected = []
    for i, before in enumerate(previous):
        expected.append(inputs[i] + (decay[i] * expected[before] if before >= 0 else 0))
    results = [
        (y, *torch.autograd.grad(y.sin().sum(), (decay, inputs), materialize_grads=True))
        for y in (backend.scan(decay, inputs, previous), torch.stack(expected))
    ]
    torch.testing.assert_close(*results)
