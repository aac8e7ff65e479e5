"""The baselines' attention and memory in plain PyTorch, for any device and precision."""

import numpy as np
import torch
from torch import Tensor

from lfekt.features.batch import Batch
from lfekt.kernels.reference.ops import scan

MASKED = -1e30


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, batch: Batch, lag: int, decay: Tensor | None = None
) -> Tensor:
    """Softmax attention of each answer over those at least `lag` before it; zeros where there are none.

    Tensors are (answers, heads, width), and scores are not scaled. With a `decay` for each head, scores fade
    with AKT's context-aware distance, through which no gradient passes.
    """
    queries, keys, values = (batch.pad(x).transpose(1, 2) for x in (queries, keys, values))
    steps = torch.arange(queries.shape[2], device=queries.device)
    apart = steps[:, None] - steps
    scores, hidden = queries @ keys.mT, apart < lag
    if decay is not None:
        shares = scores.detach().masked_fill(hidden, MASKED).softmax(-1)
        # The share of attention that falls after each key, summed from the far end so that none cancels.
        after = shares.flip(-1).cumsum(-1).flip(-1).roll(-1, -1) * (apart > 0)
        scores = scores * torch.exp(-decay[:, None, None] * (after * apart.abs()).sqrt())
    weights = scores.masked_fill(hidden, MASKED).softmax(-1) * ~hidden
    return batch.unpad((weights @ values).transpose(1, 2))


def memory(weights: Tensor, erase: Tensor, add: Tensor, first: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """What each answer reads from DKVMN's memory before it writes, and the first sequence's last memory.

    `weights` is (answers, slots), `erase` and `add` are (answers, d), and the memory `first` is (slots, d).
    """
    kept = (1 - weights[:, :, None] * erase[:, None]).flatten(1)
    written = (weights[:, :, None] * add[:, None]).flatten(1)
    begins = batch.tensor(batch.position == 0)[:, None]
    previous = np.where(batch.position > 0, np.arange(len(batch)) - 1, -1)
    after = scan(kept, written + begins * kept * first.flatten(), previous)
    before = (batch.shift(after) + begins * first.flatten()).unflatten(1, first.shape)
    return (weights[:, None] @ before)[:, 0], after[batch.answers.lengths[0] - 1].view(first.shape)
