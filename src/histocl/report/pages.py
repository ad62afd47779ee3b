"""Filling the templates of pages and of the model card. In HTML, all text is escaped."""

import base64
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from histocl.base.writing import MARK
from histocl.methods.settings import pixel_side
from histocl.report import changes, measures, verdicts, wording

if TYPE_CHECKING:
    from histocl.methods.learner import Learner


def render(template: str, **values: object) -> str:
    """The filter ``inline`` embeds a PNG's bytes, and ``link`` points to a file beside the page.

    In Markdown, ``plain`` keeps text from being read as markup or as a link.
    """
    return _templates().get_template(template).render(**values, mark=MARK)


@cache
def _templates() -> Environment:
    pages = Environment(
        loader=PackageLoader("histocl.report"),
        autoescape=select_autoescape(),
        keep_trailing_newline=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(wording=wording, measures=measures, changes=changes)
    pages.filters["inline"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
    pages.filters["link"] = lambda name: quote(os.fsencode(name))
    pages.filters["plain"] = lambda text: re.sub(r"([][\\`*_<>|&~$!:@]|(?<=www)\.)", r"\\\1", text)
    return pages


def update_page(report: Mapping[str, Any]) -> bytes:
    """One HTML file that needs no other."""
    found = verdicts.of_report(report)
    page = render("update.html", report=report, found_verdicts=found)
    return page.encode(errors="backslashreplace")


def model_card(info: Mapping[str, Any], licence: str | None, learner: "Learner") -> bytes:
    """The card for what `info` says of a version. ``licence`` is the encoder's, if it is known."""
    side = pixel_side(info["settings"])
    facts = {"info": info, "licence": licence, "side": side, "learner": learner}
    facts["verdicts"] = {
        t: verdicts.of_record(t, own["record"]) for t, own in info["tasks"].items()
    }
    return render("model_card.md", **facts).encode(errors="backslashreplace")
