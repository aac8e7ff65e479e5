"""The shape of lfekt-plus."""

from dataclasses import dataclass

from lfekt.models.base import Config, share


@dataclass(frozen=True)
class PlusConfig(Config):
    exercise_dropout: float = share(0.15)  # how often an exercise trains without its embeddings
    common: int = 15  # training answers from which an exercise, or a use of it, has an embedding
    prior: float = 8.0  # precision of the normal prior on exercise and concept embeddings
    # Whether a log's clock gives it exercise statistics and real time. Bundles of format 1 had neither.
    live: bool = False
    pretrained: bool = False  # whether it begins at the starter's weights, which are `live` and 64 wide
    live_common: int = 300  # `common`, where it has them
    live_decay: float = 2.0  # and the factor on its weight decay
    without_statistics: float = share(0.25)  # the share of the sequences that train so
    outlook_weight: float = 1.0  # in the loss
    # Parts that can be turned off, to measure them. Zeros then stand in their place.
    traces: bool = True  # which bundles of format 1 have. The starter does as well without
    neighbours: bool = True
    context: bool = True
    transfer: bool = True
    correction: bool = True
    concept_memory: bool = True
    exercise_memory: bool = True
    forgetting: bool = True
    muon: bool = True
    statistics: bool = True  # this and the rest are parts of `live`
    trails: bool = True
    habits: bool = True
    latest: bool = True
    waits: bool = True
    pace: bool = True
    outlook: bool = True
