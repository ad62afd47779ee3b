"""A model in a line of text, and as a notebook shows it."""

from collections.abc import Mapping
from typing import Any

from histocl.base.errors import HistoclError, listing
from histocl.ops.info import task_facts
from histocl.store.folder import ModelFolder


def as_text(folder: ModelFolder) -> str:
    """``<Model 'lab', version 2, panel: lung (2 classes), purity (number)>``."""
    title, tasks = _facts(folder)
    known = (f"{task} ({_kind(facts)})" for task, facts in tasks.items())
    return f"<{title}{': ' * bool(tasks)}{listing(known, 10)}>"


def as_html(folder: ModelFolder) -> str:
    """The same, with a table of the tasks."""
    from histocl.report import wording
    from histocl.report.pages import render

    title, tasks = _facts(folder)
    return render("model.html", title=title, tasks=tasks, wording=wording)


def _facts(folder: ModelFolder) -> tuple[str, dict[str, dict[str, Any]]]:
    name = "Model in memory" if folder.in_memory else f"Model {str(folder.path)!r}"
    try:
        manifest = folder.current()
    except (HistoclError, OSError) as error:  # looking at an object must never fail
        return f"{name}, which cannot be opened: {error}", {}
    if manifest is None:
        return f"{name}, untrained", {}
    title = f"{name}, version {manifest.version}, {manifest.recipe.method}"
    return title + ", an export" * manifest.exported, task_facts(manifest)


def _kind(facts: Mapping[str, Any]) -> str:
    classes = len(facts["labels"])
    return str(facts.get("target") or f"{classes} class{'es' * (classes != 1)}")
