"""Self-contained HTML pages. Every value is escaped, and a page can load nothing from anywhere."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2

from lfekt.files import atomic_write

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("lfekt.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> str:
    """Fill one of `templates/`. Pages extend `base.html`, which names its blocks."""
    return _TEMPLATES.get_template(template).render(values)


def write_scripted(
    template: str, scripts: Sequence[str], figures: object, out: Path, **values: object
) -> Path:
    """A page that `page.js` and its `scripts` draw from `figures`. No other script can run."""
    script = "\n".join(render(name, **values) for name in ("page.js", *scripts))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return write(template, out, script=script, script_hash=digest, figures=figures, **values)


def write(template: str, out: Path, **values: object) -> Path:
    with atomic_write(out) as draft:
        draft.write_text(render(template, **values), encoding="utf-8")
    return out
