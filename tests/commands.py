"""Running the commands on simulated learners."""

import json

import polars as pl
from click.testing import CliRunner

from lfekt.cli.main import main
from lfekt.settings import Settings
from lfekt.simulation import layouts
from lfekt.simulation.learners import simulate

QUICK = ("--set", "model.dim=16", "--set", "train.max_epochs=2")
[DEFAULT] = Settings().models
LEARNERS = simulate(160, exercises=40, concepts=5, answers=40)


def first(students):
    return LEARNERS.filter(pl.col("student").rank("dense") <= students)


def save(table, path):
    layouts.write(table, "own", path)
    return path


def lfekt(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run(log, dataset, *options):
    result = lfekt("run", log, "--dataset", dataset, "--folds", 2, *QUICK, "--json", *options)
    return json.loads(result.stdout), result.stderr


def artifact(key):
    from prefect.artifacts import Artifact

    return Artifact.get(key).data
