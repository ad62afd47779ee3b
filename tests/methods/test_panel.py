"""What the panel promises, on synthetic bags."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from synthetic import (
    TASKS,
    WIDTH,
    ask,
    ask_many,
    bag,
    examples,
    learner,
    normal,
    predictions,
    scores,
    taught,
    updates,
)

import histocl
from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.data.features.coords import no_coords
from histocl.scoring.answers import Answers
from histocl.scoring.metrics import calibration_error

HARD = 1.0  # a spread at which classes overlap


def size(model):
    return sum(t.nbytes for part in model.state().values() for t in part.values())


def test_it_keeps_no_slide_and_remembers_every_task():
    model, classes = taught("panel")
    assert not model.kept()
    assert all(scores(predictions(model, classes, task)[0])["accuracy"] > 0.9 for task in TASKS)


def test_a_told_tasks_answers_never_change_when_other_tasks_are_learned(model, cohort):
    def answers():
        found = histocl.predict(model, cohort.features, task="lung")
        own = [[p.probabilities["lung", label] for label in TASKS["lung"]] for p in found]
        return own, [(p.strangeness, p.tile_scores.tolist()) for p in found]

    before = answers()
    histocl.learn(model, cohort.table, tasks=["kidney", "cervix"])
    assert answers() == before


def test_saving_changes_no_answer():
    model, classes = taught("panel")
    opened = learner("panel")
    needed = {name: part for name, part in model.state().items() if not name.startswith("sums")}
    opened.load_state([classes], needed, resume=False)
    item = bag("kidney", "papillary", "new")
    ours, theirs = ask(model, item), ask(opened, item)
    assert ours.probabilities.equal(theirs.probabilities)
    assert ours.tile_scores.equal(theirs.tile_scores)
    assert ours.strangeness == theirs.strangeness


def test_its_size_does_not_grow_with_the_slides():
    few, many = learner("panel"), learner("panel")
    few.learn(updates(count=5)[0])
    many.learn(updates(count=100)[0])
    many.learn(updates(count=50)[0])
    assert size(few) == size(many)


def test_the_order_of_a_bags_tiles_plays_no_part():
    model, _ = taught("panel", ["lung"], triage__max_tiles=20)
    item, order = normal(5000, WIDTH, key="long"), torch.randperm(5000)
    ours, theirs = ask(model, item), ask(model, item[order])
    torch.testing.assert_close(ours.probabilities, theirs.probabilities, atol=1e-5, rtol=0)
    torch.testing.assert_close(ours.tile_scores[order], theirs.tile_scores)


@pytest.mark.parametrize(
    "steps",
    [
        [["clear cell", "papillary"], ["chromophobe"]],
        [["clear cell"], ["papillary"], ["chromophobe"]],
        [["clear cell", "papillary"], ["papillary", "chromophobe"]],
        [TASKS["kidney"]] * 3,
    ],
    ids=["a late class", "class by class", "overlapping classes", "three sites"],
)
def test_a_task_in_pieces_is_nearly_the_task_at_once(steps):
    pieces, whole, classes = learner("panel"), learner("panel"), Classes()
    train, val = [], []
    for number, labels in enumerate(steps):
        classes = classes.extended("kidney", labels)
        parts = (("train", 40), ("val", 10))
        new = [examples(classes, "kidney", f"{p}{number}", n, labels, HARD) for p, n in parts]
        pieces.learn(Update(classes, *new))
        train, val = train + new[0], val + new[1]
    whole.learn(Update(classes, train, val))
    ours, best = (scores(predictions(m, classes, "kidney", 80, HARD)[1]) for m in (pieces, whole))
    assert 0.8 < best["auroc"] < ours["auroc"] + 0.02


def lesion_bags(part, count, finding):
    """Bags of 150 tiles, of which the first two are a lesion in the class ``finding``."""
    found = []
    for number in range(count):
        tiles = normal(150, WIDTH, key=(part, number)) + 0.5 * normal(WIDTH, key=(number, part))
        if number % 2 == finding:
            tiles[:2] += 2 * normal(WIDTH, key="lesion")
        found.append(Example(f"{part}{number}", f"{part}{number}", number % 2, tiles.detach))
    return found


@pytest.mark.parametrize("finding", [0, 1])
def test_it_trusts_the_specialist_where_triage_is_blind_and_points_at_the_lesion(finding):
    classes = Classes().extended("nodes", ["a", "b"])
    model = learner("panel", specialist__rounds=25, specialist__rate=0.01)
    model.learn(Update(classes, lesion_bags("train", 80, finding), lesion_bags("val", 30, finding)))
    test = lesion_bags("test", 80, finding)
    answers = [ask(model, example.load()) for example in test]
    alone = [model.tasks[0].guess(model.features.summarise(e.load()))[1] for e in test]
    assert roc_auc_score([example.label for example in test], alone) < 0.8
    assert scores(Answers.of({e.id: e for e in test}, answers))["auroc"] > 0.97
    lesion = np.concatenate([(np.arange(150) < 2) & (e.label == finding) for e in test])
    assert roc_auc_score(lesion, torch.cat([answer.tile_scores for answer in answers])) > 0.99
    maps = torch.cat([answer.class_tile_scores for answer in answers])
    assert maps[lesion, finding].mean() > 0.5 > 0.1 > maps[~lesion, finding].mean()
    assert maps[lesion, 1 - finding].mean() < 0.25 < maps[~lesion, 1 - finding].mean() <= 0.5


def test_tile_scores_follow_the_answer_where_no_class_is_the_background():
    model, _ = taught("panel", ["lung"], specialist__rounds=10)
    first, second = (torch.cat([bag("lung", c, n) for n in "abcde"]) for c in TASKS["lung"])
    for most, rest in ((first, second[:3]), (second, first[:3])):
        scores = ask(model, torch.cat([most, rest])).tile_scores
        assert scores[:-3].mean() > scores[-3:].mean()


def test_probabilities_are_calibrated_and_about_one_familiar_slide_in_twenty_is_flagged():
    model = learner("panel")
    for update in updates(count=120, spread=HARD):
        model.learn(update)
    found = [predictions(model, update.classes, task, 150, HARD) for task in TASKS]
    untold, told = (Answers.join(each) for each in zip(*found, strict=True))
    assert scores(untold)["accuracy"] < 0.95
    for each in (untold, told):
        assert calibration_error(*each.confidence()) < 0.05
        assert 0.025 < (each.strangeness > 1).mean() < 0.08


def test_an_untaught_organ_is_unfamiliar_and_still_gets_a_guess(model, cohort):
    found = histocl.predict(model, [cohort.file(row["slide_id"]) for row in cohort.of("kidney")])
    assert np.mean([p.status == "unfamiliar" for p in found]) > 0.9
    assert all(p.task == "lung" and p.label in TASKS["lung"] for p in found)


def test_six_small_updates_flag_nearly_what_one_large_one_flags():
    (update,) = updates(["lung"], count=60, spread=HARD)
    slides = [update.train[n // 2 + n % 2 * 60] for n in range(120)]
    ours = [example.load() for example in examples(update.classes, "lung", "test", 100, None, HARD)]
    others = [bag("kidney", "papillary", n, HARD) + 1 for n in range(200)]
    flagged = {}
    for size in (120, 20, 4):
        model = learner("panel", triage__width=16, specialist__rounds=1, specialist__width=2)
        for start in range(0, 120, size):
            model.learn(Update(update.classes, slides[start : start + size], []))
        answers = ask_many(model, ours + others)
        flagged[size] = np.mean(np.split(np.array([a.strangeness > 1 for a in answers]), 2), 1)
    assert flagged[120][1] > 0.3
    assert all(own < 0.12 and other > 0.7 * flagged[120][1] for own, other in flagged.values())


def changed(found, change):
    return [replace(example, load=change(example.load().clone()).detach) for example in found]


def wild(tiles):
    tiles[0, 3] = 1e30
    return tiles


@pytest.mark.parametrize(("change", "count"), [(lambda tiles: 1e4 * tiles, 60), (wild, 2)])
def test_an_update_at_another_magnitude_or_with_a_wild_tile_does_no_harm(change, count):
    (first,), aurocs = updates(["lung"], count=30, spread=HARD), []
    more = examples(first.classes, "lung", "more", 30, spread=HARD)
    for train in (more, changed(more[:count], change) + more[count:]):
        model = learner("panel")
        model.learn(first)
        model.learn(Update(first.classes, train, []))
        aurocs.append(scores(predictions(model, first.classes, "lung", 80, HARD)[1])["auroc"])
    assert 0.8 < aurocs[0] == pytest.approx(aurocs[1], abs=0.01)


def test_a_shift_that_dwarfs_the_gap_between_the_classes_leaves_triage_unsure():
    """Long bags' means barely vary, so triage learns a small lesion, then sees it everywhere."""
    classes, lesion = Classes().extended("nodes", ["normal", "tumor"]), normal(WIDTH, key="lesion")
    # All slides share these, so there are no more than familiarity reads of a bag.
    tiles = normal(32, WIDTH, key="tissue") + normal(WIDTH, key="organ")

    def slide(number, size):
        return tiles + 0.002 * normal(WIDTH, key=number) + size * lesion

    slides = [Example(f"{n}", f"{n}", n % 2, slide(n, n % 2 / 50).detach) for n in range(60)]
    chances = []
    for tails in (None, 4):
        model = learner("panel", triage__tails=tails, specialist__rounds=1)
        model.learn(Update(classes, slides[:40], slides[40:]))
        summaries = (model.features.summarise(slide("new", size)) for size in (0.02, 0.2))
        chances.append([float(model.tasks[0].guess(summary)[1]) for summary in summaries])
    assert min(*chances[0], chances[1][0]) > 0.95
    assert 0.5 < chances[1][1] < 0.6


def at_sites(
    classes,
    sites,
    labels_of,
):
    """Sites differ along two directions, one of them close to that between the classes."""
    first, second = (0.7 * normal(WIDTH, key=("lung", label)) for label in TASKS["lung"])
    ways = torch.stack([(first - second) * (torch.arange(WIDTH) < 8), normal(WIDTH, key="stain")])
    return [
        replace(
            e, load=(e.load() + 1.5 * normal(2, key=site) @ ways).detach, site_sum=f"site {site}"
        )
        for site in sites
        for e in examples(classes, "lung", f"{site}", 8, labels_of(site), HARD)
    ]


@pytest.mark.parametrize(
    ("sites", "labels_of", "ridge", "most"),
    [
        (range(10), lambda _: None, 10, 0.8),
        (range(16), lambda site: [TASKS["lung"][site % 2]], None, 3),
        (range(1), lambda _: None, None, 1),
    ],
    ids=["mixed sites", "one class a site", "one site"],
)
def test_discounting_sites_helps_at_new_ones_and_otherwise_does_little_harm(
    sites, labels_of, ridge, most
):
    classes, scores = Classes().extended("lung", TASKS["lung"]), []
    test = at_sites(classes, range(100, 130), lambda _: None)
    for weight in (0, 20):
        model = learner(
            "panel", triage__site_weight=weight, triage__task_ridge=ridge, specialist__rounds=1
        )
        model.learn(Update(classes, at_sites(classes, sites, labels_of), []))
        found = [model.tasks[0].guess(model.features.summarise(e.load()))[1] for e in test]
        scores.append(roc_auc_score([example.label for example in test], found))
    assert 1 - scores[1] <= most * (1 - scores[0])


@pytest.mark.parametrize(("tiles", "width", "count"), [(1, 3072, 20), (1, 2, 20), (5, WIDTH, 1)])
def test_one_vector_slides_extreme_widths_and_one_slide_a_class_are_learned(tiles, width, count):
    def slide(number):
        return normal(width, key=number % 4) + 0.05 * normal(tiles, width, key=(number, "noise"))

    classes = Classes().extended("a", ["x", "y"]).extended("b", ["x", "y"])
    model = learner("panel", width=width)
    train = [Example(f"{n}", f"{n}", n % 4, slide(n).detach) for n in range(4 * count)]
    model.learn(Update(classes, train, []))
    answers = [ask(model, slide(number)) for number in range(400, 420)]
    assert np.mean([answer.choice == n % 4 for n, answer in enumerate(answers)]) >= 0.9
    assert all(answer.class_tile_scores.isfinite().all() for answer in answers)


def test_slides_that_are_all_alike_give_even_probabilities():
    classes, model = Classes().extended("a", ["x", "y"]).extended("b", ["z"]), learner("panel")
    blank = torch.zeros(4, WIDTH)
    model.learn(
        Update(classes, [Example(f"{n}", f"{n}", n % 3, blank.detach) for n in range(9)], [])
    )
    assert ask(model, blank).probabilities.tolist() == pytest.approx([1 / 3] * 3, abs=0.05)


@pytest.mark.parametrize("name", ["width", "max_tiles", "tile_weight", "ridge", "task_ridge"])
def test_each_released_triage_setting_still_changes_the_answers(name):
    item, brief = bag("lung", "adenocarcinoma", "new", HARD), {"specialist__rounds": 1}
    models = (taught("panel", **brief, **more)[0] for more in ({}, {f"triage__{name}": 2}))
    usual, other = (ask(model, item).probabilities for model in models)
    assert (usual - other).abs().max() > 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_the_full_width_is_solved_from_two_slides_a_class(seed):
    classes, model = (
        Classes().extended("a", ["x", "y"]),
        learner("panel", triage__width=512, specialist__rounds=1),
    )
    slides = [normal(1, WIDTH, key=(seed, n)).expand(3, -1) for n in range(4)]
    model.learn(
        Update(classes, [Example("", f"{n}", n % 2, slides[n].detach) for n in range(4)], [])
    )
    assert ask(model, normal(5, WIDTH, key="new")).probabilities.max() < 0.99


def test_a_class_without_a_specialist_has_a_map_from_triage():
    model, classes = learner("panel"), Classes()
    for label in TASKS["lung"]:
        classes = classes.extended("lung", [label])
        model.learn(Update(classes, examples(classes, "lung", "train", 20, [label]), []))
    first, second = (torch.cat([bag("lung", c, n) for n in "abcde"]) for c in TASKS["lung"])
    maps = ask(model, torch.cat([first, second[:5]])).class_tile_scores
    assert set(maps[:, 1].topk(5).indices.tolist()) == set(range(len(first), len(first) + 5))
    assert ask(model, first).class_tile_scores[:, 1].mean() < 0.1


def test_the_threshold_lies_midway_between_normal_bags_and_findings():
    model = learner("panel", specialist__rounds=8, specialist__rate=0.03)
    train = lesion_bags("train", 40, 1)
    for example in train[1::2]:
        example.load()[:12] = example.load()[0] + 2 * normal(WIDTH, key="lesion")
    model.learn(Update(Classes().extended("nodes", ["a", "b"]), train, []))
    specialist = model.tasks[0]._blends[0].specialist
    bags = [example.load() for example in train]
    said = (specialist.read(b, model.features.summarise(b).magnitude, no_coords) for b in bags)
    found = [opinion.logits.diff() for opinion, _, _ in said]
    assert float(min(found[1::2])) == pytest.approx(-float(max(found[::2])), abs=0.05)
    assert min(found[1::2]) > 2
