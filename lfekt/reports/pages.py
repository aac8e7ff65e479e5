"""Self-contained HTML pages. Every value is escaped, and a page can load nothing from anywhere."""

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
    """Fill one of `templates/`. Templates extend `base.html`: blocks `title`, `style`, `body`."""
    return _TEMPLATES.get_template(template).render(values)


def write(template: str, out: Path, **values: object) -> Path:
    with atomic_write(out) as draft:
        draft.write_text(render(template, **values), encoding="utf-8")
    return out
