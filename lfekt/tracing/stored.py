"""Values that a caller keeps: tensors and some JSON in one safetensors file, with a format and a checksum."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from rpds import HashTrieMap
from safetensors import SafetensorError
from safetensors.torch import load, save

from lfekt.errors import LfektError
from lfekt.files import atomic_write

Tensors = dict[str, torch.Tensor]
_DIGEST = "lfekt.digest"


class Stored(ABC):
    what: ClassVar[str]  # in messages
    about: ClassVar[str]  # the tensor that holds the JSON
    format: ClassVar[int]  # every earlier one is read too

    @abstractmethod
    def _parts(self) -> tuple[dict[str, Any], Mapping[str, torch.Tensor]]:
        """JSON values, among which maps with any keys; and tensors."""

    @classmethod
    @abstractmethod
    def _of_parts(cls, about: dict[str, Any], tensors: Tensors) -> Self:
        """The other way."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A caller's queue or cache that pickles one gets the versioned form."""
        return type(self).from_bytes, (self.to_bytes(),)

    def to_bytes(self) -> bytes:
        about, parts = self._parts()
        text = json.dumps(
            {"format": self.format} | about,
            separators=(",", ":"),
            default=lambda each: {"map": sorted(each.items())},
        )
        tensors = {name: x.cpu().clone(memory_format=torch.contiguous_format) for name, x in parts.items()}
        tensors[self.about] = _tensor(text.encode())
        return save(tensors | {_DIGEST: _digest(tensors)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            tensors = load(bytes(data))
            if not tensors.pop(_DIGEST).equal(_digest(tensors)):
                raise ValueError("its checksum is wrong")
            about = json.loads(tensors.pop(cls.about).numpy().tobytes(), object_hook=_with_maps)
            if about["format"] > cls.format:
                raise LfektError(f"This is {cls.what} of format {about['format']}: upgrade lfekt to read it.")
            return cls._of_parts(about, tensors)
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise LfektError(f"This is not {cls.what}, or it is damaged.") from error

    def save(self, path: str | Path) -> None:
        with atomic_write(Path(path)) as draft:
            draft.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.from_bytes(Path(path).read_bytes())


def _tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _digest(tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    return _tensor(hashlib.sha256(save(tensors)).digest()[:8])


def _with_maps(found: dict[str, Any]) -> Any:
    return HashTrieMap(dict(found["map"])) if found.keys() == {"map"} else found
