"""One student's state: a value, stored as safetensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from rpds import HashTrieMap

from lfekt.tracing.history import History
from lfekt.tracing.stored import Stored, Tensors


@dataclass(frozen=True, eq=False)
class Unseen:
    """The keys of the ids that a student has met and the model has not."""

    keys: "HashTrieMap[str, int]"
    free: int  # the least key from which on none is in use

    def key(self, name: str) -> tuple[int, "Unseen"]:
        if key := self.keys.get(name):
            return key, self
        return self.free, Unseen(self.keys.insert(name, self.free), self.free + 1)


class Skills(NamedTuple):
    """The rows of `lfekt.models.mastery`."""

    concepts: "HashTrieMap[int, Sequence[float]]" = HashTrieMap()
    student: Sequence[float] = ()


@dataclass(frozen=True, eq=False, repr=False)
class State(Stored):
    """What a model knows of a student. Nothing changes one: `Tracer.observe` returns another."""

    what, about = "a student's state", "lfekt.state"
    format = 2  # 1 has no fields of `History` after `exercise`, and no skills

    version: str  # of the model that made it
    history: History
    memory: Tensors
    exercises: Unseen
    concepts: Unseen
    skills: Skills = field(default_factory=Skills)

    @property
    def answers(self) -> int:
        return self.history.answers

    def __repr__(self) -> str:
        return f"State(answers={self.answers}, version={self.version!r})"

    def _parts(self) -> tuple[dict[str, Any], Tensors]:
        unseen = [vars(self.exercises), vars(self.concepts)]
        about = {"version": self.version, "history": self.history._asdict(), "unseen": unseen}
        return about | {"skills": self.skills}, self.memory

    @classmethod
    def _of_parts(cls, about: dict[str, Any], tensors: Tensors) -> Self:
        exercises, concepts = (Unseen(**each) for each in about["unseen"])
        return cls(
            about["version"],
            History(**about["history"]),
            tensors,
            exercises,
            concepts,
            Skills(*about.get("skills", ())),
        )
