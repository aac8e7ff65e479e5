"""Whether simulated learners who follow `recommend` learn more than by other rules.

    python -m benchmarks.advice --worlds 100 140

Each world draws its course and learners as the starter's did, from other seeds. A class that practised at
random gives the starter its exercises. The same new students then practise under each rule.
"""

import argparse
from collections.abc import Callable

import numpy as np
import polars as pl

from benchmarks.accuracy import show
from lfekt import State, Tracer
from lfekt.simulation import pupils, worlds
from lfekt.simulation.courses import Dice, draw_course
from lfekt.simulation.learners import DAY, FIRST_DAY

CLASS, STUDENTS, SITTINGS, SITTING = 60, 6, 8, 10
Rule = Callable[[Tracer, State, float, np.random.Generator], str]


def at_random(tracer: Tracer, state: State, now: float, rng: np.random.Generator) -> str:
    return str(rng.choice(tracer.predictor.exercises))


def nearest(tracer: Tracer, state: State, now: float, rng: np.random.Generator) -> str:
    chances = tracer.predict_many(state, start=now)
    return min(chances, key=lambda exercise: abs(chances[exercise] - 0.7))


def ours(tracer: Tracer, state: State, now: float, rng: np.random.Generator) -> str:
    found = tracer.recommend(state, start=now, count=1)
    return found[0].exercise if found else at_random(tracer, state, now, rng)


class World:
    def __init__(self, seed: int) -> None:
        self.seed, dice = seed, Dice(np.random.default_rng([17, seed]))
        self.who, self.course = worlds.draw_learners(dice, False), draw_course(dice, 100, False)
        while not (60 <= len(self.course.skills) <= 600 and 6 <= len(np.unique(self.course.skills)) <= 30):
            self.course = draw_course(dice, 100, False)
        self.concepts = [sorted(set(map(str, skills))) for skills in self.course.skills]

    def practise(
        self, number: int, choose: Callable[[float], int], answered: Callable[[dict], None]
    ) -> float:
        """The gain, a week later, in the true chance on a concept's exercises, as a mean over concepts."""
        rng = np.random.default_rng([self.seed, number])
        pupil = pupils.new_pupil(rng, self.course, self.who, rng.normal())

        def chance() -> float:
            margins = np.array(
                [pupils.command(self.course, self.who, pupil, e) for e in range(len(self.concepts))]
            )
            skills = self.course.skills
            return np.mean(
                [np.mean(1 / (1 + np.exp(-margins[(skills == each).any(1)]))) for each in np.unique(skills)]
            )

        before, last = chance(), -1
        for sitting in range(SITTINGS):
            pupils.sit_down(rng, self.who, pupil, FIRST_DAY + 2 * sitting * DAY + 60 * number)
            for _ in range(SITTING):
                exercise = choose(now := float(pupil.state[pupils.NOW]))
                right, seconds, _ = pupils.answer(
                    rng, self.course, self.who, pupil, exercise, 0.0, exercise == last
                )
                row = {"exercise": str(exercise), "concepts": self.concepts[exercise], "correct": int(right)}
                answered(row | {"start": now, "answer_time": seconds})
                last = exercise
        pupil.state[pupils.NOW] += 7 * DAY
        return chance() - before

    def tracer(self, starter: Tracer) -> Tracer:
        rng, rows = np.random.default_rng(self.seed), []
        for number in range(CLASS):
            self.practise(
                number,
                lambda _: rng.integers(len(self.concepts)),
                lambda row, who=number: rows.append(row | {"student": who}),
            )
        last_year = pl.from_epoch((pl.col("start") - 365 * DAY).cast(pl.Int64))
        return starter.using(starter.statistics(pl.DataFrame(rows).with_columns(last_year)))

    def gain(self, tracer: Tracer, rule: Rule, number: int) -> float:
        states, rng = [tracer.start()], np.random.default_rng(number)
        return self.practise(
            CLASS + number,
            lambda now: int(rule(tracer, states[-1], now, rng)),
            lambda row: rule is at_random or states.append(tracer.observe(states[-1], **row)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--worlds", nargs=2, type=int, default=[100, 140], metavar=("FIRST", "END"))
    starter, rules, gains = Tracer.load("starter"), (ours, at_random, nearest), []
    for world in map(World, range(*parser.parse_args().worlds)):
        tracer = world.tracer(starter)
        gains.append(
            [np.mean([world.gain(tracer, rule, each) for each in range(STUDENTS)]) for rule in rules]
        )
    for rule, own in zip(rules, np.array(gains).T, strict=True):
        lead = np.array(gains)[:, 0] - own
        error = 1.96 * lead.std(ddof=1) / np.sqrt(len(lead))
        show(
            rule=rule.__name__,
            gain=own.mean(),
            our_lead=lead.mean(),
            within=error,
            worlds_won=(lead > 0).mean(),
        )


if __name__ == "__main__":
    main()
