"""Everything on a second device: a real GPU where there is one, and otherwise a simulated one."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from second_device import GPU, SecondDevice, simulated_gpu
from synthetic import TASKS, TINY_RESNET, bag, small, write_bag, write_tiles
from synthetic_slides import PINK, PURPLE, features_of, write_slide
from torch.nn import functional as F

import histocl
from histocl.methods.catalogue import METHODS

REAL = torch.cuda.is_available()
TOLERANCES = {"float32": 1e-3} | ({"auto": 0.05, "bfloat16": 0.05, "float16": 1e-3} if REAL else {})
BRIEF = {"training.epochs": 1, "training.min_steps": 2, "specialist.rounds": 1}
VARIANTS = {
    "told-experts": ("cosformer", {"network.task_hint": True, "network.phrases": "label"}),
    "landmarks": ("er", {"network.exact_tiles": 4, "network.landmarks": 4}),
    "per-task": ("er", {"network.head": "per-task", "training.optimiser": "sgd"}),
    "fitted": ("panel", {"triage.scaling": "fitted"}),
}
BAGS = {
    f"{task}-{place}-{number}": bag(task, label, f"{task}-{place}-{number}").numpy()
    for task in ("lung", "kidney")
    for place, label in enumerate(TASKS[task][:2])
    for number in range(5)
}
TABLE = pd.DataFrame(
    {
        "slide_id": name,
        "case_id": f"p-{name}",
        "task": name[:-4],
        "label": TASKS[name[:-4]][int(name[-3])],
        "split": ["train", "train", "train", "val", "test"][int(name[-1])],
    }
    for name in BAGS
)
PROBES = {name: features for name, features in BAGS.items() if name.endswith("0-4")}

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(params=TOLERANCES)
def precision(request):
    return request.param


@pytest.fixture
def on_gpu(precision):
    """The arguments that choose the second device."""
    with nullcontext() if REAL else simulated_gpu():
        yield {"device": "cuda", "precision": precision}


def on_cpu(path):
    return histocl.Model(path, device="cpu", precision="float32")


def brief(method):
    return {name: BRIEF.get(name, value) for name, value in small(method).items()}


def assert_alike(one, other, precision, inputs=PROBES, tasks=(None, "lung")):
    for task in tasks:
        ours, theirs = (model.predict(inputs, task=task) for model in (one, other))
        assert "error" not in {*ours.status, *theirs.status}
        numbers = (frame.select_dtypes(float) for frame in (ours, theirs))
        np.testing.assert_allclose(*numbers, atol=TOLERANCES[precision], rtol=TOLERANCES[precision])


def test_the_second_device_refuses_a_mix(on_gpu):
    here, there = torch.ones(2), torch.ones(2, device=GPU)
    for mix in (lambda: here + there[:], lambda: torch.cat([here, there * 2]), there.numpy):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mix()
    with pytest.raises(RuntimeError, match="device"):
        here[there.long()]
    assert (there[here.long()] * here.sum()).cpu().tolist() == [2, 2]


@pytest.mark.parametrize("name", [*METHODS, *VARIANTS])
def test_a_method_learns_on_after_reloading_and_answers_as_on_the_cpu(tmp_path, on_gpu, name):
    method, changes = VARIANTS.get(name, (name, {}))
    path, given = tmp_path / "model", {"features": BAGS, "report": False}
    recipe = {"method": method, "settings": brief(method) | changes}
    histocl.Model(path, **on_gpu).learn(TABLE, tasks="lung", **recipe, **given)
    model = histocl.Model(path, **on_gpu)
    model.learn(TABLE, tasks="kidney", **given)
    assert_alike(model, on_cpu(path), on_gpu["precision"])
    assert REAL or SecondDevice.used == (method not in ("linear", "ranpac"))


def test_greedy_decoding_spells_the_same_class_as_on_the_cpu(tmp_path, on_gpu):
    settings = brief("cosformer") | {"network.decoding": "greedy", "training.min_steps": 40}
    options = {"features": BAGS, "method": "cosformer", "settings": settings, "report": False}
    on_cpu(tmp_path / "model").learn(TABLE, tasks="lung", **options)
    model = histocl.Model(tmp_path / "model", **on_gpu)
    assert_alike(model, on_cpu(model.path), on_gpu["precision"], {"a": BAGS["lung-0-0"]})


@pytest.mark.parametrize("target", ["number", "survival"])
def test_values_are_learned_and_answered_as_on_the_cpu(tmp_path, on_gpu, target):
    values = 1.0 + np.arange(len(TABLE))
    table = TABLE[["slide_id", "case_id"]].assign(task="lung", label=values, dead=1)
    columns = histocl.Columns(time="label", event="dead") if target == "survival" else None
    model = histocl.Model(tmp_path / "model", **on_gpu)
    model.learn(table, features=BAGS, target=target, columns=columns, settings=brief("panel"))
    assert_alike(model, on_cpu(model.path), on_gpu["precision"])


def test_a_model_from_the_cpu_is_merged_and_erased_from(tmp_path, on_gpu):
    options = {"features": BAGS, "settings": brief("panel"), "report": False}
    lung, kidney = on_cpu(tmp_path / "lung"), histocl.Model(**on_gpu)
    lung.learn(TABLE, tasks="lung", **options)
    kidney.learn(TABLE, tasks="kidney", **options)
    merged = kidney.merge(lung.path, out=tmp_path / "both")
    assert_alike(merged, on_cpu(merged.path), on_gpu["precision"])
    merged.forget("p-lung-0-0", erase=True, features=BAGS)
    assert_alike(merged, on_cpu(merged.path), on_gpu["precision"])


@pytest.mark.parametrize("method", ["icarl", "cope"])
def test_a_resnet_learns_from_pixels(tmp_path, on_gpu, method):
    tiles, model = (
        write_tiles(tmp_path / "t", train=2, test=1),
        histocl.Model(tmp_path / "m", **on_gpu),
    )
    model.learn(tiles, tasks="lung", method=method, settings=TINY_RESNET, report=False)
    assert_alike(model, on_cpu(model.path), on_gpu["precision"], tiles / "test/tumor", [None])


@pytest.mark.parametrize(("family", "method"), [("encoder", "panel"), ("vit", "cosformer")])
def test_raw_slides_are_extracted_predicted_and_drawn(tmp_path, request, on_gpu, family, method):
    encoder, colours = request.getfixturevalue(family), {"a": PINK, "b": PURPLE}
    slides = [write_slide(tmp_path / f"{name}.tiff", colour=c) for name, c in colours.items()]
    ours = histocl.extract(slides, tmp_path / "f", encoder=encoder, **on_gpu)
    exact = {"device": "cpu", "precision": "float32"}
    (theirs,) = histocl.extract(slides[0], tmp_path / "g", encoder=encoder, **exact)
    assert F.cosine_similarity(features_of(ours[0]), features_of(theirs)).min() > 0.999
    table = pd.DataFrame({"slide_id": list(colours), "label": list(colours), "task": "lung"})
    model = histocl.Model(tmp_path / "model", **on_gpu)
    model.learn(table, features=tmp_path / "f", method=method, settings=brief(method), report=False)
    answer = model.predict(slides[0], heatmaps=tmp_path / "maps", deep_zoom=False)
    assert answer.equals(model.predict(ours[0].path))
    assert list((tmp_path / "maps").rglob("*.geojson"))


def test_a_benchmark_runs(tmp_path, on_gpu):
    (tmp_path / "features").mkdir()
    for name, features in BAGS.items():
        write_bag(tmp_path / f"features/{name}.h5", features)
    TABLE.to_csv(tmp_path / "slides.csv", index=False)
    lines = ['methods = ["cosformer", "panel"]', "[data]", 'table = "slides.csv"', "[settings]"]
    lines += [f"{name} = {value}" for name, value in (brief("panel") | brief("er")).items()]
    (tmp_path / "bench.toml").write_text("\n".join(lines))
    runs = histocl.benchmark(tmp_path / "bench.toml", tmp_path / "out", **on_gpu)["runs"]
    assert [len(run["points"]) for run in runs] == [4, 4]
