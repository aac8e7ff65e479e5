"""A warm start: an earlier model goes on with the answers that came after it."""

from typing import Any

import numpy as np

from lfekt.features.answers import Answers
from lfekt.models.base import Model

EPOCHS = 1  # more gain nothing on later answers
LEAD_IN = 2  # old answers for each new one. They set the student's state, and keep the past from fading


def inherit(model: Model[Any], earlier: Model[Any]) -> None:
    """Vocabularies grow at the end, so the old values fill the first rows."""
    old = earlier.state_dict()
    for name, values in model.named_parameters():
        values.data[tuple(map(slice, old[name].shape))] = old[name]


def lesson(train: Answers) -> Answers:
    """The end of each history that has answers marked `new`. Its cost follows those, and not the dataset."""
    new = np.add.reduceat(train.columns["new"].astype(np.int64), train.starts[:-1])
    lengths = np.minimum(train.lengths, (1 + LEAD_IN) * new)[new > 0]
    return train.take(train.starts[1:][new > 0] - lengths, lengths)
