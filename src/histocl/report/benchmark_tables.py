"""A benchmark's main tables, as the terminal, the page, the figures and LaTeX all show them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import wrap
from typing import Any

from histocl.report.wording import MODE_TITLES, TITLES, figure

_LATEX = {
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # or they would belong to the line break before them
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


@dataclass(frozen=True)
class Cell:
    """A mean and its interval. ``name`` is the score's, as the results have it."""

    name: str
    mean: float | None
    interval: Sequence[float] | None

    def text(self, sign: str = "") -> str:
        """``81.2 (74.0 to 88.1)``."""
        return figure(self.mean, self.interval, self.name, sign)


@dataclass(frozen=True)
class MainTable:
    """One scenario's main scores for each method, with each kind of folds side by side."""

    title: str
    columns: list[str]
    rows: dict[str, list[Cell]]
    tries: dict[str, int]
    notes: list[str]


def main_tables(results: Mapping[str, Any]) -> list[MainTable]:
    """A table for each scenario in which a run has finished."""
    tables = []
    finished = [each for each in results["scenarios"] if each["methods"]]
    for title, group in groupby(finished, lambda each: each["scenario"]):
        sections = list(group)
        columns = [(section, name) for name in sections[0]["main"] for section in sections]
        tries = {n: found["tries"] for each in sections for n, found in each["methods"].items()}
        titles = [
            ("" if section["name"] == title else f"by {section['folds']}: ")
            + score_title(name, section)
            for section, name in columns
        ]
        rows = {method: [_cell(*column, method) for column in columns] for method in tries}
        tables.append(MainTable(title, titles, rows, tries, sections[0]["inequalities"]))
    return tables


def score_title(name: str, section: Mapping[str, Any]) -> str:
    """A main score in words. With one task, nothing is said of telling it."""
    if not is_share(name):
        return TITLES[name]
    mode = next(mode for mode in MODE_TITLES if name.startswith(mode))
    score = TITLES[name.removeprefix(f"{mode}_")]
    return f"{score}, {MODE_TITLES[mode]}" if sum(map(is_share, section["main"])) > 1 else score


def is_share(name: str) -> bool:
    """Whether a main score is one of classes, and so a share of rows."""
    return name.startswith(tuple(MODE_TITLES))


def _cell(section: Mapping[str, Any], name: str, method: str) -> Cell:
    if not (found := section["methods"].get(method)):
        return Cell(name, None, None)
    return Cell(name, found["figures"][name]["mean"], found["intervals"][name])


def latex_tables(results: Mapping[str, Any]) -> str:
    """The main tables, for ``\\input``. They need no package."""
    lines = []
    for table in main_tables(results):
        narrow = len(table.columns) > 2  # so that four columns fit a page
        titles = [re.split("[:,] ", title) for title in table.columns]
        stacked = [
            _stacked(
                latex_text(line) for part in parts for line in wrap(part, 12 if narrow else 20)
            )
            for parts in titles
        ]
        caption = (
            f"{results['title']}, {table.title}. Means over splits and seeds, with 95% intervals"
            " from resampling the test patients. Accuracies are in percent."
        )
        lines += [
            r"\begin{table}",
            r"\centering\footnotesize",
            rf"\caption{{{latex_text(' '.join([caption, *table.notes]))}}}",
            rf"\begin{{tabular}}{{lr{'c' * len(table.columns)}}}",
            r"\hline",
            " & ".join(["method", "tries", *stacked]) + r" \\",
            r"\hline",
        ]
        for method, cells in table.rows.items():
            texts = (cell.text().replace("-", "$-$").replace(" to ", ", ") for cell in cells)
            numbers = (_stacked(text.split(" ", 1)) if narrow else text for text in texts)
            lines += [" & ".join([latex_text(method), str(table.tries[method]), *numbers]) + r" \\"]
        lines += [r"\hline", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _stacked(lines: Iterable[str]) -> str:
    return r"\shortstack{" + r"\\".join(lines) + "}"


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is, on one line."""
    plain = "".join(_LATEX.get(mark, mark if mark.isprintable() else " ") for mark in text)
    return re.sub(r"([-,'])(?=\1)", r"\1{}", plain)  # two hyphens are not a dash
