"""A benchmark's main tables, as the terminal, the page, the figures and LaTeX all show them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import wrap
from typing import Any

from histocl.base.errors import listing
from histocl.data.tables.table import UNNAMED_TASK
from histocl.report.verdicts import Verdict, against_chance
from histocl.report.wording import MODE_TITLES, TITLES, figure

CLASS_FIGURES = ("auroc", "sensitivity", "specificity")
_TITLES = TITLES | {"word_accuracy": "word-only accuracy, not told"}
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
        return figure(self.mean, self.interval, bare_name(self.name), sign)


@dataclass(frozen=True)
class MainTable:
    """One scenario's main scores for each method, with each kind of folds side by side."""

    title: str
    columns: list[str]
    rows: dict[str, list[Cell]]
    tries: dict[str, int]
    notes: list[str]

    @property
    def measures(self) -> list[str]:
        """The scores that it shows."""
        return [bare_name(cell.name) for cell in next(iter(self.rows.values()), [])]


def finished(results: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The sections in which a run has finished."""
    return [each for each in results["scenarios"] if each["methods"]]


def main_tables(results: Mapping[str, Any]) -> list[MainTable]:
    """A table for each scenario in which a run has finished."""
    tables = []
    for _, group in groupby(finished(results), lambda each: each["scenario"]):
        sections = list(group)
        columns = [(section, name) for name in sections[0]["main"] for section in sections]
        tries = {n: found["tries"] for each in sections for n, found in each["methods"].items()}
        titles = [
            ("" if section["name"] == section["scenario"] else f"by {section['folds']}: ")
            + score_title(name, section)
            for section, name in columns
        ]
        rows = {method: [_cell(*column, method) for column in columns] for method in tries}
        first = sections[0]
        tables.append(MainTable(first["title"], titles, rows, tries, first["inequalities"]))
    return tables


def class_tables(section: Mapping[str, Any]) -> list[MainTable]:
    """For each class that a section sets against the rest of its task, its `CLASS_FIGURES`."""
    tries = {method: found["tries"] for method, found in section["methods"].items()}
    return [
        MainTable(
            f"{section_title(section)}: {class_title(entry)}",
            [TITLES[name] for name in CLASS_FIGURES],
            {m: [Cell(n, **own[n]) for n in CLASS_FIGURES] for m, own in entry["methods"].items()},
            tries,
            [],
        )
        for entry in section["classes"]
    ]


def benchmark_verdicts(results: Mapping[str, Any]) -> list[Verdict]:
    """For each scenario and main score, how good the best method is, and if it surely leads."""
    sections = finished(results)
    return [
        found
        for section in sections
        for name in section["main"]
        if name in section["chance"] and (found := _verdict(section, name, bool(sections[1:])))
    ]


def _verdict(section: Mapping[str, Any], name: str, titled: bool) -> Verdict | None:
    cells = {method: _cell(section, name, method) for method in section["methods"]}
    means = {method: cell.mean for method, cell in cells.items() if cell.mean is not None}
    if not means:
        return None
    best, *others = sorted(means, key=lambda method: -means[method])
    chance, score = section["chance"][name], bare_name(name)
    claims = {m: against_chance(mean, cells[m].interval, chance) for m, mean in means.items()}
    evidence = (
        f"Its {score_title(name, section).replace(', ', ' with the task ')} is"
        f" {cells[best].text()}, where guessing has {figure(chance, None, score)}."
    )
    for line in section["comparisons"]:
        if line["score"] == name and {line["method"], line["versus"]} == {best, *others[:1]}:
            certain = line["p_holm"] is not None and line["p_holm"] < 0.05
            evidence += f" Its lead over {others[0]} is {'beyond' if certain else 'within'} chance."
    if poor := [method for method in others if claims[method][0] == "bad"]:
        evidence += f" Not shown to be better than guessing: {listing(poor, 20)}."
    subject = f"The best method, {best}," if others else best
    subject = f"{section_title(section)}: {subject}" if titled else subject
    return Verdict(subject, *claims[best], evidence, score)


def section_title(section: Mapping[str, Any]) -> str:
    """The scenario's title, with the kind of folds if it has several."""
    several = section["name"] != section["scenario"]
    return f"{section['title']}, by {section['folds']}" if several else str(section["title"])


def class_title(entry: Mapping[str, Any]) -> str:
    """``er, detecting negative``."""
    task = "" if entry["task"] == UNNAMED_TASK else f"{entry['task']}, "
    return f"{task}detecting {entry['positive']}"


def score_title(name: str, section: Mapping[str, Any]) -> str:
    """A main score in words. With one task, nothing is said of telling it."""
    score = _TITLES[bare_name(name)]
    if not has_mode(name) or sum(map(has_mode, section["main"])) == 1:
        return score
    return f"{score}, {next(title for mode, title in MODE_TITLES.items() if mode in name)}"


def has_mode(name: str) -> bool:
    """Whether a score is one of those that come with the task told and not told."""
    return name.startswith(tuple(MODE_TITLES))


def bare_name(name: str) -> str:
    """A score's name without its mode."""
    return name.partition("_il_")[2] if has_mode(name) else name


def _cell(section: Mapping[str, Any], name: str, method: str) -> Cell:
    if not (found := section["methods"].get(method)):
        return Cell(name, None, None)
    return Cell(name, found["figures"][name]["mean"], found["intervals"][name])


def latex_tables(results: Mapping[str, Any]) -> str:
    """The main tables and those of single classes, for ``\\input``. They need no package."""
    lines, classes = [], (table for each in results["scenarios"] for table in class_tables(each))
    for table in (*main_tables(results), *classes):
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
            " from resampling the test patients. Shares of rows are in percent."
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
