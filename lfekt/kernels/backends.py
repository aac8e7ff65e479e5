"""The one place where a device and a backend are chosen."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from lfekt.errors import LfektError
from lfekt.features.answers import Array


@dataclass(frozen=True)
class Kernels:
    """`lfekt.kernels.reference.ops` documents each, and stands in for those that a backend lacks."""

    name: str
    linear: Callable[..., Tensor]
    lookup: Callable[[Tensor, Tensor], Tensor]
    lstm: Callable[..., tuple[Tensor, Tensor]]
    scan: Callable[[Tensor, Tensor, Array], Tensor]
    learn_and_forget: Callable[..., tuple[Tensor, tuple[Tensor, Tensor, Tensor]]]
    attend: Callable[..., Tensor]  # this and the next are in `reference.baselines`
    memory: Callable[..., tuple[Tensor, Tensor]]


_MODULES = {
    "torch": ["reference.ops", "reference.baselines"],
    "numba": ["numba.ops", "numba.baselines"],
    "triton": ["triton.ops"],
}
_DEVICES = {"numba": "cpu", "triton": "cuda"}


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise LfektError(f"Unknown device {name!r}: use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise LfektError(
            f"Device {name!r} was asked for, but PyTorch finds {torch.cuda.device_count()} GPUs."
        )
    return torch.device(name)


@cache
def load_kernels(name: str) -> Kernels:
    modules = [importlib.import_module(f"lfekt.kernels.{x}") for x in _MODULES[name] + _MODULES["torch"]]
    functions = [next(getattr(m, f.name) for m in modules if hasattr(m, f.name)) for f in fields(Kernels)[1:]]
    return Kernels(name, *functions)


def choose_kernels(name: str, device: torch.device) -> Kernels:
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # predictions must match those made on a CPU
    if name == "auto":
        name = "numba" if device.type == "cpu" and find_spec("numba") else "torch"
    if not find_spec(name):
        raise LfektError(f"The {name} backend was asked for, but {name} is not installed.")
    if _DEVICES.get(name, device.type) != device.type:
        raise LfektError(f"The {name} backend runs on {_DEVICES[name]}, not on {device}.")
    return load_kernels(name)
