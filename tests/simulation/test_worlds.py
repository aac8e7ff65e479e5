"""The worlds on which the starter is pretrained, and the command that does it."""

import polars as pl
import pytest
from click.testing import CliRunner
from safetensors.torch import load_file

from lfekt.cli.main import main
from lfekt.features import clock
from lfekt.models.plus.model import STARTER
from lfekt.simulation.worlds import draw_world

WORLDS = 40


@pytest.fixture(scope="module")
def worlds():
    return [draw_world(seed) for seed in range(WORLDS)]


def test_each_is_an_interaction_table_that_follows_from_its_seed(worlds):
    for table in worlds:
        own = table.select(
            pl.col("order") == pl.int_range(pl.len()).over("student"), pl.col("start").diff().over("student")
        )
        assert (
            table["student"].is_sorted()
            and own["order"].all()
            and not (own["start"].dt.total_seconds() < 0).any()
        )
    assert draw_world(3).equals(worlds[3])


def test_they_are_of_many_kinds(worlds):
    def traits(table):
        repeats = 1 - table.select("student", "exercise").n_unique() / len(table)
        retries = (table["exercise"] == table["exercise"].shift()).mean()
        return {
            "clock": clock.runs(table),
            "ends": "end" in table,
            "hints": table["hints"].count() > 0,
            "concepts": (table["concepts"].list.first() != table["exercise"]).any(),
            "several concepts": table["concepts"].list.len().max() > 1,
            "drill": repeats > 0.5,
            "retries": retries > 0.1,
            "easy": table["correct"].mean() > 0.6,
            "one class": table["student"].n_unique() <= 30,
        }

    counts = pl.DataFrame(map(traits, worlds)).sum().row(0, named=True)
    assert all(1 < count < WORLDS - 1 for count in counts.values()), counts


def test_one_command_makes_weights_of_the_starters_shape(tmp_path):
    def weights(name):
        command = ["pretrain", "--rounds", "2", "--answers", "9000", "--out", str(tmp_path / name)]
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
        return load_file(tmp_path / name)

    made, again = weights("one"), weights("two")
    assert {name: x.shape for name, x in made.items()} == {
        name: x.shape for name, x in load_file(STARTER).items()
    }
    assert all(x.equal(again[name]) and x.isfinite().all() for name, x in made.items())
