"""An update's report, as the files that a model keeps."""

import json
from typing import Any

from histocl.report.update_page import update_page
from histocl.store.folder import ModelFolder

Report = dict[str, Any]
"""Plain values fit for JSON; docs/upkeep.md lists the keys."""


def report_files(report: Report) -> dict[str, str]:
    """Each file's text, by its suffix. The page comes first, since it follows from the other."""
    return {".html": update_page(report), ".json": json.dumps(report, indent=1)}


def read_report(folder: ModelFolder, version: int) -> Report | None:
    """A version's report, if it has one that can be read. No version depends on its report."""
    try:
        return json.loads(folder.report(version, ".json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None
