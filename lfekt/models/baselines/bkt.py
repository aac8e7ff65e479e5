"""BKT: Corbett and Anderson, "Knowledge tracing: modeling the acquisition of procedural knowledge" (1994).

Each concept is a hidden Markov chain over (unlearned, learned), fitted by gradient on the likelihood that
EM climbs. An answer with several concepts is evidence on each, and gets the mean of their predictions.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lfekt.features.answers import Sizes
from lfekt.features.batch import Batch
from lfekt.features.subsequences import previous_rows
from lfekt.models.base import Config, Embedding, HiddenState, Recipe, Recurrent
from lfekt.models.slots import Slots

NEVER = -1e4  # the logit of what does not happen; finite, to keep gradients so


@dataclass(frozen=True)
class BktConfig(Config):
    forgets: bool = False
    choices: ClassVar = {"forgets": (False, True)}


class Logits(NamedTuple):
    prior: Tensor
    learn: Tensor
    forget: Tensor
    guess: Tensor
    slip: Tensor


def _no_and_yes(logit: Tensor) -> Tensor:
    return functional.logsigmoid(torch.stack((-logit, logit), -1))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Of 2 x 2 matrices held as logarithms, up to a factor."""
    product = torch.logaddexp(a[:, :, :1] + b[:, :1], a[:, :, 1:] + b[:, 1:])
    return product - product.detach().amax((1, 2), keepdim=True)


class Bkt(Recurrent[BktConfig]):
    def __init__(self, config: BktConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.shared = nn.Parameter(torch.tensor([0.4, 0.1, 0.02, 0.3, 0.15]).logit())
        self.concept = Embedding(sizes.concepts, len(Logits._fields), scale=0)

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        return [{"params": [self.shared], "weight_decay": 0}, {"params": [self.concept.weight]}]

    def logits(self, concepts: Tensor) -> Logits:
        prior, learn, forget, guess, slip = (self.shared + self.concept(concepts)).unbind(1)
        # A share of 1 - guess, so that knowing never lowers the chance of a right answer.
        slip = ((-guess).sigmoid() * slip.sigmoid()).logit(1e-6)
        return Logits(prior, learn, forget if self.config.forgets else forget * 0 + NEVER, guess, slip)

    def _first(self, batch: Batch, own: Logits, state: HiddenState | None) -> Tensor:
        """Beliefs are (links, 2): the logarithms of the chances of unlearned and learned, up to a term."""
        prior = _no_and_yes(own.prior)
        if state is None:
            return prior
        slots = Slots(state["keys"], batch.answers.links["concept_keys"])
        return torch.where(batch.tensor(slots.met)[:, None] > 0, slots.recall(state["beliefs"]), prior)

    def _beliefs(self, batch: Batch, own: Logits, state: HiddenState | None) -> tuple[Tensor, Tensor]:
        """Before and after each answer. Each round of products doubles the reach in a concept."""
        sign = 2 * batch.to_links(batch["correct"]) - 1
        evidence = functional.logsigmoid(torch.stack((sign * own.guess, -sign * own.slip), 1))
        steps = evidence[:, :, None] + torch.stack((_no_and_yes(own.learn), _no_and_yes(-own.forget)), 1)
        reach = previous = previous_rows(
            batch.sequence[batch.link_answer], batch.answers.links["concept_keys"]
        )
        while len(rows := np.flatnonzero(reach >= 0)):
            later, earlier = batch.tensor(rows), batch.tensor(reach[rows])
            joined = _product(steps.index_select(0, earlier), steps.index_select(0, later))
            steps, reach = steps.index_copy(0, later, joined), np.where(reach >= 0, reach[reach], -1)
        first, index = self._first(batch, own, state), batch.tensor(previous)
        after = _product(first[:, None], steps)[:, 0]
        return torch.where(index[:, None] >= 0, after.index_select(0, index.clamp(min=0)), first), after

    def _predict(self, batch: Batch, own: Logits, beliefs: Tensor) -> Tensor:
        right = (beliefs.softmax(1) * torch.stack((own.guess, -own.slip), 1).sigmoid()).sum(1)
        return batch.mean_of_links(right).logit(1e-6)

    def forward(self, batch: Batch) -> Tensor:
        own = self.logits(batch.concept)
        return self._predict(batch, own, self._beliefs(batch, own, None)[0])

    def start(self) -> HiddenState:
        return {"keys": torch.zeros(0, dtype=torch.int64), "beliefs": self.shared.new_zeros(0, 2)}

    def advance(self, state: HiddenState, batch: Batch) -> HiddenState:
        after = self._beliefs(batch, self.logits(batch.concept), state)[1]
        slots = Slots(state["keys"], batch.answers.links["concept_keys"])
        return {"keys": slots.stored_keys(), "beliefs": slots.store(state["beliefs"], after)}

    def query(self, state: HiddenState, batch: Batch) -> Tensor:
        own = self.logits(batch.concept)
        return self._predict(batch, own, self._first(batch, own, state))
