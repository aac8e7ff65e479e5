"""One student's state: a value, stored as safetensors."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rpds import HashTrieMap
from safetensors import SafetensorError
from safetensors.torch import load, save

from lfekt.errors import LfektError
from lfekt.files import atomic_write
from lfekt.tracing.history import History

FORMAT = 2  # 1 has no `History.stamp`
_ABOUT = "lfekt.state"  # the tensor that holds the JSON
_DIGEST = "lfekt.digest"


@dataclass(frozen=True, eq=False)
class Unseen:
    """The keys of the ids that a student has met and the model has not."""

    keys: "HashTrieMap[str, int]"
    free: int  # the least key from which on none is in use

    def key(self, name: str) -> tuple[int, "Unseen"]:
        if key := self.keys.get(name):
            return key, self
        return self.free, Unseen(self.keys.insert(name, self.free), self.free + 1)


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """What a model knows of a student. Nothing changes one: `Tracer.observe` returns another."""

    version: str  # of the model that made it
    history: History
    memory: dict[str, torch.Tensor]
    exercises: Unseen
    concepts: Unseen

    @property
    def answers(self) -> int:
        return self.history.answers

    def __repr__(self) -> str:
        return f"State(answers={self.answers}, version={self.version!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A caller's queue or cache that pickles a state gets the versioned form."""
        return State.from_bytes, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        about = {
            "format": FORMAT,
            "version": self.version,
            "history": self.history._asdict(),
            "unseen": [vars(self.exercises), vars(self.concepts)],
        }
        text = json.dumps(about, separators=(",", ":"), default=lambda each: {"map": sorted(each.items())})
        tensors = {
            name: x.cpu().clone(memory_format=torch.contiguous_format) for name, x in self.memory.items()
        }
        tensors[_ABOUT] = _tensor(text.encode())
        return save(tensors | {_DIGEST: _digest(tensors)})

    @classmethod
    def from_bytes(cls, data: bytes) -> "State":
        try:
            tensors = load(bytes(data))
            if not tensors.pop(_DIGEST).equal(_digest(tensors)):
                raise ValueError("its checksum is wrong")
            about = json.loads(tensors.pop(_ABOUT).numpy().tobytes(), object_hook=_with_maps)
            if about["format"] not in (1, FORMAT):
                raise LfektError(f"The state has format {about['format']}: upgrade lfekt to read it.")
            unseen = [Unseen(**each) for each in about["unseen"]]
            return cls(about["version"], History(**about["history"]), tensors, *unseen)
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise LfektError("This is not a student's state, or it is damaged.") from error

    def save(self, path: str | Path) -> None:
        with atomic_write(Path(path)) as draft:
            draft.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | Path) -> "State":
        return cls.from_bytes(Path(path).read_bytes())


def _tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _digest(tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    return _tensor(hashlib.sha256(save(tensors)).digest()[:8])


def _with_maps(found: dict[str, Any]) -> Any:
    return HashTrieMap(dict(found["map"])) if found.keys() == {"map"} else found
