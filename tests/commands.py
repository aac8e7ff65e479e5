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


class Nights:
    """Retrains of one dataset. Each may bring a file, and gives the outcome and the champion."""

    def __init__(self, workspace, name):
        self.dataset, self.count = workspace.dataset(name), 0
        self.dataset.logs.mkdir(exist_ok=True)

    def __call__(self, rows=None, *options, status=0):
        if rows is not None:
            self.count += 1
            rows.write_csv(self.dataset.logs / f"{self.count}.csv")
        return self.command("retrain", *options, status=status)

    def command(self, *words, status=0):
        options = "--dataset", self.dataset.name, "--json", "--set", "train.max_epochs=4"
        result = lfekt(*words, *options, exit_code=status)
        self.said, self.found = result.stderr, json.loads(result.stdout or "{}")
        return self.found.get("outcome"), self.found.get("champion")

    def versions(self):
        return json.loads(lfekt("versions", "--dataset", self.dataset.name, "--json").stdout)


def artifact(key):
    from prefect.artifacts import Artifact

    return Artifact.get(key).data
