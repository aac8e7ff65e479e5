"""One typed tree of settings, the same from a TOML file, `--set` and flow parameters.

Each source is a layer: a flat mapping from dotted keys to values. Later layers win.
"""

import dataclasses
import difflib
import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from lfekt.data.settings import DataSettings
from lfekt.errors import LfektError
from lfekt.recipe import ModelSettings, TrainSettings

Layer = dict[str, Any]


@dataclass(frozen=True)
class RunSettings:
    """Where the folds run. None of this changes a result."""

    workers: int | None = None  # folds side by side; None: one for each core, or for each GPU
    dask: str | None = None  # the address of a Dask scheduler that takes the folds


@dataclass(frozen=True)
class Settings:
    preset: Literal["paper"] | None = None
    models: tuple[str, ...] = ("lfekt-plus",)
    folds: int = 5
    split: str | None = None  # a file of `student,part`, in place of the default protocol
    seed: int = 0  # of training; no seed moves a student to another side
    device: str = "auto"
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    run: RunSettings = field(default_factory=RunSettings)


PRESETS: dict[str, Layer] = {
    "paper": {
        "models": ["lfekt"],
        "data.drop_untagged": True,
        "model.dim": 256,
        "model.dropout": 0.2,
        "train.evaluate_in_windows": True,
    }
}

Rule = tuple[Callable[[Any], object], str]


def _between(low: int, high: int) -> Rule:
    return lambda value: low <= value <= high, f"from {low} to {high:,}"


_COUNT: Rule = (lambda value: value >= 1, "at least 1")
_RULES: dict[str, Rule] = {
    "models": (lambda names: 0 < len(names) == len(set(names)), "one or more names, each once"),
    "folds": _between(1, 100),
    "seed": _between(0, 2**32 - 1),
    "device": (re.compile(r"auto|cpu|cuda(:\d+)?").fullmatch, "auto, cpu, cuda or cuda:N"),
    "data.max_set_aside": _between(0, 1),
    "data.max_unpacked_gb": (lambda value: value > 0, "above 0"),
    "model.dim": _between(1, 4096),
    "model.dropout": (lambda value: 0 <= value < 1, "at least 0 and under 1"),
    "train.window": (lambda value: value >= 2, "at least 2"),
    "train.max_epochs": _COUNT,
    "train.patience": _COUNT,
    "train.batch_size": _COUNT,
    "train.learning_rate": (lambda value: 0 < value < math.inf, "above 0"),
    "train.weight_decay": (lambda value: 0 <= value < math.inf, "at least 0"),
    "train.threads": _between(1, 1024),
    "run.workers": _between(1, 1024),
}


def _leaves(branch: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, hint in get_type_hints(branch).items():
        if dataclasses.is_dataclass(hint):
            yield from _leaves(hint, f"{prefix}{name}.")
        else:
            yield prefix + name, hint


TYPES = dict(_leaves(Settings))
_TABLES = [key for key, hint in TYPES.items() if get_origin(hint) is dict]  # these take keys of any name


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Layer:
    """Nested tables as one mapping with dotted keys."""
    layer: Layer = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            layer |= flatten(value, f"{prefix}{name}.")
        else:
            layer[f"{prefix}{name}"] = value
    return layer


def as_layer(settings: Settings) -> Layer:
    """The layer that `resolve` turns back into `settings`."""
    return flatten(dataclasses.asdict(settings))


def read_file(path: Path) -> Layer:
    """The layer in a TOML file. A relative `split` is taken from the file's folder."""
    try:
        layer = flatten(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise LfektError(f"Cannot read the settings file {path}: {error.strerror}") from error
    except ValueError as error:
        raise LfektError(f"The settings file {path} is not valid TOML: {error}") from error
    if isinstance(layer.get("split"), str):
        layer["split"] = str(path.parent / layer["split"])
    return layer


def parse_assignment(text: str) -> Layer:
    """The layer in one `KEY=VALUE`. The value is TOML; text needs no quotes, and `007` stays text there."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals:
        raise LfektError(f"A setting is written KEY=VALUE, not {text!r}")
    hint = TYPES.get(_table_of(key) or key)
    wants_text = hint is str or set(get_args(hint)) - {type(None)} == {str}
    if wants_text and not raw.startswith(("{", '"')):
        return {key: raw}
    try:
        return flatten({key: tomllib.loads(f"value = {raw}")["value"]})
    except tomllib.TOMLDecodeError:
        return {key: raw}


def resolve(*layers: Mapping[str, Any]) -> Settings:
    """Checked settings from layers, nested or dotted. A preset lies under all of them."""
    from pydantic import TypeAdapter, ValidationError

    given: Layer = {}
    for layer in layers:
        given |= flatten(layer)
    given = PRESETS.get(str(given.get("preset")), {}) | given
    if isinstance(given.get("models"), str):
        given["models"] = [name.strip() for name in given["models"].split(",")]

    tree: dict[str, Any] = {}
    for key, value in given.items():
        table = _table_of(key)
        if table is None and key not in TYPES:
            raise LfektError(_unknown(key))
        if key in _TABLES:
            raise LfektError(f"The setting {key} is a table: write {key}.NAME=VALUE")
        *branches, leaf = [*table.split("."), key[len(table) + 1 :]] if table else key.split(".")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = value
    try:
        settings = TypeAdapter(Settings).validate_python(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise LfektError(f"The setting {key} cannot be {first['input']!r}: {first['msg'].lower()}") from None

    for key, value in as_layer(settings).items():
        if value is not None and key in _RULES and not _RULES[key][0](value):
            raise LfektError(f"The setting {key} must be {_RULES[key][1]}, not {value!r}")
    return settings


def _table_of(key: str) -> str | None:
    return next((table for table in _TABLES if key.startswith(f"{table}.")), None)


def _unknown(key: str) -> str:
    if below := [known for known in TYPES if known.startswith(f"{key}.")]:
        also = ", or models to choose a model" if key == "model" else ""
        return f"{key} is a group of settings: use one of {', '.join(below)}{also}"

    def likeness(known: str) -> float:
        # The last part counts alone too, so that `max_epochs` finds `train.max_epochs`.
        pairs = [(key, known), (key.rpartition(".")[2], known.rpartition(".")[2])]
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return f"Unknown setting {key!r}. Did you mean {max(TYPES, key=likeness)}?"
