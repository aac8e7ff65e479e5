"""The `lfekt` command. Commands import what they need when they run, so that `--help` is quick."""

import click


@click.group()
def main() -> None:
    """Knowledge tracing, from raw logs to mastery."""
