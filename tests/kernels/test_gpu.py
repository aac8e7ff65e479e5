"""The backends on a real GPU. `test_gpu_emulated` makes the same comparisons without one.

With `--noconftest` this file needs only torch, numpy, safetensors, triton and pytest.
"""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from models.printed import printed_lfekt

from lfekt.features import buckets
from lfekt.features.answers import Answers, Sizes
from lfekt.features.batch import Batch
from lfekt.kernels import learn_forget
from lfekt.kernels.backends import load_kernels
from lfekt.kernels.learn_forget import ConceptRows, Drive, UpdateRule, Weights
from lfekt.kernels.reference import ops as reference
from lfekt.models.base import Recipe
from lfekt.models.lfekt import Lfekt, LfektConfig
from lfekt.training import loop

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
assert_close = partial(
    torch.testing.assert_close, atol=3e-4, rtol=3e-4, check_device=False, check_dtype=False
)


def random_answers(lengths, concepts, most=3):
    """Noise, with up to `most` concepts to an answer."""
    rng, total = np.random.default_rng(0), sum(lengths)
    counts = rng.integers(1, min(most, concepts) + 1, total)
    keys = np.concatenate([rng.choice(concepts, count, replace=False) for count in counts])
    pairs = list(zip(np.arange(len(lengths)).repeat(lengths).repeat(counts), keys, strict=True))
    repeats = np.array([pairs[:i].count(pair) for i, pair in enumerate(pairs)])
    names = "exercise_key", "repeats", "accuracy", "interval", "answer_time", "hints"
    columns = {name: rng.integers(8, size=total) for name in names}
    columns |= {"difficulty": rng.random(total, np.float32), "correct": rng.integers(2, size=total)}
    columns |= {"support": np.full(total, 50, np.float32)}
    answers = Answers(np.array(lengths), counts, columns, {"concept_keys": keys, "concept_repeats": repeats})
    return answers, Sizes(8, concepts)


def random_terms(answers, dim):
    torch.manual_seed(0)
    tensors = [torch.rand(len(answers), dim), *torch.randn(2, len(answers), dim)]
    tensors += [torch.randn(dim, parts * dim) * 0.3 / dim**0.5 for parts in (2, 1, 1, 1)]
    return tensors + [torch.randn(len(table), dim) for table in (buckets.INTERVAL, buckets.COUNT)]


def run_trace(trace, answers, sizes, gain_first, tensors, before=None):
    batch = Batch(answers, sizes, tensors[0].device)
    plan, keys = learn_forget.plan(batch, answers.columns["interval"], before)
    rule = UpdateRule(sizes.concepts, 0.03, gain_first)
    read, end = trace(Drive(*tensors[:3]), Weights(*tensors[3:]), rule, plan, batch, before)
    return read, ConceptRows(torch.from_numpy(keys), *end)


def with_gradients(function, tensors, *kind):
    tensors = [x.detach().to(*kind).requires_grad_() for x in tensors]
    out = function(tensors)
    return out, torch.autograd.grad(out.sin().sum() / len(out) ** 0.5, tensors, materialize_grads=True)


def compare(form, tensors, device):
    """`form(kernels)` gives a function of the tensors."""
    found = with_gradients(form(load_kernels("triton")), tensors, device)
    assert_close(found, with_gradients(form(reference), tensors, torch.float64))


def check_trace(device, lengths, dim, concepts, most, gain_first):
    answers, sizes = random_answers(lengths, concepts, most)

    def form(kernels):
        return lambda tensors: run_trace(kernels.learn_and_forget, answers, sizes, gain_first, tensors)[0]

    compare(form, random_terms(answers, dim), device)


@torch.no_grad()
def check_resuming(device, pieces, dim, concepts, most, gain_first):
    """A history taken piece by piece gives the readings, and leaves the state, that it does whole."""
    answers, sizes = random_answers([sum(pieces)], concepts, most)
    tensors, state, reads = random_terms(answers, dim), None, []
    for rows in torch.arange(len(answers)).split(pieces):
        piece = answers.take(rows[:1].numpy(), np.array([len(rows)]))
        terms = [x.to(device) for x in (*(x[rows] for x in tensors[:3]), *tensors[3:])]
        read, state = run_trace(
            load_kernels("triton").learn_and_forget, piece, sizes, gain_first, terms, state
        )
        reads.append(read)
    assert_close(
        (torch.cat(reads), state), run_trace(reference.learn_and_forget, answers, sizes, gain_first, tensors)
    )


def check_scan(device, rows, dim):
    torch.manual_seed(0)
    previous = np.random.default_rng(0).integers(-3, np.arange(rows)).clip(-1)
    tensors = torch.rand(rows, dim), torch.randn(rows, dim)
    compare(lambda kernels: lambda tensors: kernels.scan(*tensors, previous), tensors, device)


@pytest.mark.parametrize("gain_first", [True, False])
@pytest.mark.parametrize(
    ("lengths", "dim", "concepts"),
    [([1], 1, 1), ([40, 17, 16, 1], 64, 9), ([90, 33], 200, 300), ([50, 8], 256, 70), ([9] * 300, 128, 20)],
)
def test_trace(lengths, dim, concepts, gain_first):
    check_trace("cuda", lengths, dim, concepts, 3, gain_first)
    check_resuming("cuda", [lengths[0], 1, 9], dim, concepts, 3, gain_first)


def test_scan():
    check_scan("cuda", 500, 70)


def test_trace_repeats_to_the_bit():
    """A race between warps would show as a result that moves."""
    answers, sizes = random_answers([60] * 32, 100)
    tensors, trace = random_terms(answers, 256), load_kernels("triton").learn_and_forget
    first, *others = (
        with_gradients(lambda terms: run_trace(trace, answers, sizes, True, terms)[0], tensors, "cuda")
        for _ in range(20)
    )
    for other in others:
        assert_close(other, first, atol=0, rtol=0)


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_lfekt_is_the_printed_one(backend):
    torch.manual_seed(0)
    answers, sizes = random_answers([35], 20)
    oracle = Lfekt(LfektConfig(dim=33), sizes).eval()
    model = copy.deepcopy(oracle).place(torch.device("cuda"), load_kernels(backend))
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN has no backward pass in evaluation mode
        results = [
            (logits, torch.autograd.grad(logits.sum(), list(m.parameters())))
            for m, logits in ((model, model(model.batch(answers))), (oracle, printed_lfekt(oracle, answers)))
        ]
    assert_close(*results)


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_training_steps_learn_and_never_wait_for_the_device(backend):
    torch.manual_seed(0)
    answers, sizes = random_answers([30, 20, 5], 10)
    model = Lfekt(LfektConfig(), sizes).place(torch.device("cuda"), load_kernels(backend))
    optimiser = loop.optimiser_for(model, Recipe())
    first = loop.step(model, optimiser, model.batch(answers))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [loop.step(model, optimiser, model.batch(answers)) for _ in range(30)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < first
