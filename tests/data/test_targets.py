"""Numbers and survival: reading them, and their scores against peer libraries."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter, NelsonAalenFitter
from lifelines.utils import concordance_index
from scipy.stats import pearsonr
from sklearn.metrics import mean_absolute_error, r2_score

from histocl import Columns, HistoclError
from histocl.data.targets import TARGETS
from histocl.data.targets import survival as kaplan_meier
from histocl.ops.intake.labels import LabelReader
from histocl.ops.options import TableOptions

NUMBER, SURVIVAL = TARGETS["number"], TARGETS["survival"]


def survival_data(seed, count=80):
    """With ties in time and in risk, and times of 0."""
    chance = np.random.default_rng(seed)
    outcomes = np.c_[chance.integers(0, 15, count), chance.random(count) < 0.6].astype(float)
    return (chance.normal(size=count) - outcomes[:, 0] / 8).round(1), outcomes


@pytest.mark.parametrize("seed", range(3))
def test_the_c_index_is_that_of_lifelines_also_in_a_resample(seed):
    risks, outcomes = survival_data(seed)
    counts = np.stack(
        [np.ones(80, int), np.random.default_rng(seed).multinomial(80, [1 / 80] * 80)]
    )
    found = SURVIVAL.scores(risks, outcomes, counts.astype(float))["c_index"]
    for own, value in zip(counts, found, strict=True):
        times, events = outcomes.repeat(own, 0).T
        assert value == pytest.approx(concordance_index(times, -risks.repeat(own), events))


def test_without_an_event_the_c_index_is_undefined():
    risks, outcomes = survival_data(0)
    assert np.isnan(SURVIVAL.scores(risks, outcomes * [1, 0], np.ones((1, 80)))["c_index"])


def test_the_curves_and_the_hazard_are_those_of_lifelines():
    _, outcomes = survival_data(0)
    times, survival = kaplan_meier.curve(outcomes)
    assert survival == pytest.approx(KaplanMeierFitter().fit(*outcomes.T).predict(times).to_numpy())
    response, hazard = SURVIVAL.working_response(outcomes)
    peer = NelsonAalenFitter(nelson_aalen_smoothing=False).fit(*outcomes.T)
    assert hazard == pytest.approx(peer.predict(outcomes[:, 0]).to_numpy())
    assert response * hazard == pytest.approx(outcomes[:, 1] - hazard)


def test_the_partial_likelihood_is_as_worked_by_hand():
    outcomes, risks = np.array([[1.0, 1], [2, 1], [2, 0], [3, 0]]), np.log([4.0, 3, 2, 1])
    assert SURVIVAL.loss(risks, outcomes) == pytest.approx(-np.log(4 / 10 * 3 / 6))


def test_risk_groups_are_thirds_of_the_training_risks():
    risks = np.random.default_rng(0).normal(2, 3, 30_000)
    groups = kaplan_meier.risk_groups(risks, (2, 3))
    assert [own.mean() for own in groups.values()] == pytest.approx([1 / 3] * 3, abs=0.01)
    assert risks[groups["low"]].max() < risks[groups["high"]].min()


def test_a_numbers_scores_are_those_of_scipy_and_scikit_learn():
    chance = np.random.default_rng(0)
    truth = 1e6 + chance.normal(size=50)
    values, counts = truth + chance.normal(1, 1, 50), chance.integers(0, 3, 50)
    found = NUMBER.scores(values, truth[:, None], counts[None].astype(float))
    pair = truth.repeat(counts), values.repeat(counts)
    expected = {
        "pearson": pearsonr(*pair)[0],
        "mae": mean_absolute_error(*pair),
        "r2": r2_score(*pair),
    }
    assert {name: own[0] for name, own in found.items()} == pytest.approx(expected)
    assert np.isnan(NUMBER.scores(values, np.full((50, 1), 0.1), np.ones((1, 50)))["pearson"])


def read(target, columns=None, **cells):
    frame = pd.DataFrame(cells).rename_axis("slide_id").reset_index()
    (found,) = LabelReader(TableOptions(frame, columns=columns), {}, target).read([]).values()
    return [row.outcome for row in found.rows], found.problems


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0.5", "-2", "1e3", "NA", "", "[Not Available]"], [0.5, -2, 1000, None, None, None]),
        (["0,5", "1,234", "7"], [0.5, 1.234, 7]),
        (["45%", "7.5 %"], [45, 7.5]),
    ],
)
def test_numbers_are_read_as_people_type_them(cells, numbers):
    assert read("number", label=cells) == ([() if n is None else (n,) for n in numbers], [])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1,234", "12"], "decimals or thousands"),
        (["0.5", "1,5"], "decimals or thousands"),
        (["45%", "0.5"], "text in place of a number: 0 (45%)"),
        ([">90", "1_0", "inf"], "3 rows with text"),
        (["1e300", "1"], "too large"),
    ],
)
def test_a_doubtful_number_is_refused(cells, cause):
    (problem,) = read("number", label=cells)[1]
    assert (problem.severity, cause in problem.message) == ("error", True)


@pytest.mark.parametrize(
    ("field", "happened", "not_yet"),
    [
        *(("event", *p) for p in [(1, 0), ("1.0", "0.0"), (True, False), ("Yes", "no")]),
        *(("censored", *p) for p in [(0, 1), ("no", "YES")]),
        *((f, "Dead", "alive") for f in ("event", "censored")),
        *((f, "event", "Censored") for f in ("event", "censored")),
        ("event", "1:DECEASED", "0:LIVING"),
    ],
)
def test_event_words_mean_what_their_column_says(field, happened, not_yet):
    columns = Columns(time="days", **{field: "status"})
    found = read("survival", columns, days=[5, 7.5, None], status=[happened, not_yet, happened])
    assert found == ([(5, 1), (7.5, 0), ()], [])


def test_doubtful_survival_is_never_guessed():
    for named in ({}, {"event": "status", "censored": "status"}):
        with pytest.raises(HistoclError, match=r"either `Columns.event=.`"):
            read("survival", Columns(time="days", **named), days=[1], status=[1])
    with pytest.raises(HistoclError, match=r"'class' has no use for `Columns.event=.`"):
        read(None, Columns(time="days", event="status"), days=[1], status=[1])
    columns = Columns(time="days", event="censorship")
    outcomes, problems = read("survival", columns, days=[-1, 0, 3], censorship=["1.0", "1.0", 2])
    assert outcomes == [(0, 1)]
    causes = ["a negative time", "neither an event nor none", "would be inverted", "a time of 0"]
    assert [cause in p.message for cause, p in zip(causes, problems, strict=True)] == [True] * 4
    assert [p.severity for p in problems] == ["error", "error", "error", "warning"]
