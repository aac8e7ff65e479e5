"""The loop of `lfekt.models.mastery`, which names its arrays. Mastery is a logit here, and times are days."""

from typing import Any

import numpy as np

from lfekt.kernels.numba.simd import kernel

VALUE, GENERAL_THEN, EVIDENCE, LAST, RECENT = range(5)  # of a student on a concept
GENERAL, FIRSTS, NOW = range(3)  # of a student
REMEMBERED = 10  # outcomes, as the bits of RECENT
LEAST_STEP = 0.15  # for a surprise of 1
MOST_STEP = 0.45  # and up to three times that at first
RETRY_EVIDENCE, OWN_EVIDENCE = 0.3, 6


@kernel
def value(c: Any, skill: Any, general: float, base: float, day: float) -> float:
    """At `day`. What lies above the concept's starting point fades, and the rest stays."""
    start = c.offset + c.slope * base
    if not skill[EVIDENCE]:
        return float(start + c.transfer * general)
    kept = (1 + max(day - skill[LAST], 0.0)) ** -abs(c.fading) if skill[LAST] else 1.0
    return float(skill[VALUE] - np.logaddexp(0.0, skill[VALUE] - start) * (1 - kept))


@kernel
def values(c: Any, skills: Any, general: Any, base: Any, day: Any, out: Any) -> None:
    for row in range(len(out)):
        out[row] = value(c, skills[row], general[row], base[row], day[row])


@kernel
def _chance(logit: float) -> float:
    return float(1 / (1 + np.exp(-logit)))


@kernel
def follow(c: Any, e: Any, skills: Any, students: Any, before: Any, after: Any) -> None:
    for number in range(len(students)):
        student = students[number]
        for t in range(e.starts[number], e.starts[number + 1]):
            now, surprises, links = max(student[NOW], e.day[t]), 0.0, range(e.links[t], e.links[t + 1])
            for link in links:
                skill, base, right = skills[e.slot[link]], e.base[link], e.correct[t]
                shown = value(c, skill, student[GENERAL], base, student[NOW])
                before[link] = faded = expected = value(c, skill, student[GENERAL], base, now)
                # The more that the concept has shown itself, the less say have other concepts and the model.
                say = 1 / (1 + skill[EVIDENCE] / OWN_EVIDENCE)
                if skill[EVIDENCE]:
                    expected += say * c.transfer * (student[GENERAL] - skill[GENERAL_THEN])
                own = c.exercise * (e.ease[t] - base)
                surprises += right - _chance(expected + own)
                if e.first[t]:
                    expected += (
                        say * c.trust * (c.model_slope * (e.logit[t] - own) + c.model_offset - expected)
                    )
                surprise = right - _chance(expected + own)
                step = c.gain / (1 + abs(c.slowing) * skill[EVIDENCE]) * surprise
                moved = expected + (step + say * c.learning if e.first[t] else c.retry * step)
                # Whatever the constants and the model, an answer moves it the answer's own way, and not far.
                least, most = LEAST_STEP * surprise, MOST_STEP * (1 + 2 * say * say)
                moved = min(max(moved, faded - most), faded + most)
                after[link] = skill[VALUE] = max(moved, shown + least) if right else min(moved, faded + least)
                skill[EVIDENCE] += 1 if e.first[t] else RETRY_EVIDENCE
                skill[LAST], skill[RECENT] = now, (2 * skill[RECENT] + right) % 2**REMEMBERED
            if e.first[t]:
                student[GENERAL] += surprises / len(links) * (5 / (10 + student[FIRSTS]) + abs(c.wander))
                student[FIRSTS] += 1
            student[NOW] = now
            for link in links:
                skills[e.slot[link], GENERAL_THEN] = student[GENERAL]
