"""Telling someone, through the Prefect notification block that `retrain.notify` names."""

from collections.abc import Sequence
from typing import Any

from prefect.blocks.core import Block
from prefect.runtime import flow_run

from lfekt.retraining.alerts import Alert
from lfekt.tasks.reporting import say
from lfekt.workspace import Dataset


def _block(name: str) -> Any:
    import prefect.blocks.notifications  # noqa: F401  (which registers their types)

    block: Any = Block.load(name)
    if "notify" not in block.get_block_capabilities():
        raise ValueError("it is no notification block")
    return block


def check(name: str | None) -> list[Alert]:
    """So that a slip in the name shows before the night on which it matters."""
    try:
        _ = name and _block(name)
    except (ValueError, KeyError) as error:
        return [Alert("notify", f"retrain.notify names {name}, which cannot be used: {error}")]
    return []


def tell(dataset: Dataset, name: str | None, alerts: Sequence[Alert]) -> bool:
    """Return False if a message was due and did not go."""
    say(*(f"Alert: {alert.text}" for alert in alerts))
    if not (name and alerts):
        return True
    subject = f"lfekt: {dataset.name} needs attention"
    body = "\n".join(
        [*(f"{dataset.name}: {alert.text}" for alert in alerts), f"Prefect's run: {flow_run.name}"]
    )
    try:
        with (block := _block(name)).raise_on_failure():
            block.notify(body, subject)
    except Exception as error:  # each kind of block fails in its own way, and the message may hold its secret
        say(f"No message could be sent through {name}: {type(error).__name__}")
        return False
    return True
