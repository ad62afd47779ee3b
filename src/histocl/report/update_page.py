"""An update's before-and-after report, as a page."""

from collections.abc import Mapping
from typing import Any

from histocl.report import wording
from histocl.report.rendering import render


def update_page(report: Mapping[str, Any]) -> str:
    """One HTML file that needs no other."""
    return render("update.html", report=report, wording=wording)
