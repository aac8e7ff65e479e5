"""lfekt-plus. Numbers are those of the equations in docs/lfekt-plus.md."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import silu

from lfekt import buckets
from lfekt.answers import Answers, Sizes
from lfekt.batching import Batch
from lfekt.models import following, recency
from lfekt.models.base import Config, Embedding, Linear, Recipe, Recurrent, State, dropout
from lfekt.models.curriculum import USES, Curriculum, uses
from lfekt.models.easiness import FACTS, PLACE
from lfekt.models.following import Chains

RATES = (0.3, 0.6, 0.8, 0.92, 0.98, 0.998)  # at which traces decay, before training
EXERCISE_MEMORY = 32
UNSEEN = 0.02  # how often an exercise trains with nothing known of it
_MANNER_ROWS = np.array([0, len(buckets.ANSWER_TIME)])


@dataclass(frozen=True)
class PlusConfig(Config):
    exercise_dropout: float = 0.15  # how often an exercise trains without its embeddings
    common: int = 15  # training answers from which an exercise, or a use of it, has an embedding
    prior: float = 8.0  # precision of the normal prior on exercise and concept embeddings
    # Parts that can be turned off, to measure them.
    traces: bool = True
    neighbours: bool = True
    context: bool = True
    transfer: bool = True
    correction: bool = True
    concept_memory: bool = True
    exercise_memory: bool = True
    forgetting: bool = True
    muon: bool = True


class Question(NamedTuple):
    """An answer's terms. `surprise` and `outcome_use` hold its outcome: its prediction may not read them."""

    logit: Tensor  # for a typical student
    vector: Tensor
    retention: Tensor
    surprise: Tensor
    variance: Tensor
    outcome_use: Tensor


def _kept(part: Tensor, wanted: bool) -> Tensor:
    return part if wanted else torch.zeros_like(part)


class Plus(Recurrent[PlusConfig]):
    def __init__(self, config: PlusConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, memory = config.dim, config.dim + EXERCISE_MEMORY
        self.exercise = Curriculum(sizes, d, config.neighbours)
        self.concept = Embedding(sizes.concepts, d)
        self.history = Embedding(recency.ROWS, d, scale=0.03)
        self.outcome = Embedding(2 * (len(buckets.ANSWER_TIME) + len(buckets.HINTS)), d)
        self.rates = nn.Parameter(torch.tensor([RATES] * 3).logit())
        self.numbers = Linear(4 + FACTS + PLACE + 3 * 4 * len(RATES), d)
        self.experience = Linear(2 * d, d)
        self.context = nn.LSTM(d, d)
        self.key, self.hidden_key = Linear(d, d), Linear(2 * d, d)
        self.key_rates = nn.ParameterDict(
            {part: torch.linspace(2, 7, d) for part in ("transfer", "correction")}
        )
        self.correction = nn.Parameter(torch.full((d,), 4 / d))
        self.gains = Linear(2 * d, 2 * memory)
        self.gains.bias.data[:memory].uniform_(-1, 4)  # memories of many lengths
        self.retention = Embedding(len(buckets.INTERVAL), d, scale=0)
        self.hidden, self.out = Linear(4 * d + memory, 2 * d), Linear(2 * d, 1)
        self.out.weight.data *= 0.1

    def prepare(self, train: Answers, earlier: Self | None) -> Answers:
        return self.exercise.prepare(train, self.config.common, earlier.exercise if earlier else None)

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        ids = [self.exercise.weight, self.concept.weight]
        layers = self.numbers, self.experience, self.key, self.gains, self.hidden, self.hidden_key
        matrices = [layer.weight for layer in layers] + [p for p in self.context.parameters() if p.dim() == 2]
        rates = [self.rates, *self.key_rates.values(), self.gains.bias]
        others = [p for p in self.parameters() if not any(p is taken for taken in ids + matrices + rates)]
        return [
            {"params": ids, "prior": self.config.prior},
            {"params": matrices, "muon": self.config.muon, "weight_decay": 2 * recipe.weight_decay},
            {"params": rates, "weight_decay": 0},
            {"params": others},
        ]

    def _traces(self, batch: Batch, chains: Chains, signals: Tensor) -> Tensor:
        """How much better than expected the student did: over all, on the concept, on the exercise (2)."""
        rates = self.folded("rates", lambda: self.rates.sigmoid().repeat(1, 3).unbind())
        student = chains.student.follow("traces", self.kernels, lambda: (rates[0], signals))
        concept = chains.concept.follow("traces", self.kernels, lambda: (rates[1], batch.to_links(signals)))
        exercise = chains.exercise.follow("traces", self.kernels, lambda: (rates[2], signals))
        sums = torch.stack((student, batch.mean_of_links(concept), exercise), 1)
        surprise, variance, outcome = sums.chunk(3, 2)
        precision = variance + 1
        views = (
            surprise / precision,
            precision.log() / 2,
            outcome / precision.add(variance, alpha=3),
            surprise * precision.rsqrt() / 2,
        )
        return _kept(torch.cat(views, 1).flatten(1), self.config.traces)

    def _question(self, batch: Batch, chains: Chains, before: State | None) -> Question:
        config, answers, lookup = self.config, batch.answers, self.kernels.lookup
        rows, tries = recency.history_rows(batch, chains, before)
        rows[:, 0] *= config.forgetting
        history = batch.tensor(rows)
        use, unseen = batch.tensor(uses(answers, self.sizes.exercises, tries)), None
        if self.training:
            draw = torch.rand(len(batch), 1, device=self.device)
            use, unseen = torch.where(draw < config.exercise_dropout, use % USES, use), draw < UNSEEN
        logit, facts = self.exercise.describe(batch, unseen)  # 1
        outcome = batch.tensor(answers.columns["correct"][:, None] - 0.5)
        expected = logit.sigmoid() - 0.5
        surprise, variance = outcome - expected, 0.25 - expected * expected
        signals = torch.cat((surprise, variance, outcome), 1).repeat_interleave(len(RATES), 1)
        traces = self._traces(batch, chains, signals)
        more_concepts = batch.tensor(answers.link_counts[:, None] / 2 - 0.5)
        numbers = torch.cat((logit, expected + expected, variance, more_concepts, facts, traces), 1)
        vector = self.numbers(numbers) + self.exercise(use[:, :2]) + lookup(self.history.weight, history)
        vector = vector + batch.mean_of_links(self.concept(batch.concept))  # 3
        retention = self.folded("retention", lambda: (4 * self.retention.weight + 4).sigmoid())
        return Question(logit, vector, lookup(retention, history[:, :1]), surprise, variance, use[:, 2:])

    def _learn(
        self, batch: Batch, asked: Question, before: State | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The context after each answer and after the last; and what the memories keep and gain."""
        columns, q = batch.answers.columns, asked.vector
        manner = np.column_stack((columns["answer_time"], columns["hints"])).astype(np.int64) + _MANNER_ROWS
        outcome = self.kernels.lookup(
            self.outcome.weight, batch.tensor(2 * manner + columns["correct"][:, None])
        )
        experience = self.experience(torch.cat((q, q * (asked.surprise + asked.surprise)), 1))
        experience = silu(experience + outcome + self.exercise(asked.outcome_use))  # 4
        context, last = self.kernels.lstm(
            self.context, experience, batch, before["context"] if before else None
        )
        kept, gain = self.gains(torch.cat((experience, _kept(context, self.config.context)), 1)).chunk(2, 1)
        kept = kept.sigmoid()
        return context, last, kept, gain.addcmul(kept, gain, value=-1)  # 6

    def _memories(
        self, batch: Batch, chains: Chains, asked: Question, learned: tuple[Tensor, ...]
    ) -> list[Tensor]:
        """Of the concept and of the exercise, before each answer (7, 8). A query has `learned` nothing."""
        d, kernels = self.config.dim, self.kernels

        def on_concept() -> tuple[Tensor, Tensor]:
            return batch.to_links(learned[0][:, :d] * asked.retention), batch.to_links(learned[1][:, :d])

        concept = batch.mean_of_links(chains.concept.follow("memory", kernels, on_concept)) * asked.retention
        exercise = chains.exercise.follow("memory", kernels, lambda: (learned[0][:, d:], learned[1][:, d:]))
        return [_kept(concept, self.config.concept_memory), _kept(exercise, self.config.exercise_memory)]

    def _regressed(
        self, part: str, chains: Chains, key: Tensor, errors: Callable[[], tuple[Tensor, Tensor]]
    ) -> Tensor:
        """Each feature of `key`, times the student's own ridge coefficient for it so far (9).

        `errors` gives each answer's surprise and variance.
        """

        def step() -> tuple[Tensor, Tensor]:
            surprise, variance = errors()
            rates = self.folded(part, lambda: self.key_rates[part].sigmoid().repeat(2))
            return rates, torch.cat((key * surprise, key * key * variance), 1)

        surprises, variances = chains.student.follow(part, self.kernels, step).chunk(2, 1)
        return key * surprises / (variances + 1)

    def _predict(
        self, batch: Batch, chains: Chains, asked: Question, context: Tensor, learned: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor]:
        """The first logit (10), and the student's own correction to it (11)."""
        config, q = self.config, asked.vector
        transfer = self._regressed("transfer", chains, self.key(q), lambda: (asked.surprise, asked.variance))
        parts = (
            q,
            context,
            context * q,
            _kept(transfer, config.transfer),
            *self._memories(batch, chains, asked, learned),
        )
        hidden = silu(self.hidden(torch.cat(parts, 1)))
        first = self.out(dropout(hidden, config.dropout, self.training)) + asked.logit

        def errors() -> tuple[Tensor, Tensor]:
            p = first.detach().sigmoid()
            return batch["correct"][:, None] - p, p.addcmul(p, p, value=-1)

        correction = self._regressed("correction", chains, self.hidden_key(hidden), errors) @ self.correction
        return first[:, 0], _kept(correction, config.correction)

    def _run(self, batch: Batch, before: State | None, after: State | None) -> tuple[Tensor, Tensor]:
        chains = Chains.of(batch, before, after)
        asked = self._question(batch, chains, before)
        context = None if before is None else before["context"][:1]
        if context is not None and after is None:
            return self._predict(
                batch, chains, asked, _kept(context, self.config.context).expand(len(batch), -1), ()
            )
        contexts, last, *learned = self._learn(batch, asked, before)
        if after is not None:
            after["context"] = last
        context = _kept(batch.shift(contexts, context), self.config.context)
        return self._predict(batch, chains, asked, context, tuple(learned))

    def forward(self, batch: Batch) -> Tensor:
        return torch.add(*self._run(batch, None, None))

    def loss(self, batch: Batch) -> Tensor:
        """The first logit is trained to stand alone too, since the correction feeds on its errors."""
        first, correction = self._run(batch, None, None)
        correct = batch["correct"].to(first.dtype)
        return cross_entropy(first, correct) + cross_entropy(first + correction, correct)

    def start(self) -> State:
        d, like, traces = self.config.dim, self.rates.detach(), 3 * len(RATES)
        state = {"context": like.new_zeros(2, d)}
        for name, parts in {
            "student": {"transfer": 2 * d, "correction": 2 * d},
            "concept": {"memory": d},
            "exercise": {"memory": EXERCISE_MEMORY},
        }.items():
            state |= following.blank(name, recency.STAMPS[name], like, traces=traces, **parts)
        return state

    def advance(self, state: State, batch: Batch) -> State:
        after: State = {}
        self._run(batch, state, after)
        return after

    def query(self, state: State, batch: Batch) -> Tensor:
        return torch.add(*self._run(batch, state, None))
