"""What the commands that run a flow share."""

import importlib
import json
from collections.abc import Sequence
from typing import Any

import click

# In the order of need. They are imported while the temporary Prefect server starts.
FOR_TRAINING = ("lfekt.training.fitting", "great_expectations", "mlflow")


def run_flow(name: str, preload: Sequence[str], settings: dict[str, Any], **parameters: Any) -> Any:
    from lfekt.servers.api import prefect_api
    from lfekt.settings import resolve
    from lfekt.workspace import Workspace

    resolve(settings)  # a slip is reported before any server starts
    with prefect_api(Workspace.locate(), [f"lfekt.flows.{name}", *preload]):
        return getattr(importlib.import_module(f"lfekt.flows.{name}"), name)(settings=settings, **parameters)


def show(lines: Sequence[str], result: Any, as_json: bool) -> None:
    """With `as_json`, the lines go to standard error. NaN, which is not JSON, becomes null."""
    click.echo("\n".join(lines), err=as_json)
    if as_json:
        click.echo(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None)))
