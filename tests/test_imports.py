"""Imports run one way, and training needs no more than a GPU host has."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
from samples import featurised

from benchmarks.training import write_arrays

ROOT = Path(__file__).parent.parent
LAYERS = {"__main__": 4, "cli": 3, "flows": 2, "tasks": 1}  # the library is 0
BARE_HOST = """
import importlib.metadata, sys
kept = {"lfekt", "numpy", "safetensors", "torch"}
kept |= {"filelock", "fsspec", "jinja2", "markupsafe", "mpmath", "networkx", "sympy", "typing_extensions"}
for module, owners in importlib.metadata.packages_distributions().items():
    if not kept & {owner.lower() for owner in owners} and module not in sys.modules:
        sys.modules[module] = None
"""


def layer(module):
    return LAYERS.get([*module.split("."), ""][1], 0) if module.startswith("lfekt") else 0


def test_no_layer_imports_one_above_it():
    files = [path for folder in ("lfekt", "flows", "tasks") for path in (ROOT / folder).rglob("*.py")]
    assert len(files) > 100
    for path in files:
        own = ".".join(
            ["lfekt", *(part for part in path.relative_to(ROOT).with_suffix("").parts if part != "lfekt")]
        )
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                assert max(layer(prefix + name.name) for name in node.names) <= layer(own), path


def test_training_and_its_benchmark_run_on_torch_numpy_and_safetensors_alone(tmp_path):
    answers, encoder = featurised([9, 5, 3])
    write_arrays(answers, encoder.sizes, tmp_path / "log.npz")
    assert np.load(tmp_path / "log.npz")["lengths"].tolist() == [9, 5, 3]
    program = f"""{BARE_HOST}
import pathlib, lfekt.fitting, lfekt.bundle
from benchmarks.training import Case, measure
print(measure("lfekt", Case(pathlib.Path(sys.argv[1]), 8, 16, 2, 1, 1, "cpu", "auto"))["train"] > 0)
"""
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "log.npz"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout == "True\n", done.stderr
