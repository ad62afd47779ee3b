"""Messages name Python's arguments. Here they become the command line's options."""

import re

_OTHER_NAMES = {
    "tasks": "task",
    "groups": "group",
    "settings": "set",
    "slide_list": "list",
    "sheet-column": "sheet",
}
_ARGUMENT = re.compile(r"`(\w+)=(True|False|'[^`]*'|\[\('[^`]*'\)\]|)`")
_QUOTED = re.compile(r"'([^']*)'")
_COLUMN = re.compile(r"`Columns\((\w+)=\)`")
_FUNCTION = re.compile(r"`histocl\.(\w+)\(\)`")


def as_options(message: str) -> str:
    """``Pass `slide_mpp=`.`` becomes ``Pass --slide-mpp.``; `histocl.base.errors` lists the forms."""
    message = _COLUMN.sub(lambda found: _option(f"{found[1]}-column", ""), message)
    message = _ARGUMENT.sub(lambda found: _option(found[1], found[2]), message)
    return _FUNCTION.sub(r"`histocl \1`", message)


def _option(argument: str, value: str) -> str:
    name = _OTHER_NAMES.get(argument, argument).replace("_", "-")
    if value == "False":
        return f"--no-{name}"
    return f"--{name} {'='.join(re.findall(_QUOTED, value))}".rstrip()
