"""COSFormer's Eqs. 11-13, and the replay memory."""

from collections import Counter

import pytest
import torch
from synthetic import learner, taught, updates
from torch.nn import functional as F

from histocl import HistoclError
from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.methods.networks.text import PROMPTS, class_vector, load_text_model
from histocl.methods.settings import MemorySettings
from histocl.methods.strategies.selectors import best_of_each_cluster, importance, representatives


def test_importance_is_the_best_tiles_cosine():
    bag = torch.tensor([[3.0, 4], [-50, 0], [0, 0], [5, 12]])
    assert importance(bag, torch.tensor([2.0, 0])) == pytest.approx(3 / 5)


def test_each_cluster_gives_its_best_bag():
    means = torch.tensor([[0.0], [0.1], [0.2], [9.0], [9.1]])
    assert sorted(best_of_each_cluster(means, [0.8, 0.9, 0.7, 0.1, 0.2], 2)) == [1, 4]


def test_identical_bags_make_one_cluster():
    assert best_of_each_cluster(torch.ones(3, 2), [0.1, 0.3, 0.2], 2) == [1]


def one_class(bags):
    train = [Example(str(n), str(n), 0, bag.detach) for n, bag in enumerate(bags)]
    return Update(Classes().extended("lung", ["adenocarcinoma"]), train, [])


def test_without_a_text_tower_the_class_mean_is_the_target():
    update = one_class(torch.tensor([[[1.0, 0]], [[1, 1]], [[0, 1]]]))
    assert [e.id for e in representatives(update, MemorySettings(clusters=1))] == ["1"]


def test_with_a_text_tower_the_prompts_are_the_target(clip):
    tokenizer, model = load_text_model(clip)
    prompts = [p.format(task="lung", label="adenocarcinoma") for p in PROMPTS]
    each = [model.get_text_features(torch.tensor([tokenizer.encode(p)])) for p in prompts]
    target = F.normalize(torch.cat([found.pooler_output for found in each]).detach()).mean(0)
    torch.testing.assert_close(class_vector(clip, "lung", "adenocarcinoma"), target)
    bags = torch.randn(6, 3, 16) + 5
    bags[4, 1] = target
    chosen = representatives(one_class(bags), MemorySettings(clusters=1, text_tower=clip))
    assert [example.id for example in chosen] == ["4"]


def test_a_text_tower_of_another_width_is_refused_before_training(clip):
    with pytest.raises(HistoclError, match="width 16, and the features 9"):
        learner("cosformer", width=9, memory__text_tower=clip).fetch()


@pytest.mark.parametrize("method", ["cosformer", "derpp"])
def test_eviction_never_empties_a_class_while_another_has_two(method):
    model, classes = taught(method, memory__size=9)
    kept = Counter(example.label for example in model.kept())
    assert sorted(kept.values()) == [1, 1, 1, 1, 1, 2, 2]
    assert len(kept) == len(classes)


def test_the_reservoir_favours_no_update():
    model, _ = taught("derpp", memory__size=42, memory__selector="reservoir")
    kept = Counter(example.id.partition("-")[0] for example in model.kept())
    assert kept.total() == 42
    for task, size in {"lung": 24, "kidney": 36, "cervix": 24}.items():
        assert abs(kept[task] - size / 2) <= 5


@pytest.mark.parametrize("method", ["cosformer", "derpp"])
def test_a_task_smaller_than_the_memory_is_kept_whole(method):
    model = learner(method)
    for update in updates(count=1):
        model.learn(update)
    assert len(model.kept()) == 7


def test_stored_logits_have_the_real_steps_and_the_words_of_their_time():
    model, _ = taught("cosformer", strategy__teacher="stored")
    shapes = {kept.label: tuple(kept.logits.shape) for kept in model.kept()}
    assert shapes[0] == (3, 7)  # "lung adenocarcinoma <EOS>", among lung's words and two markers
    assert shapes[1] == (5, 7)
    assert shapes[6] == (5, 12)
