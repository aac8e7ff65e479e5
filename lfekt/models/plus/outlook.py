"""What lfekt-plus also learns to foretell, given a clock: how an answer will go, beyond right or wrong.

These are targets of training alone. They say more about a student than one bit an answer can.
"""

import numpy as np

from lfekt.features.answers import Array
from lfekt.features.batch import Batch

SECONDS = np.array([5, 12, 30, 80])
TARGETS = len(SECONDS) + 1


def targets(batch: Batch) -> tuple[Array, Array]:
    """Whether each answer takes longer than each of SECONDS, and whether the next stays on its concept.

    Also which of those are known. An answer with no time of its own takes until the next one's start.
    """
    columns, links = batch.answers.columns, batch.answers.links
    clock, concept = columns["clock"], links["concept_keys"][batch.answers.link_starts[:-1]]
    followed, timed = np.roll(batch.position, -1) > 0, columns["seconds"] > 0
    seconds = np.where(timed, columns["seconds"], (np.roll(clock, -1) - clock) / 1e6)
    found = np.column_stack((seconds[:, None] > SECONDS, np.roll(concept, -1) == concept))
    known = np.column_stack((*[timed | followed & (clock > 0)] * len(SECONDS), followed))
    return found.astype(np.float32), known.astype(np.float32)
