"""Whether a bundle's files are those that were saved. It takes no torch to tell."""

import hashlib
import json
from pathlib import Path
from typing import Any

from lfekt.files import digest

_FILES = ("weights.safetensors", "encoder.json", "encoder.safetensors")


def of(folder: Path, description: dict[str, Any]) -> str:
    """Of all that decides a prediction from given features."""
    covered = [description[key] for key in ("model", "config", "windows")]
    covered += [digest(folder / name) for name in _FILES]
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def holds(folder: Path) -> bool:
    """A bundle of format 1 has none."""
    try:
        description = json.loads((folder / "bundle.json").read_text())
        return bool(description["format"] == 1 or description["checksum"] == of(folder, description))
    except (OSError, ValueError, KeyError, TypeError):
        return False
