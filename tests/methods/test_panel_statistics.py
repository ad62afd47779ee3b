"""The panel's closed forms against direct computations and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from synthetic import learner, normal

from histocl.data.examples import Example
from histocl.data.sites import site_sums
from histocl.methods.panel import solving
from histocl.methods.panel.attention import GatedAttention, pool
from histocl.methods.panel.calibration import Calibration, softened
from histocl.methods.panel.solving import USUAL_FACTOR, discriminant, ridge_regression
from histocl.methods.panel.sums import ClassStatistics, SiteSums

WIDTH = 6
NO_SITES = torch.zeros(0, WIDTH)


def sample(*sizes):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return 50 + torch.randn(len(sizes), WIDTH)[labels] + torch.randn(len(labels), WIDTH), labels


def summed(rows, labels, classes=None, views=1):
    sums = ClassStatistics(rows.shape[1] // views, views)
    sums.renumber([], classes or int(labels.max()) + 1)
    for part in torch.randperm(len(rows)).split(27):
        sums.add(rows[part], labels[part])
    return sums


@pytest.mark.parametrize("late", [range(0), range(60, 70), range(0, 45, 3)], ids=str)
def test_sums_are_those_of_all_rows_however_they_were_cut_and_stored(late):
    rows, labels = sample(40, 20, 10)
    late = torch.isin(torch.arange(70), torch.tensor(late))
    pooled, sums = summed(rows[~late], labels[~late], 3, views=2), ClassStatistics(3, views=2)
    pooled.absorb(summed(rows[late], labels[late], 3, views=2))
    sums.load_state(pooled.state(), classes=3)
    peer = LinearDiscriminantAnalysis(store_covariance=True).fit(rows.double(), labels)
    np.testing.assert_allclose(sums.means, peer.means_)
    blocks = [peer.covariance_[:3, :3], peer.covariance_[3:, 3:]]
    np.testing.assert_allclose(sums.covariance(), blocks, atol=5e-5)


def test_rows_that_are_taken_out_leave_the_sums_of_the_others():
    rows, labels = sample(30, 30, 30)
    sums, gone = summed(rows, labels, views=2), torch.arange(90) % 4 == 0
    sums.add(rows[gone], labels[gone], -1)
    expected = summed(rows[~gone], labels[~gone], views=2)
    for name in ("counts", "means", "scatter"):
        torch.testing.assert_close(getattr(sums, name), getattr(expected, name), atol=1e-4, rtol=0)


def test_without_ridge_or_corrections_triage_is_linear_discriminant_analysis(monkeypatch):
    monkeypatch.setattr(solving, "LEAST_RIDGE", 0)
    rows, labels = sample(30, 30, 30)
    found = discriminant(summed(rows, labels), NO_SITES, 1e-9, pure=False).linear(rows).softmax(1)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(rows.double(), labels)
    np.testing.assert_allclose(found, peer.predict_proba(rows.double()), atol=1e-3)


def test_the_router_adds_a_balanced_ridge_regression_to_the_discriminant():
    rows, labels = sample(30, 30, 30)
    sums = summed(rows, labels)
    routed, plain = (
        discriminant(sums, NO_SITES, 0.5, False, each).linear(rows) for each in (True, False)
    )
    peer = Ridge(0.5 * 90 * float(rows.var(0, correction=0).mean()))
    expected = peer.fit(rows.double(), np.eye(3)[labels]).predict(rows.double()) - 1 / 3
    np.testing.assert_allclose(routed - 0.15 * plain, 1.8 * 3 * expected, atol=1e-3)


def test_a_regression_equals_scikit_learns_with_the_sites_as_rows_that_must_score_zero():
    rows, sites = torch.randn(50, WIDTH).double(), torch.randn(2, WIDTH)
    rows -= rows.mean(0)
    responses = rows[:, 0] + torch.randn(50)
    sums = summed(rows, torch.zeros(50, dtype=torch.long))
    found = ridge_regression(sums, responses @ rows / 50, sites, 0.7)
    peer = Ridge(0.7 * 50 * float(rows.square().mean()), fit_intercept=False)
    peer.fit(torch.cat([rows, 50**0.5 * sites]), torch.cat([responses, torch.zeros(2)]))
    np.testing.assert_allclose(found, peer.coef_, atol=1e-5)


def test_the_default_ridge_is_that_of_a_prior_under_which_signal_and_noise_are_equal():
    rows, responses = torch.randn(40, 60).double(), torch.randn(40).double()
    rows -= rows.mean(0)
    sums = summed(rows, torch.zeros(40, dtype=torch.long))
    prior = 1 / rows.square().sum(1).mean()  # each weight's variance, for a signal of variance 1
    expected = prior * rows.T @ torch.linalg.solve(prior * rows @ rows.T + torch.eye(40), responses)
    found = ridge_regression(sums, responses @ rows / 40, rows[:0], None)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_with_more_features_than_slides_scores_are_log_odds_and_a_rare_class_is_not_slighted():
    def draw(*sizes):
        labels = torch.arange(2).repeat_interleave(torch.tensor(sizes))
        return torch.randn(len(labels), 300) + 0.17 * labels[:, None], labels

    rows, labels = draw(4000, 4000)
    fitted = [
        discriminant(summed(*draw(150, 25)), rows[:0], 0.3, pure=True).linear for _ in range(8)
    ]
    found = torch.cat([(USUAL_FACTOR * each(rows)).softmax(1) for each in fitted])
    assert found.argmax(1).numpy().mean() == pytest.approx(0.5, abs=0.06)
    accuracy = (found.argmax(1) == labels.repeat(8)).numpy().mean()
    assert 0.65 < accuracy == pytest.approx(found.amax(1).numpy().mean(), abs=0.04)


def of_patients(numbers):
    return [Example("", f"{n}", 0, None) for n in numbers]


def test_site_directions_are_the_weighted_covariance_of_large_sites_residuals():
    rows, labels = sample(20, 12)
    names = ["Ash"] * 8 + ["Oak"] * 16 + [""] * 8
    slides = [Example(f"{n}", f"{n}", int(labels[n]), None, site_sum=names[n]) for n in range(32)]
    sums, halves = summed(rows, labels), [SiteSums(WIDTH), SiteSums(WIDTH)]
    for sites, own in zip(halves, (slice(14), slice(14, None)), strict=True):
        sites.renumber([], 2)
        sites.add(sites.expect(slides[own]), labels[own], rows[own])
    halves[0].absorb(halves[1])
    residuals = rows - sums.means[labels]
    offsets = torch.stack([residuals[:8].mean(0), residuals[8:24].mean(0)])
    weights = torch.tensor([8.0, 16.0]).double()
    found = halves[0].directions(sums.means).double()
    expected = offsets.T * weights / weights.sum() @ offsets
    torch.testing.assert_close(found.T @ found, expected, atol=1e-4, rtol=0)


def test_no_few_patients_can_be_had_from_the_sites_sums_by_subtraction():
    def sums(sizes, known=()):
        sites = [site for site, size in sizes.items() for _ in range(size)]
        found = site_sums([(f"{n}", site) for n, site in enumerate(sites)], known, False)
        return dict(zip(sites, found, strict=True))

    assert sums({"Oak": 1, "ash": 11, "Elm": 5}) == {"Oak": "ash", "ash": "ash", "Elm": "Elm"}
    assert sums({"Oak": 4, "": 1, "Ash": 5}) == {"Oak": "", "": "", "Ash": "Ash"}
    assert sums({"Oak": 1, "Ash": 5}, known=["OAK"]) == {"Oak": "Oak", "Ash": "Ash"}


def test_the_three_summaries_are_what_the_manual_says():
    features = learner("panel", width=WIDTH).features
    bag = normal(20, WIDTH, key="bag")
    tiles = bag / bag.abs().mean(1).median()
    tiles = tiles / (1 + tiles.abs() / 4).sqrt()
    z = tiles / tiles.square().mean(1, keepdim=True).sqrt() @ features._weights
    expected = [z.relu().mean(0), (-z).relu().amax(0), (z - z.mean(0)).abs().mean(0)]
    torch.testing.assert_close(features.summarise(bag).units, torch.cat(expected))


def test_summaries_do_not_grow_with_a_bags_length():
    features = learner("panel", width=WIDTH).features
    short, long = (features.summarise(normal(n, WIDTH, key=n)).units for n in (128, 100_000))
    means = [units.view(3, -1).mean(1) for units in (short, long)]
    torch.testing.assert_close(*means, rtol=0.06, atol=0)


def test_softening_keeps_the_order_and_narrow_gaps():
    found = softened(torch.tensor([3.0, 2.99, -37.0]), 4.0)
    assert found.tolist() == pytest.approx([0, -0.01, -4 * np.log(11)], abs=1e-4)


def test_trust_finds_the_true_factors_however_the_examples_are_cut():
    scores = torch.randn(3000, 3, 2)
    truth = (scores @ torch.tensor([2.0, 0.0])).softmax(1).multinomial(1)
    right = torch.arange(3) == truth
    whole, parts = Calibration([1.0, 1.0], 0.5), Calibration([1.0, 1.0], 0.5)
    assert whole.factors().tolist() == pytest.approx([1, 1], abs=0.05)
    whole.observe(scores, right, of_patients(range(3000)))
    for rows in torch.arange(3000).split(1100):
        parts.observe(scores[rows], right[rows], of_patients(rows.tolist()))
    assert whole.factors().tolist() == pytest.approx([2, 0], abs=0.15)
    torch.testing.assert_close(parts.factors(), whole.factors())
    parts.observe(scores, right, of_patients(n // 4 for n in range(3000)))
    torch.testing.assert_close(parts.losses, 1.5 * whole.losses)


def test_each_member_is_gated_attention_on_its_own_bag():
    network = GatedAttention(WIDTH, 3, members=2, width=4, dropout=0.5).eval()
    bags = [torch.randn(size, WIDTH) for size in (5, 1, 9)]
    logits, focus = network(bags)
    for number, bag in enumerate(bags):
        for m, hidden in enumerate(network.hidden(bag).relu().split(4, 1)):
            gated = (hidden @ network.gates[m, :, :2]).tanh() * (
                hidden @ network.gates[m, :, 2:]
            ).sigmoid()
            weights = (gated @ network.attention[m]).softmax(0)
            expected = (weights * hidden).sum(0) @ network.evidence[m]
            torch.testing.assert_close(logits[m, number], expected)
            torch.testing.assert_close(focus[m, number], -(len(bag) * weights).log().mean())
        torch.testing.assert_close(pool(network.read_tiles(bag)), logits[:, number].mean(0))


def test_the_effective_number_of_weights_is_near_that_of_the_whole_spectrum():
    rows = (torch.randn(200, 30) @ torch.randn(30, 1024)).relu().double()
    values = torch.linalg.eigvalsh(covariance := rows.T.cov())
    expected = float((values / (values + 2)).sum())
    assert solving._Ridged(covariance, 1, 2, 200).freedom() == pytest.approx(expected, rel=0.03)
