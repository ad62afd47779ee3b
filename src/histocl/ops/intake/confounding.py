"""Site confounding: whether a slide's label can be guessed from where it came from."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from histocl.base.errors import counted, listing
from histocl.data.problems import Problem, warning
from histocl.data.tables.rows import Row

_LEAST_GAIN = 0.4  # of the way from chance to a perfect score
_LEAST_ERRORS = 3.4  # standard errors above chance: twelve patients in two pure sites just pass
_MOSTLY = 0.75


def site_confounding(rows: Sequence[Row], strata: Sequence[str], task: str) -> list[Problem]:
    """A warning if the site alone predicts the rows' ``strata``, such as their classes."""
    patients = {(r.case, r.site, stratum) for r, stratum in zip(rows, strata, strict=True)}
    sites: dict[str, Counter[str]] = defaultdict(Counter)
    for _, site, stratum in sorted(patients):
        if site:
            sites[site][stratum] += 1
    sizes = sum(sites.values(), Counter[str]())
    if len(sites) < 2 or len(sizes) < 2:
        return []
    score, chance = guess_from_site(sites, sizes), 1 / len(sizes)
    spread = (chance * (1 - chance) * sum(1 / size for size in sizes.values())) ** 0.5 / len(sizes)
    if score - chance < max(_LEAST_GAIN * (1 - chance), _LEAST_ERRORS * spread):
        return []
    largest = sorted(sites, key=lambda site: -sites[site].total())
    holders = {
        label: [s for s in largest if sites[s][label] >= _MOSTLY * sites[s].total()]
        for label in sorted(sizes)
    }
    facts = "".join(
        f" Mostly {label}: "
        + listing((f"{s} ({sites[s][label]} of {sites[s].total()})" for s in own), 3)
        + "."
        for label, own in holders.items()
        if own
    )
    message = (
        f"{task}: site and label go together across {counted(len(sites), 'site')}. A guess from the"
        f" site alone would score {score:.0%} balanced accuracy, where chance is {chance:.0%}."
        f"{facts} The model may learn a site's stain or scanner in place of the tissue. Add"
        " patients of the other classes from these sites, and test on a site that was not taught."
    )
    return [warning(message, largest)]


def guess_from_site(sites: dict[str, Counter[str]], sizes: Counter[str]) -> float:
    """The balanced accuracy of naming the class most typical of a patient's site.

    Each patient is left out of their own guess, or else every small site would look telling.
    """
    right = dict.fromkeys(sizes, 0.0)
    for counts in sites.values():
        for label, count in counts.items():
            shares = {
                c: (counts[c] - (c == label)) / max(1, n - (c == label)) for c, n in sizes.items()
            }
            best = [c for c, share in shares.items() if share == max(shares.values())]
            right[label] += count * (label in best) / len(best)
    return sum(right[label] / size for label, size in sizes.items()) / len(sizes)
