"""LFEKT as printed, for one student, with the whole K x d state: the oracle for the fast forms."""

import torch

from lfekt import buckets


def printed_lfekt(m, answers):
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
