"""Models as their equations are printed, an answer at a time: the oracles for the fast forms."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch.nn.functional import silu

from lfekt.features import buckets
from lfekt.features.levels import LEVEL_OF, VIEW_OF


def printed_lfekt(m, answers):
    """For one student, with the whole K x d state."""
    config, column = m.config, answers.columns
    d, concepts, like = config.dim, m.sizes.concepts, m.w1.weight
    state, gained = like.new_zeros(concepts, d), like.new_zeros(concepts, d)
    learned = torch.zeros(concepts)
    last_epu, cell, logits = like.new_zeros(d), None, []
    for t in range(len(answers)):
        own = torch.tensor(answers.links["concept_keys"][answers.link_starts[t] : answers.link_starts[t + 1]])
        q = like.new_full((concepts,), config.gamma if config.relation else 0).index_fill(0, own.long(), 1)
        e, c = m.exercise.weight[int(column["exercise_key"][t])], m.concept.weight[own].mean(0)
        df = m.difficulty.weight[round(10 * float(column["difficulty"][t])) if config.difficulty else 0]  # 1
        it, lt = m.interval.weight[int(column["interval"][t])], m.repeats.weight[int(column["repeats"][t])]
        co = m.accuracy.weight[int(column["accuracy"][t])]
        eu = m.w1(torch.cat((e, c, df)))  # 2
        rel = torch.sigmoid(m.w4(torch.cat((e, c)))) if config.relation else 1  # 6
        if config.forgetting:
            each_lt = m.repeats.weight[buckets.COUNT(learned.numpy())]
            state = (
                torch.sigmoid(m.w7(torch.cat((gained, state, it.expand(concepts, d), each_lt), 1))) * state
            )  # 14, 15
        sr = (q @ state) * rel  # 7, 8
        logits.append(m.w8(torch.cat((eu, sr, co))))  # 16

        a = like.new_full((d,), int(column["correct"][t]))
        at = m.answer_time.weight[int(column["answer_time"][t]) if config.performance else 0]
        ht = m.hints.weight[int(column["hints"][t]) if config.performance else 0]
        pu = m.w2(torch.cat((a, at, ht)))  # 3
        if config.context:
            (epu,), cell = m.context(torch.cat((eu, pu))[None], cell)  # 5
        else:
            epu = m.context(torch.cat((eu, pu)))  # 4
        ka = (torch.tanh(m.w5(torch.cat((last_epu, epu, sr)))) + 1) / 2  # 9
        absorbed = torch.sigmoid(m.w6(torch.cat((epu, sr, ka, lt, it)))) if config.absorption else 1  # 10
        gained = torch.outer(q, absorbed * ka)  # 11, 12
        state = state + gained  # 13
        learned[own] += 1
        last_epu = epu
    return torch.cat(logits)


def printed_plus(m, answers):
    """For one student, by docs/lfekt-plus.md."""
    config, column, like = m.config, {k: v.tolist() for k, v in answers.columns.items()}, m.rates
    d, rates = config.dim, m.rates.sigmoid()
    traces = defaultdict(lambda: like.new_zeros(3, 6))
    concept_memory, exercise_memory = (
        defaultdict(lambda: like.new_zeros(d)),
        defaultdict(lambda: like.new_zeros(32)),
    )
    sums = defaultdict(lambda: like.new_zeros(2, d))
    h, cell, met, tried, clock, tries, logits = like.new_zeros(d), None, {}, {}, 0, 0, []

    live = m.live if "statistics" in column else None
    last_met, previous = {}, None

    def wait(key):  # 13
        known = key in last_met and last_met[key] > 0 and interval > 0
        seconds = max(column["clock"][t] - last_met[key], 0) / 1e6 if known else 0
        spans = [math.exp(-seconds / span) for span in (1, 10, 60, 600, 86_400, 864_000)]
        return seconds, like.new_tensor([1, math.log1p(seconds) / 5, *spans]) * known

    def pace():
        if previous is None:
            return like.new_zeros(4)
        usual, seconds, sign = previous
        seconds = seconds or wait((0, None))[0]
        slower = math.log1p(seconds) - 3 - usual if 0 < seconds < 1800 else 0
        return like.new_tensor([slower, abs(slower), slower * sign, abs(slower) * sign])

    def regressed(part, k):  # 9
        return k * sums[part][0] / (sums[part][1] + 1) * getattr(config, part)

    def regress(part, k, s, v):
        sums[part] = m.key_rates[part].sigmoid() * sums[part] + torch.stack((k * s, k * k * v))

    for t in range(len(answers)):
        concepts = answers.links["concept_keys"][answers.link_starts[t] : answers.link_starts[t + 1]].tolist()
        e, y, interval = column["exercise_key"][t], column["correct"][t], column["interval"][t]
        facts = m.exercise.facts[e].clone()
        if not config.neighbours:
            facts[1], facts[4:] = 0, 0
        z = m.exercise.concept_logit[concepts].mean() + facts[0]  # 1
        scopes, now = [[(0, None)], [(1, c) for c in concepts], [(2, e)]], 0
        if live:
            described, levels = (
                np.float32(column["statistics"][t]) * config.statistics,
                torch.zeros(9, 8),
            )  # 12
            levels[LEVEL_OF, VIEW_OF] = torch.tensor(described)
            effect, usual = (float(levels[:6, view].numpy().sum()) for view in (0, 2))
            levels[[3, 4, 6]] *= config.trails
            levels[7:] *= config.habits
            levels[:, 4:] *= config.latest
            levels[:, 2] *= config.pace
            if levels[0, 1] > 0:
                z, facts = like.new_tensor(effect), 0 * facts
            waits = torch.cat([torch.stack([wait(key)[1] for key in keys]).mean(0) for keys in scopes])
            now = live.views(
                torch.cat((levels[LEVEL_OF, VIEW_OF], waits * config.waits, pace() * config.pace))
            )
            last_met |= {key: column["clock"][t] for keys in scopes for key in keys}
            previous = usual, column["seconds"][t], 2 * y - 1
        p0 = z.sigmoid()
        s, v = y - p0, p0 * (1 - p0)

        a, b, ys = torch.stack(
            [torch.stack([traces[key] for key in keys]).mean(0) for keys in scopes], 1
        )  # 2
        views = torch.cat(
            (a / (b + 1), (b + 1).log() / 2, ys / (4 * b + 1), a / (b + 1).sqrt() / 2)
        ).flatten()

        clock += int(buckets.INTERVAL.edges[interval - 2]) if interval > 1 else 0
        tries = tries + 1 if t and e == column["exercise_key"][t - 1] else 0
        last = max((met[c] for c in concepts if c in met), default=None)
        away = int(buckets.INTERVAL(clock - last[1])) if last and interval and config.forgetting else 0
        recency = [
            (away, len(buckets.INTERVAL)),
            (interval, len(buckets.INTERVAL)),
            (column["accuracy"][t], len(buckets.ACCURACY)),
            (column["repeats"][t], len(buckets.COUNT)),
            (buckets.COUNT(t), len(buckets.COUNT)),
            (buckets.COUNT(t - last[0]) if last else 0, len(buckets.COUNT)),
            (2 * buckets.COUNT(t - tried[e][0]) + tried[e][1] if e in tried else 0, 2 * len(buckets.COUNT)),
        ]
        tables = m.history.weight.split([size for _, size in recency])
        itself, *each_try, wrong, right = m.exercise.weight[m.exercise.rows.view(-1, 11)[e]]
        numbers = torch.stack((z, 2 * p0 - 1, v, like.new_tensor((len(concepts) - 1) / 2)))
        q = (
            m.numbers(torch.cat((numbers, facts, views * config.traces))) + itself + each_try[min(tries, 7)]
        )  # 3
        q = q + m.concept.weight[live.concept_rows[concepts] if live else concepts].mean(0) + now
        q = q + sum(table[int(row)] for table, (row, _) in zip(tables, recency, strict=True))

        r = (4 * m.retention.weight[away] + 4).sigmoid()
        on_concepts = torch.stack([concept_memory[c] for c in concepts]).mean(0)
        memories = r * on_concepts * config.concept_memory, exercise_memory[e] * config.exercise_memory
        x = silu(m.hidden(torch.cat((q, h, h * q, regressed("transfer", m.key(q)), *memories))))  # 10
        z1 = z + m.out(x)[0]
        logits.append(z1 + m.correction @ regressed("correction", m.hidden_key(x)))  # 11

        # The answer is now known.
        time, hints = m.outcome.weight.view(-1, 2, d)[:, y].split(
            [len(buckets.ANSWER_TIME), len(buckets.HINTS)]
        )
        manner = time[column["answer_time"][t]] + hints[column["hints"][t]]
        u = silu(m.experience(torch.cat((q, 2 * s * q))) + manner + (right if y else wrong))  # 4
        if config.context:
            (h,), cell = m.context(u[None], cell)  # 5
        f, g = m.gains(torch.cat((u, h))).chunk(2)  # 6
        f = f.sigmoid()
        for c in concepts:
            concept_memory[c] = f[:d] * r * concept_memory[c] + (1 - f[:d]) * g[:d]  # 7
            met[c] = t, clock
        exercise_memory[e], tried[e] = f[d:] * exercise_memory[e] + (1 - f[d:]) * g[d:], (t, y)  # 8
        for key in (key for keys in scopes for key in keys):
            traces[key] = rates[key[0]] * traces[key] + torch.stack((s, v, like.new_tensor(y - 0.5)))[:, None]
        p1 = z1.detach().sigmoid()
        regress("transfer", m.key(q), s, v)
        regress("correction", m.hidden_key(x), y - p1, p1 * (1 - p1))
    return torch.stack(logits)
