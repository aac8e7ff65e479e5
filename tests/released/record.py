"""Write what a release stores, from simulated learners, with the predictions that it gives.

Run this with a release installed whenever a format changes, and keep the archive beside the others:

    python tests/released/record.py tests/released/format-1.tar.xz
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import polars as pl

import lfekt
from lfekt.simulation.learners import simulate

MODELS = "lfekt-plus lfekt item-mean logistic bkt dkt dkt-exercises dkvmn ckt sakt akt lpkt"
SMALL = {"model.dim": 4, "train.max_epochs": 2}
FOLLOWED = 12  # answers behind a stored state


def learners(students, seed, **course):
    table = simulate(students, seed, answers=20, multi_concept=0.3, untagged=0.1, **course)
    return table.drop("true_p", "true_skill").with_columns(pl.col("concepts").list.join("|"))


def record_bundles():
    training = learners(60, 0, exercises=12, concepts=3)
    # These also meet exercises and a concept that training did not.
    later = learners(4, 1, exercises=16, concepts=4)
    later.write_csv("later.csv")
    longest = later.filter(student=later["student"].mode().min())
    for model in MODELS.split():
        tracer = lfekt.fit(training, model, settings=SMALL)
        tracer.save(f"bundles/{model}")
        tracer.states(longest[:FOLLOWED])[longest["student"][0]].save(f"states/{model}")
        yield tracer.predict_table("later.csv").select("student", "order", "p", model=pl.lit(model))


def record_workspace():
    """Two versions. The first export is then rotated out, so that the workspace has its only copy."""
    logs = Path("workspace/logs/maths")
    logs.mkdir(parents=True)
    logs.with_suffix(".toml").write_text('data.columns.student = "Pupil"\nmodel.dim = 4\n')
    rows = learners(150, 2, exercises=12, concepts=3).drop("order").sort("start").rename({"student": "Pupil"})
    for name, export in ("1.csv", rows[:2000]), ("2.csv", rows[1900:]):
        (logs / "1.csv").unlink(missing_ok=True)
        export.write_csv(logs / name)
        subprocess.run([sys.executable, "-m", "lfekt", "retrain", "--dataset", "maths"], check=True)
    listed = subprocess.check_output([sys.executable, "-m", "lfekt", "versions", "--json"])
    Path("versions.json").write_bytes(listed)
    for version in json.loads(listed):
        uri = f"models:/maths/{version['version']}"
        yield (
            lfekt.Tracer.load(uri)
            .predict_table("later.csv")
            .select("student", "order", "p", model=pl.lit(uri))
        )


def lasting(member):
    """Without what a workspace makes again."""
    member.uname = member.gname = ""
    return None if {"cache", "servers", "prefect", "__pycache__"} & set(member.name.split("/")) else member


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        pl.concat([*record_bundles(), *record_workspace()]).write_csv("predictions.csv")
        with tarfile.open(out, "w:xz") as archive:
            archive.add(".", filter=lasting)
