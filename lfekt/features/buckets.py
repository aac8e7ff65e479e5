"""Bounded buckets, fine for small values and coarse for large. Bucket 0 is "unknown"."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNKNOWN = 0


@dataclass(frozen=True, eq=False)
class Buckets:
    edges: NDArray[np.float64]  # the least value of each bucket from the second known one on

    def __len__(self) -> int:
        return len(self.edges) + 2

    def __call__(self, values: ArrayLike) -> NDArray[Any]:
        """The bucket of each value; NaN is unknown."""
        return np.where(np.isnan(values), UNKNOWN, self.edges.searchsorted(values, side="right") + 1)


def _growing(ratio: float, limit: float) -> Buckets:
    steps = np.arange(np.ceil(np.log(limit) / np.log(ratio)) + 1)
    return Buckets(np.unique(np.round(ratio**steps)))


ANSWER_TIME = _growing(1.25, 3600)  # seconds
INTERVAL = _growing(1.6, 365 * 86400)  # seconds
COUNT = _growing(1.3, 1000)
HINTS = _growing(1.4, 20)
ACCURACY = Buckets(np.arange(0.5, 10) / 10 + 1e-9)  # the nearest tenth, clear of rounding at the edges
