"""LPKT: Shen and others, "Learning process-consistent knowledge tracing" (2021), on the fast recurrence."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lfekt.features import buckets
from lfekt.features.answers import Sizes
from lfekt.features.batch import Batch
from lfekt.kernels.learn_forget import Drive, UpdateRule, Weights
from lfekt.models.base import Embedding, HiddenState, Linear, dropout
from lfekt.models.baselines.embedding import EmbeddingConfig, EmbeddingModel
from lfekt.models.learn_forget import LearnForgetModel


@dataclass(frozen=True)
class LpktConfig(EmbeddingConfig):
    exercises: bool = True
    gamma: float = 0.03


class Lpkt(EmbeddingModel[LpktConfig], LearnForgetModel[LpktConfig]):
    def __init__(self, config: LpktConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.dim
        self.rule = UpdateRule(sizes.concepts, config.gamma, gain_first=False)
        self.exercise = self.embedding(d)
        self.answer_time = Embedding(len(buckets.ANSWER_TIME), d)
        self.interval = Embedding(len(buckets.INTERVAL), d)
        self.w1 = Linear(3 * d, d)  # the learning embedding l, from e, at, a
        self.w2 = Linear(4 * d, d)  # the learning gain, from the last l, it, l, h
        self.w3 = Linear(4 * d, d)  # the learning gate, from the same
        self.w4 = Linear(3 * d, d)  # the forgetting gate, from h, LG, it
        self.w5 = Linear(2 * d, 1)  # the prediction, from e, h

    def weights(self) -> Weights:
        d = self.config.dim
        state, gain, interval = self.w4.weight.T.split(d)
        read = torch.cat((2 * self.w2.weight[:, 3 * d :], self.w3.weight[:, 3 * d :])).T
        interval, count = (
            self.interval.weight @ interval + self.w4.bias,
            read.new_zeros(len(buckets.COUNT), d),
        )
        return Weights(read, torch.zeros_like(gain), gain, state, interval, count)

    def _run(self, batch: Batch, exercise: Tensor, state: HiddenState | None) -> tuple[Tensor, HiddenState]:
        answer = batch["correct"][:, None].to(exercise.dtype).expand_as(exercise)
        learning = self.w1(torch.cat((exercise, self.answer_time(batch["answer_time"]), answer), 1))
        last = batch.shift(learning, None if state is None else state["learning"][None])
        inputs = torch.cat((last, self.interval(batch["interval"]), learning), 1)
        gain, gate = (
            self.kernels.linear(inputs, w.weight[:, : inputs.shape[1]], w.bias) for w in (self.w2, self.w3)
        )
        # The gate that follows an answer reads the interval that came before it.
        interval = np.roll(batch.answers.columns["interval"], 1)
        interval[0] = 0 if state is None else int(state["interval"])
        read, after = self.recur(Drive(torch.ones_like(gain), 2 * gain, gate), interval, batch, state)
        return read, after | {"learning": learning[-1].clone(), "interval": batch["interval"][-1:].clone()}

    def _predict(self, exercise: Tensor, read: Tensor) -> Tensor:
        logits: Tensor = self.w5(torch.cat((exercise, dropout(read, self.config.dropout, self.training)), 1))
        return logits[:, 0]

    def forward(self, batch: Batch) -> Tensor:
        exercise = self.exercise(batch)
        return self._predict(exercise, self._run(batch, exercise, None)[0])

    def start(self) -> HiddenState:
        state = super().start()
        return state | {
            "learning": torch.zeros_like(state["gain"]),
            "interval": torch.zeros_like(state["tags"]),
        }

    def advance(self, state: HiddenState, batch: Batch) -> HiddenState:
        return self._run(batch, self.exercise(batch), state)[1]

    def query(self, state: HiddenState, batch: Batch) -> Tensor:
        return self._predict(self.exercise(batch), self.read(state, int(state["interval"]), batch))
