"""The track record in a weekly routine on TCGA-6: its thresholds, and the updates it holds back.

A rerun resumes. The data folder holds features/ and outcomes.csv. Each run tests on the patients
that `cv_0` marks as test, and draws its updates from the others.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from runs import arguments, load_bags, once

import histocl
from histocl.data.tables.rows import Row
from histocl.ops.intake.compatibility import FeatureCompatibility
from histocl.ops.intake.plans import Plan
from histocl.ops.intake.sources import FeatureFiles
from histocl.ops.opened import OpenModel
from histocl.ops.recording import screen

# (organ, column, the positive label)
WEEKLY = [
    ("lung", "subtype", "squamous cell carcinoma"),
    ("breast", "subtype", "invasive lobular carcinoma"),
    ("lung", "tp53", "mutant"),
]
GATED = [*(question[:2] for question in WEEKLY), ("kidney", "subtype"), ("breast", "er")]
# (organ or cohort, the outcome's columns)
VALUES = [
    *((c, "os_days", "os_event") for c in ("BRCA", "LUAD", "LUSC", "KIRC")),
    *(("breast", "purity"), ("lung", "purity"), ("kidney", "leukocyte_fraction")),
]
FIRST, WEEKS, WEEK, SEEDS, DRAWS = 160, 12, 20, 3, 100


class Question:
    """The labelled rows of one task. Each run takes a scratch folder first."""

    def __init__(self, table: pd.DataFrame, bags: dict[str, Any], group: str, *truth: str) -> None:
        rows = table[(table.organ == group) | (table.cohort == group)].dropna(subset=list(truth))
        self.truth = ("time", "event") if truth[1:] else ("label",)
        rows = rows[rows[truth[0]] > 0] if truth[1:] else rows
        named = rows.rename(columns=dict(zip(truth, self.truth, strict=True)))
        self.rows = named[["slide_id", "case_id", "site", *self.truth]]
        self.test, self.bags = rows.cv_0 == "test", bags

    def patients(self, seed: int) -> np.ndarray:
        """Those who are not tested, in a random order."""
        return np.random.default_rng(seed).permutation(self.rows.case_id[~self.test].unique())

    def weekly(self, _: Path, positive: str, seed: int) -> list[dict[str, Any]]:
        """The test sensitivity and specificity after each week, with 90% wanted."""
        model, patients, weeks = histocl.Model(), self.patients(seed), []
        for own in np.split(
            patients[: FIRST + WEEKS * WEEK], range(FIRST, FIRST + WEEKS * WEEK, WEEK)
        ):
            update = self.rows[self.rows.case_id.isin(own)]
            model.learn(update, features=self.bags, seed=seed, positive=positive, sensitivity=0.9)
            found = model.evaluate(self.rows[self.test], features=self.bags)["tasks"]["default"]
            weeks.append(found["task_il"]["classes"][positive])
        assert model.info()["tasks"]["default"]["cases"] == FIRST + WEEKS * WEEK
        return weeks[1:]

    def screening(self, scratch: Path, target: str) -> Callable[[pd.DataFrame], bool]:
        """A test of whether an update contradicts one model, which learns none of them."""
        first = self.rows[self.rows.case_id.isin(self.patients(0)[:FIRST])]
        options = {"features": self.bags, "target": target, "report": False}
        columns = histocl.Columns(**{name: name for name in self.truth})
        histocl.learn(scratch / "model", first, columns=columns, **options)
        opened = OpenModel(scratch / "model")
        source = FeatureFiles(self.bags, FeatureCompatibility(None))
        task = opened.folder.require().task("default")
        model = opened.predictor(opened.folder.require())

        def as_row(r: Any) -> Row:
            if target == "class":
                return Row(r.slide_id, r.case_id, r.label, site=r.site)
            outcome = tuple(getattr(r, name) for name in self.truth)
            return Row(r.slide_id, r.case_id, task.labels[0], site=r.site, outcome=outcome)

        def contradicts(rows: pd.DataFrame) -> bool:
            plan = Plan(task, [as_row(row) for row in rows.itertuples()])
            return bool(screen(task, model, plan, source).contradictions)

        return contradicts

    def values(self, scratch: Path) -> dict[str, list[bool]]:
        """Whether honest updates contradict it, and those whose outcomes run the wrong way."""
        contradicts = self.screening(scratch, "survival" if self.truth[1:] else "number")
        test, found = self.rows[self.test].drop_duplicates("case_id"), defaultdict(list)
        for draw in range(DRAWS):
            rows = test.sample(40, random_state=draw).sort_values(self.truth[0])
            found["honest"] += [contradicts(rows), contradicts(rows.sample(WEEK, random_state=0))]
            turned = {name: rows[name].to_numpy()[::-1] for name in self.truth}
            found["reversed"].append(contradicts(rows.assign(**turned)))
        return found

    def gate(self, scratch: Path) -> dict[str, list[bool]]:
        """Whether honest updates contradict it, and those with two labels swapped."""
        contradicts = self.screening(scratch, "class")
        test, found = self.rows[self.test].drop_duplicates("case_id"), defaultdict(list)
        one, other = test.label.value_counts().index[:2]
        for draw in range(DRAWS):
            rows = test.sample(40, random_state=draw)
            found["honest"] += [contradicts(rows), contradicts(rows[:WEEK])]
            found["swapped"].append(contradicts(rows.replace({"label": {one: other, other: one}})))
        for _site, rows in test.groupby("site"):
            if len(rows) >= 8:
                found["one site"] += [contradicts(rows), contradicts(rows.assign(site=""))]
        return found


def main() -> None:
    args = arguments(__doc__, ["weekly", "gate", "values"])
    table, bags = pd.read_csv(args.data / "outcomes.csv"), load_bags(args.data)
    for organ, column, positive in WEEKLY if "weekly" in args.parts else []:
        run = Question(table, bags, organ, column).weekly
        runs = [
            once(args.out / f"{organ}-{column}-{n}.json", run, positive, n) for n in range(SEEDS)
        ]
        found = pd.DataFrame(week for weeks in runs for week in weeks)
        print(
            f"{organ} {column}: sensitivity {found.sensitivity.mean():.3f}, in the worst week"
            f" {found.sensitivity.min():.3f}; specificity {found.specificity.mean():.3f}"
        )
    for part in (part for part in ("gate", "values") if part in args.parts):
        for group, *truth in GATED if part == "gate" else VALUES:
            run = getattr(Question(table, bags, group, *truth), part)
            held = once(args.out / f"{part}-{group}-{truth[0]}.json", run)
            counts = ", ".join(f"{kind} {sum(own)} of {len(own)}" for kind, own in held.items())
            print(f"{group} {truth[0]}, held back: {counts}")


if __name__ == "__main__":
    main()
