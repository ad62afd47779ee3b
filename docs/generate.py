"""Write the reference of the commands and of Python from the source. `make docs` runs this."""

import dataclasses
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import histocl
from histocl.cli.commands import app

NOTE = "<!-- `make docs` writes this page from the source. -->"
RECORDS = ("Prediction", "Extraction", "Problem", "Forgetting", "Columns")


def commands() -> Iterator[str]:
    """An option that several commands share is described at the first."""
    yield "# Commands"
    yield (
        "Results go to standard output, and progress and warnings to standard error. The exit code"
        " is 0 on success, 1 if the work failed in whole or in part, and 2 on wrong usage."
    )
    described: dict[tuple[str, str], str] = {}
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p not in arguments]
        needed = [p.metavar for p in arguments] + [_spelled(p) for p in options if p.required]
        yield f"## {name}"
        yield f"`histocl {' '.join([name, *needed])}`"
        yield _paragraphs(command.help)
        explained = [p for p in command.params if p.help]
        shared = [p for p in explained if (p.name, p.help) in described]
        if new := [p for p in explained if p not in shared]:
            yield "\n".join(f"- `{_spelled(p)}`: {p.help}{_default(p)}" for p in new)
        flags = defaultdict(list)
        for each in (p for p in shared if p in options):
            flags[described[each.name, each.help]].append(f"`{each.opts[0]}`")
        if flags:
            takes = (f"{', '.join(own)} as `{first}` does" for first, own in flags.items())
            yield _paragraphs(f"It takes {'; '.join(takes)}.")
        described |= {(p.name, p.help): name for p in new}


def _spelled(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar
    return f"{'/'.join(parameter.opts + parameter.secondary_opts)} {parameter.metavar}".strip()


def _default(parameter: Any) -> str:
    unsaid = parameter.default is None or parameter.default is False or parameter.default == "auto"
    return "" if unsaid or parameter.required else f" The default is {parameter.default}."


def python() -> Iterator[str]:
    """`Model` with its methods, the other functions, and the records."""
    methods = [name for name in vars(histocl.Model) if not name.startswith("_")]
    wrapped = {
        name: getattr(histocl, name).__wrapped__.__name__
        for name in histocl.__all__
        if hasattr(getattr(histocl, name), "__wrapped__")
    }
    yield "# Python"
    yield _paragraphs(
        "The names on this page keep working in later releases, and histocl's modules are private."
        " These methods are functions of `histocl` too, which take the model's folder first:"
        f" {', '.join(f'`{name}`' for name in wrapped)}. The function `predict` is the method"
        f" `{wrapped['predict']}`."
    )
    yield from _entry("##", "Model", histocl.Model)
    for name in methods:
        yield from _entry("###", f"Model.{name}", getattr(histocl.Model, name))
    for name in histocl.__all__:
        if inspect.isfunction(getattr(histocl, name)) and name not in wrapped:
            yield from _entry("##", name, getattr(histocl, name))
    for name in (*RECORDS, "HistoclError", "HeldBack"):
        yield f"## {name}"
        yield _paragraphs(inspect.getdoc(kind := getattr(histocl, name)))
        if dataclasses.is_dataclass(kind):
            fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind))
            yield _paragraphs(f"Its fields are {fields}.")


_SIGNATURES: dict[tuple[str, ...], str] = {}


def _entry(level: str, name: str, thing: Any) -> Iterator[str]:
    yield f"{level} {name}"
    if callable(thing):
        own = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        call = str(inspect.Signature([p.replace(annotation=p.empty) for p in own]))
        first = _SIGNATURES.setdefault(tuple(p.name for p in own), name) if own[9:] else name
        if first == name:
            yield f"```text\n{textwrap.fill(name + call, 96, subsequent_indent='    ')}\n```"
        else:
            yield f"It has the arguments of `{first}`."
    yield _paragraphs(inspect.getdoc(thing))


def _paragraphs(text: Any) -> str:
    parts = (" ".join(part.split()) for part in text.replace("``", "`").split("\n\n"))
    return "\n\n".join(textwrap.fill(part, 100, break_on_hyphens=False) for part in parts)


def pages() -> dict[Path, str]:
    """Each page's text."""
    folder = Path(__file__).with_name("reference")
    return {
        folder / f"{write.__name__}.md": "\n\n".join([NOTE, *write()]) + "\n"
        for write in (commands, python)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
