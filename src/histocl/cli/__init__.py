"""The command line: parse, call the Python API, and print its messages with the options' names."""

import atexit
import gc
import logging
import os
import re
import sys

from histocl.base.errors import HistoclError, UsageError, speller
from histocl.base.process import exit_on_sigterm
from histocl.base.progress import console, log
from histocl.cli.commands import app

_OTHER_NAMES = {
    "tasks": "task",
    "groups": "group",
    "settings": "set",
    "slide_list": "list",
    "sheet-column": "sheet",
}
_ARGUMENT = re.compile(r"`(\w+)=(True|False|\d+|'[^`]*'|\[\('[^`]*'\)\]|)`")
_QUOTED = re.compile(r"'([^']*)'")
_COLUMN = re.compile(r"`Columns\((\w+)=\)`")
_FUNCTION = re.compile(r"`histocl\.(\w+)\(\)`")


class _Notes(logging.Handler):
    """Prints through the progress bars' console, so that the two do not garble each other."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        console.print(level + as_options(record.getMessage()), soft_wrap=not console.is_terminal)


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Exits with 0 on success, 1 if the work failed and 2 on wrong usage."""
    # Sweeping the objects that importing torch makes would take two seconds of every command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    for quiet in ("HF_HUB_DISABLE_PROGRESS_BARS", "TRANSFORMERS_NO_ADVISORY_WARNINGS"):
        os.environ.setdefault(quiet, "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    notes, level, spelling = _Notes(), log.level, speller.set(as_options)
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        with exit_on_sigterm():
            app(arguments, prog_name="histocl")
    except HistoclError as error:
        log.error("%s", error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:  # a full disk, a folder that may not be read, a file in the way
        log.error("%s", f"{error.filename}: {error.strerror}." if error.filename else error)
        sys.exit(1)
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
        speller.reset(spelling)


def as_options(message: str) -> str:
    """``Pass `slide_mpp=`.`` becomes ``Pass --slide-mpp.``. `base.errors` lists the forms."""
    message = _COLUMN.sub(lambda found: _option(f"{found[1]}-column", ""), message)
    message = _ARGUMENT.sub(lambda found: _option(found[1], found[2]), message)
    return _FUNCTION.sub(r"`histocl \1`", message)


def _option(argument: str, value: str) -> str:
    name = _OTHER_NAMES.get(argument, argument).replace("_", "-")
    if value == "False":
        return f"--no-{name}"
    if value.isdecimal():
        return f"--{name} {value}"
    return f"--{name} {'='.join(re.findall(_QUOTED, value))}".rstrip()
