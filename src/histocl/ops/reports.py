"""A version's report, as the files that a model keeps."""

from typing import Any

from histocl.base.progress import log
from histocl.store.checksums import DamagedFile, read_checked, sha256, with_checksum
from histocl.store.folder import ModelFolder, report_name
from histocl.store.manifest import StoredReport

Report = dict[str, Any]
"""Plain values fit for JSON; docs/upkeep.md lists the keys."""


def report_files(report: Report) -> dict[str, bytes]:
    """Each file's content, by its suffix. The page comes first, since it follows from the other."""
    from histocl.report.pages import update_page

    page = update_page(report).encode(errors="backslashreplace")
    return {".html": page, ".json": with_checksum(StoredReport(report=report, page=sha256(page)))}


def read_report(folder: ModelFolder, version: int) -> Report | None:
    """A version's report, if it has one that can be read. No version depends on its report."""
    name = report_name(version, ".json")
    try:
        if folder.files.stamp(name):
            return read_checked(folder.files, name, StoredReport).report
    except DamagedFile as error:
        log.warning("%s", error)
    return None
