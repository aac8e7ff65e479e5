"""A trained model on disk: safetensors and JSON, with all that prediction needs."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save, save_file

from lfekt.errors import LfektError
from lfekt.features.answers import OPTIONAL
from lfekt.features.encoder import NO_IDS, Encoder
from lfekt.files import atomic_write
from lfekt.kernels.backends import choose_device, choose_kernels
from lfekt.models import registry
from lfekt.models.base import Model
from lfekt.settings import Settings
from lfekt.training import checksum
from lfekt.training.batching import Windows

STARTER = "starter"
FORMAT = 2  # 1 has no exercise statistics, and no checksum


@dataclass(eq=False)
class Bundle:
    name: str  # in the registry of models
    model: Model[Any]
    encoder: Encoder
    windows: Windows | None = None  # how histories are cut for scoring
    concept_names: dict[str, str] = field(default_factory=dict)
    # `fold`; the log's `reading`; `inputs`, the optional columns that it had; `result`, of training;
    # `afresh`, the answers of the last fit from scratch among its forebears; the constants of `mastery`; and
    # the exercises that are `flagged`.
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> frozenset[str]:
        """The optional columns that its training had."""
        return frozenset(self.notes.get("inputs", OPTIONAL))

    @classmethod
    def starter(cls) -> "Bundle":
        """The model that ships with the package. It knows no ids, and takes every input."""
        spec, place = registry.lookup(STARTER), choose_device("cpu")
        model = spec.model(spec.config, NO_IDS.sizes)
        model.take_pretrained()
        return cls(
            STARTER, model.place(place, choose_kernels("auto", place)).eval(), NO_IDS, notes={"reading": {}}
        )

    def fingerprint(self) -> str:
        """Of the weights, the vocabularies and any totals."""
        names = json.dumps([self.name, self.encoder.exercises, self.encoder.concepts]).encode()
        totals = self.encoder.totals.sums.tobytes() if self.encoder.totals else b""
        return hashlib.sha256(names + totals + save(self._weights())).hexdigest()[:16]

    def is_shaped_as(self, name: str, settings: Settings) -> bool:
        """Whether a fit of that model can start from its weights."""
        return self.name == name and self.model.config == registry.configure(name, settings).config

    def _weights(self) -> dict[str, torch.Tensor]:
        return {
            name: x.cpu().clone(memory_format=torch.contiguous_format)
            for name, x in self.model.state_dict().items()
        }

    def save(self, folder: str | Path) -> None:
        description = {
            "format": FORMAT,
            "model": self.name,
            "config": asdict(self.model.config),
            "windows": self.windows and asdict(self.windows),
            "concept_names": self.concept_names,
            "notes": self.notes,
        }
        with atomic_write(Path(folder)) as draft:
            draft.mkdir()
            save_file(self._weights(), draft / "weights.safetensors")
            self.encoder.save(draft)
            description["checksum"] = checksum.of(draft, description)
            (draft / "bundle.json").write_text(json.dumps(description, indent=1))

    @classmethod
    def load(cls, folder: str | Path, device: str = "cpu", backend: str = "auto") -> "Bundle":
        folder, place = Path(folder), choose_device(device)
        if not (folder / "bundle.json").is_file():
            raise LfektError(
                f"{folder} is not a bundle: name a trained model's folder, or models:/DATASET@champion."
            )
        try:
            description = json.loads((folder / "bundle.json").read_text())
            if description["format"] not in (1, FORMAT):
                raise LfektError(
                    f"{folder} has bundle format {description['format']}: upgrade lfekt to read it."
                )
            if not checksum.holds(folder):
                raise ValueError("its files do not match its checksum")
            spec, encoder = registry.lookup(description["model"]), Encoder.load(folder)
            model = spec.model(type(spec.config)(**description["config"]), encoder.sizes)
            model.load_state_dict(load_file(folder / "weights.safetensors"))
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise LfektError(f"{folder} is a damaged bundle: {str(error).splitlines()[0]}") from error
        model.place(place, choose_kernels(backend, place)).eval()
        windows = description["windows"] and Windows(**description["windows"])
        return cls(
            description["model"], model, encoder, windows, description["concept_names"], description["notes"]
        )
