"""Every backend computes the printed equations, in outputs and in gradients."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from printed import printed_lfekt
from samples import featurised, random_model

from lfekt.fitting import threads
from lfekt.kernels import cpu, portable
from lfekt.kernels.backends import load_kernels
from lfekt.models.registry import MODELS

PRESETS = [name for name in MODELS if name.startswith("lfekt-n")]


def gradients(model, outputs):
    weights = torch.sin(torch.arange(len(outputs), dtype=outputs.dtype, device=outputs.device))
    found = torch.autograd.grad(outputs @ weights, list(model.parameters()), materialize_grads=True)
    return {name: x.double().cpu() for (name, _), x in zip(model.named_parameters(), found, strict=True)}


def check(name, backend, lengths, dim, concepts, seed=0, device="cpu"):
    answers, encoder = featurised(sorted(lengths, reverse=True), seed=seed, concepts=concepts)
    oracle = random_model(name, encoder, dim=dim).double()
    exact = (backend, device) == ("torch", "cpu")
    model = copy.deepcopy(oracle).to(torch.float64 if exact else torch.float32)
    model.place(torch.device(device), load_kernels(backend))
    students = [answers.take(answers.starts[[i]], answers.lengths[[i]]) for i in range(len(lengths))]
    expected = torch.cat([printed_lfekt(oracle, student) for student in students])
    found = model(model.batch(answers))
    tolerance = dict.fromkeys(("atol", "rtol"), 1e-10 if exact else 3e-4)
    torch.testing.assert_close(found.double().cpu(), expected, **tolerance)
    torch.testing.assert_close(gradients(model, found), gradients(oracle, expected), **tolerance)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@settings(max_examples=12)
@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=6),
    dim=st.sampled_from([1, 7, 16, 33, 80]),
    concepts=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_fast_form_is_the_printed_one(backend, lengths, dim, concepts, seed):
    check("lfekt", backend, lengths, dim, concepts, seed)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("name", PRESETS)
def test_ablations_are_the_printed_ones(name, backend):
    check(name, backend, [35, 20, 17, 1], 16, 8)


def test_groups_and_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(cpu, "GROUP_FLOATS", 1)
    with threads(2):
        check("lfekt", "numba", [19, 9, *[4] * 22], 16, 8)


@pytest.mark.parametrize("backend", [portable, cpu])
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
