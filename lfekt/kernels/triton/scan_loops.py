"""`reference.ops.scan` in Triton: one program walks one subsequence, for a block of columns.

Barriers and loops follow the rules of `recurrence`.
"""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def forward(
    previous: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    decay: tl.tensor,
    inputs: tl.tensor,
    out: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    k, inside = tl.load(starts + tl.program_id(0)), column < DIM
    while k < tl.load(starts + tl.program_id(0) + 1):
        row = tl.load(order + k)
        here, before = row * DIM + column, tl.load(previous + row)
        carried = tl.load(decay + here, inside) * tl.load(
            out + before * DIM + column, inside & (before >= 0), 0
        )
        tl.store(out + here, carried + tl.load(inputs + here, inside), inside)
        tl.debug_barrier()
        k += 1


@triton.jit
def backward(
    previous: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    decay: tl.tensor,
    d: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Turns `d` from the gradient of the outputs into that of the inputs."""
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    k, inside = tl.load(starts + tl.program_id(0) + 1) - 1, column < DIM
    while k > tl.load(starts + tl.program_id(0)):  # the first row has none before it
        row = tl.load(order + k)
        here, before = row * DIM + column, d + tl.load(previous + row) * DIM + column
        total = tl.load(before, inside) + tl.load(decay + here, inside) * tl.load(d + here, inside)
        tl.debug_barrier()
        tl.store(before, total, inside)
        tl.debug_barrier()
        k -= 1
