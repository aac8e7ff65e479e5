"""What all figures share. Draw and save them inside `style`."""

import base64
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib

GREY = "#b8bfc7"


@contextmanager
def style() -> Iterator[None]:
    settings = {
        "text.parse_math": False,  # a concept's name is text, dollar signs and all
        "svg.fonttype": "none",  # so the browser draws it, in any script
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
        "figure.constrained_layout.w_pad": 0.1,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def embedded(svg: Path) -> str:
    """An address that holds the image."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.read_bytes()).decode()
