"""Whether a task is any good, in plain words, from its score's interval and the level of chance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from histocl.base.errors import counted
from histocl.report.wording import LEAST_PATIENTS, TITLES, amount

Scores = Mapping[str, Any]
Level = Literal["good", "weak", "bad", "unknown"]

CHANCE = {"kappa": 0.0, "r2": 0.0, "c_index": 0.5}
_MODEST, _HIGH = 0.4, 0.8  # shares of the way from chance to a perfect score
_SLACK = 0.15  # by which resampling may overstate an interval's lower end, unremarked


@dataclass(frozen=True)
class Verdict:
    """``claim`` goes on from the ``subject``, and the sentences of ``evidence`` follow it.

    ``measure`` names the score that it rests on.
    """

    subject: str
    level: Level
    claim: str
    evidence: str
    measure: str = ""

    def __str__(self) -> str:
        return f"{self.subject} {self.claim}. {self.evidence}"


def against_chance(
    value: float, interval: Sequence[float] | None, chance: float, guess: str = "guessing"
) -> tuple[Level, str]:
    """The claim that a score supports. Only its interval can show that it is beyond chance."""
    low, high = interval or (chance, chance)
    if high < chance:
        return "bad", f"is worse than {guess}"
    if value <= chance:
        return "bad", f"is no better than {guess}"
    if low <= chance:
        return "bad", f"is not shown to be better than {guess}"
    if (gain := (value - chance) / (1 - chance)) < _MODEST:
        return "weak", f"is better than {guess}, but weak"
    return "good", f"is {'clearly' if gain < _HIGH else 'far'} better than {guess}"


def verdict(task: str, scores: Scores, source: str, not_told: Scores | None = None) -> Verdict:
    """From ``scores`` with their ``intervals``, ``patients``, and any ``coverage`` or ``events``.

    ``source`` says whose they are, as ``On {} of a.csv``, with a place for the patients.
    """
    patients, coverage = scores["patients"], scores.get("coverage", {})
    name = next((n for n in ("kappa", "balanced_accuracy", "r2", "c_index") if n in scores), "")
    where = source.replace("{}", counted(patients, "patient"), 1)
    where += f", with {counted(scores['events'], 'event')}" if "events" in scores else ""
    if not patients:
        return Verdict(task, "unknown", "cannot be judged yet", "It has no track record.")
    lack = None
    if patients < LEAST_PATIENTS or scores.get("events", LEAST_PATIENTS) < LEAST_PATIENTS:
        lack = "there are too few to tell"
    elif coverage.get("tested") == 1 or scores[name] is None:
        lack = "all have the same true answer"
    if lack:
        return Verdict(task, "unknown", "cannot be judged yet", f"{where}, {lack}.")
    chance = CHANCE[name] if name in CHANCE else 1 / coverage["tested"]
    guess = "guessing the mean" if name == "r2" else "guessing"
    level, claim = against_chance(scores[name], scores["intervals"][name], chance, guess)
    evidence = (
        f"{where}, its {TITLES[name]} is {_with_interval(scores, name)}, where {guess} has"
        f" {amount(chance, name)}.{_further(scores, level)}"
    )
    if name == "balanced_accuracy":
        if level != "bad" and coverage.get("floor", 1) <= chance:
            level, claim = "unknown", "cannot be judged yet"
            evidence += " But a class has too few patients to rely on that."
        elif level == "good" and coverage.get("floor", 1) < scores["intervals"][name][0] - _SLACK:
            level, claim = "weak", "is better than guessing, but on few patients"
            evidence += f" With so few of a class, it may be {amount(coverage['floor'], name)}."
        # With classes that were not tested, it chose among more than a guess does.
        if coverage["tested"] < coverage.get("known", 0):
            level, claim = ("unknown", "cannot be judged yet") if level == "bad" else (level, claim)
            evidence += f" They have only {coverage['tested']} of its {coverage['known']} classes."
    found = Verdict(task, level, claim, evidence, name)
    return _with_not_told(found, scores, not_told, name, chance) if not_told else found


def _with_interval(scores: Scores, name: str) -> str:
    value, ends = amount(scores[name], name), scores["intervals"][name]
    if not ends or ends[0] == ends[1]:  # resampling shows nothing where no answer is wrong
        return value
    return f"{value} (95% interval {amount(ends[0], name)} to {amount(ends[1], name)})"


def _further(scores: Scores, level: Level) -> str:
    """What a number's R² does not say."""
    if "r2" not in scores:
        return ""
    ranks = level == "bad" and (scores["intervals"]["pearson"] or [0])[0] > 0
    order = f" It does order the slides, with an r of {amount(scores['pearson'], 'pearson')}."
    return f" It is off by {scores['mae']:.3g} on average.{order if ranks else ''}"


def _with_not_told(found: Verdict, told: Scores, own: Scores, name: str, chance: float) -> Verdict:
    """A task that is good only when it is told must not read as good."""
    if "routed" in own:
        if own["routed"] == 1:
            return found
        more = f"it answers for {amount(own['routed'], 'routed')} of its slides"
        fails = own["routed"] < 0.5
    elif own.get(name) is None or amount(own[name], name) == amount(told[name], name):
        return found
    else:
        more = f"that is {_with_interval(own, name)}"
        fails = against_chance(own[name], own["intervals"][name], chance)[0] == "bad"
    if fails and found.level in ("good", "weak"):
        found = replace(found, level="weak", claim=f"{found.claim}, but only if the task is told")
    return replace(found, evidence=f"{found.evidence} With the task not told, {more}.")


def of_record(task: str, record: Scores) -> Verdict:
    """From the scores of its track record, whose ``classes`` may be only a count."""
    classes = record.get("classes")
    coverage = {"tested": len(classes) if isinstance(classes, Mapping) else classes}
    return verdict(task, {**record, "coverage": coverage}, "In its track record of {}")


def of_evaluation(evaluation: Scores) -> list[Verdict]:
    """One for each task. Scores that a leak has inflated support none."""
    found = []
    for task, card in evaluation["tasks"].items():
        scores = {**card.get("task_il", card), "patients": card["patients"]}
        if "events" in card:
            scores["events"] = card["by_patient"]["events"]
        scores["coverage"] = card.get("coverage", {})
        own = verdict(task, scores, "On {}", card.get("class_il", card))
        if leaked := evaluation["leaked"].get(task):
            why = f"The scores are inflated by a leak: it has learned {counted(leaked, 'row')}."
            own = Verdict(task, "unknown", "cannot be judged on these rows", why)
        found.append(own)
    return found


def of_report(report: Scores) -> list[Verdict]:
    """One for each task, the changed one first: by its test rows, or else by its track record."""
    records = report.get("standing", {})
    found = {task: of_record(task, record) for task, record in records.items()}
    for task in report.get("bridge") or ():
        if not records.get(task, {}).get("patients"):
            why = "Until it has, go by the comparison with the old model."
            found[task] = Verdict(task, "unknown", "has no track record yet", why)
    for entry in sorted(report["scores"], key=lambda entry: entry["patients"]):
        if entry["kind"] != "new classes" and entry["task"] in found:
            told, not_told = (_after(entry, mode) for mode in ("task_il", "class_il"))
            rows = "test rows" if entry["rows"] == "test" else "validation rows, which flatter it"
            own = verdict(entry["task"], told, "On {} of the " + rows, not_told)
            if own.level != "unknown" or not records[entry["task"]]["patients"]:
                found[entry["task"]] = own
    return sorted(found.values(), key=lambda each: each.subject != report["task"])


def _after(entry: Scores, mode: str) -> Scores:
    after = {name: steps["after"] or {} for name, steps in entry[mode].items()}
    return {
        **{key: entry[key] for key in ("patients", "coverage", "events") if key in entry},
        **{name: own.get("value") for name, own in after.items()},
        "intervals": {name: own.get("interval") for name, own in after.items()},
    }
