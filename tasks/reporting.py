"""How a task talks to the user: on standard error, in the run's log, and in Prefect artifacts."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from prefect.artifacts import create_markdown_artifact
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger

from lfekt.text import one_line
from lfekt.workspace import Dataset, key_of


def log(*lines: str) -> None:
    """To the run's log alone: for a result, which the caller prints."""
    with suppress(MissingContextError):
        for line in lines:
            get_run_logger().info(one_line(line))


def say(*lines: str) -> None:
    log(*lines)
    with suppress(OSError):  # a run outlives the worker or the terminal that read its output
        sys.stderr.write("".join(f"{one_line(line)}\n" for line in lines))  # at once, or folds would mix
        sys.stderr.flush()


def prefixed(name: str) -> Callable[[str], None]:
    """`say`, for the progress of one fit among several."""
    return lambda line: say(f"[{name}] {line}")


def _literal(text: object) -> str:
    """Markdown that shows `text` as it is: no markup, link or image."""
    return re.sub(r"[^\w ,%]|_", lambda match: f"&#{ord(match[0])};", one_line(str(text)))


def publish(
    dataset: Dataset, topic: str, note: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Attach a table to the flow run. The Artifacts page keeps a history for each dataset and topic."""
    cells = [[*map(_literal, header)], ["---"] * len(header), *([*map(_literal, row)] for row in rows)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    slug = re.sub(r"[^a-z0-9]+", "-", dataset.name.lower()).strip("-")
    if slug != dataset.name:  # keys allow few characters, and two names must not share one
        slug = f"{slug}-{key_of(dataset.name)[:6]}".strip("-")
    markdown = f"## {topic.capitalize()} of {_literal(dataset.name)}\n\n{_literal(note)}\n\n{table}\n"
    create_markdown_artifact(markdown, key=f"{slug}-{topic}")
