"""Filling the HTML templates in this folder. All text is escaped."""

import base64
import os
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: object) -> str:
    """The filter ``inline`` embeds a PNG's bytes, and ``link`` points to a file beside the page."""
    pages = Environment(
        loader=PackageLoader("histocl.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["inline"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
    pages.filters["link"] = lambda name: quote(os.fsencode(name))
    return pages.get_template(template).render(**values)
