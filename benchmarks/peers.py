"""Public knowledge-tracing code, from the `benchmark` extra."""

import importlib
import sys
from importlib.util import find_spec, module_from_spec
from types import ModuleType


def peer(name: str) -> ModuleType:
    """Import one module of a peer without running the `__init__` of the packages above it.

    Those import every model and tool of the library, among them an experiment tracker that calls home.
    """
    parts = name.split(".")
    for depth in range(1, len(parts)):
        package = ".".join(parts[:depth])
        if package not in sys.modules:
            spec = find_spec(package)
            if spec is None:
                raise SystemExit(f"{package} is not installed: pip install '.[benchmark]'")
            sys.modules[package] = module_from_spec(spec)
    return importlib.import_module(name)
