"""The track record in a weekly routine on TCGA-6: its thresholds, and the updates it holds back.

A rerun resumes. The data folder holds features/ and outcomes.csv. Each run tests on the patients
that `cv_0` marks as test, and draws its updates from the others.
"""

from collections import defaultdict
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
FIRST, WEEKS, WEEK, SEEDS, DRAWS = 160, 12, 20, 3, 100


class Question:
    """The labelled rows of one task. Each run takes a scratch folder first."""

    def __init__(self, table: pd.DataFrame, bags: dict[str, Any], organ: str, column: str) -> None:
        rows = table[(table.organ == organ) & table[column].notna()]
        self.rows = rows[["slide_id", "case_id", "site"]].assign(label=rows[column])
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

    def gate(self, scratch: Path) -> dict[str, list[bool]]:
        """Whether the labels of each update contradict one model, which learns none of them."""
        first = self.rows.case_id.isin(self.patients(0)[:FIRST])
        histocl.learn(scratch / "model", self.rows[first], features=self.bags, report=False)
        opened, source = (
            OpenModel(scratch / "model"),
            FeatureFiles(self.bags, FeatureCompatibility(None)),
        )
        task, model = (
            opened.folder.require().task("default"),
            opened.predictor(opened.folder.require()),
        )

        def contradicts(rows: pd.DataFrame) -> bool:
            own = [Row(r.slide_id, r.case_id, r.label, site=r.site) for r in rows.itertuples()]
            return bool(screen(task, model, Plan(task, own), source).contradictions)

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
    args = arguments(__doc__, ["weekly", "gate"])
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
    for organ, column in GATED if "gate" in args.parts else []:
        held = once(
            args.out / f"gate-{organ}-{column}.json", Question(table, bags, organ, column).gate
        )
        print(
            f"{organ} {column}, held back: "
            + ", ".join(f"{k} {sum(v)} of {len(v)}" for k, v in held.items())
        )


if __name__ == "__main__":
    main()
