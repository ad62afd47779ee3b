"""With default settings, looking after a model keeps no patient, leaks none, and loses no task."""

import errno
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from in_memory import (
    PROBES,
    PURITY,
    SURVIVAL,
    TINY,
    assert_same,
    data,
    second_question,
    teach,
    wide,
)
from places import STORED
from safetensors.torch import load_file
from synthetic import small, snapshot, write_tiles

import histocl
from histocl import HistoclError, Model
from histocl.base.writing import creating_folder
from histocl.ops import merging
from histocl.store.files import DiskFiles

LUNG, KIDNEY, GONE = data("lung"), data("kidney"), "P-lung-a-ade-00"


def shared(model, folder, **options):
    model.export(folder, mergeable=True, **options)
    return Model(folder)


def holding(folder, text):
    return [name for name in snapshot(folder) if text.encode() in (folder / name).read_bytes()]


def erased(model, case=GONE):
    model.forget(case, erase=True, features=LUNG.bags | KIDNEY.bags)
    return model


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return teach(LUNG, KIDNEY, model=Model(tmp_path_factory.mktemp("upkeep") / "m"))


@pytest.fixture
def two(original, tmp_path):
    """Lung in version 1, and kidney in version 2."""
    return Model(shutil.copytree(original.path, tmp_path / "m"))


@pytest.mark.parametrize("method", ["panel", "linear", "ranpac", "ewc"])
def test_forget_is_refused_where_there_is_no_example_to_remove(method, tmp_path, run):
    shutil.copytree(STORED / "format-2" / method, folder := tmp_path / "m")
    done = run("forget", folder, "--case", "p-lung-0-00")
    assert (done.code, "Pass --erase" in done.err) == (1, True)
    (folder / ".lock").unlink(missing_ok=True)
    assert snapshot(folder) == snapshot(STORED / "format-2" / method)


def test_an_erased_patient_does_not_return_through_a_merge(two, tmp_path):
    ours, out = erased(two), shared(two, tmp_path / "out")
    by_id = teach(data("cervix").having(case_id=[GONE.upper(), *range(19)]))
    by_features = teach(second_question(LUNG).having(case_id=range(20)))
    for parts in [(ours, by_id), (by_id, ours), (ours, by_features), (by_features, out)]:
        with pytest.raises(HistoclError, match=r"has erased.*`renewed_consent=`"):
            histocl.merge(tmp_path / "merged", parts)
    (mark,) = json.loads((ours.path / "current.json").read_bytes())["erased"]
    assert [holding(out.path, part) for part in (GONE, *mark.split(":"))] == [[]] * 3
    merged = ours.merge(by_id, out=tmp_path / "renewed", renewed_consent=GONE)
    head = json.loads((merged.path / "current.json").read_bytes())
    assert (head["erased"], head["withdrawn"]) == ([], {})


def test_a_merge_drops_an_erased_patients_test_row(two, tmp_path):
    cervix = data("cervix").having(case_id=[GONE, *range(19)], split=["test"] + ["train"] * 19)
    merged = erased(two).merge(teach(cervix), out=tmp_path / "merged")
    assert holding(merged.path, GONE) == []


def test_an_export_from_before_an_erasure_does_not_merge_with_what_came_after(two, tmp_path):
    before = shared(two, tmp_path / "before", tasks="lung")
    after = shared(erased(two), tmp_path / "after", tasks="lung")
    kidney = shared(two, tmp_path / "kidney", tasks="kidney")
    two.drop("lung")
    for later in (two, kidney, kidney.merge(teach(data("cervix")))):
        with pytest.raises(HistoclError, match="before a patient was erased"):
            later.merge(before)
    assert kidney.merge(after).tasks == ["kidney", "lung"]


def replaced(model):
    return teach(LUNG + data("lung", "b", 1), model=model, replace=True)


def taught_again(model):
    model.drop("lung")
    model.prune(keep=0)
    return teach(LUNG + data("lung", "b", 1), model=model)


def renamed(model):
    model.rename("lung", "chest")
    return model


@pytest.mark.parametrize(
    "change",
    [
        replaced,
        taught_again,
        renamed,
        lambda m: renamed(replaced(m)),
        lambda m: replaced(Model(m.save(m.path.with_name("copy")))),
        lambda m: replaced(m).merge(teach(data("lung", "c"))),
    ],
)
def test_two_exports_of_one_lineage_never_count_twice(change, two, tmp_path):
    first, later = shared(two, tmp_path / "first", tasks="lung"), change(two)
    task = next(task for task in later.tasks if task != "kidney")
    for other in (later, shared(later, tmp_path / "second", tasks=task)):
        with pytest.raises(HistoclError, match="would count twice"):
            first.merge(other)


def test_copies_of_one_model_may_each_learn_a_task_and_pool_it(two, tmp_path):
    parts = []
    for name in "ab":
        copy = teach(data("cervix", name), model=Model(two.save(tmp_path / name)))
        parts.append(shared(copy, tmp_path / f"{name}-out", tasks="cervix"))
    assert parts[0].merge(parts[1]).tasks == ["cervix"]


def test_numbers_in_two_units_are_not_pooled():
    fractions, percent = (
        data("lung", name).having(label=[scale * n / 20 for n in range(20)])
        for name, scale in (("a", 1), ("b", 100))
    )
    with pytest.raises(HistoclError, match="two units"):
        teach(fractions, target="number").merge(teach(percent, target="number"))


def all_trained(update):
    return update.having(split="train")


RARE = KIDNEY.where(~KIDNEY.frame.slide_id.str.contains("chr-0[1-9]"))
FEW = data("lung", "first", 2)
VALUES = all_trained(wide(count=10))


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: teach(RARE), r"kidney/chromophobe \(1\)"),
        (lambda: teach(RARE, method="linear", settings={}), r"kidney/chromophobe \(1\)"),
        (lambda: teach(LUNG.having(case_id=[0] * 10 + [*range(1, 11)])), r"adenocarcinoma \(1\)"),
        (lambda: teach(FEW, LUNG), "the scaling that lung got in version 1"),
        (lambda: teach(FEW, LUNG, method="ranpac", settings=small("ranpac")), "the scaling"),
        (
            lambda: teach(LUNG, method="icarl", settings=small("icarl") | {"memory.size": 2}),
            r"in the memory \(1\)",
        ),
        (lambda: teach(VALUES.having(dead=[1] + [0] * 19), tasks="os", **SURVIVAL), "events of os"),
        (lambda: teach(VALUES.having(purity=[1] + [0] * 19), tasks="p", **PURITY), "commonest"),
    ],
)
def test_no_export_holds_a_statistic_of_a_few_patients(make, named, tmp_path):
    model = make()
    with pytest.raises(HistoclError, match=f"Fewer than 5 .*{named}"):
        model.export(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("strays", "sites"), [(0, 2), (1, 0), (5, 2)])
def test_sites_sums_less_a_classs_sum_single_out_nobody(strays, sites, tmp_path):
    """With one stray, the first class's sum less site A's would be that patient."""
    lung = all_trained(data("lung", count=14))
    lung = lung.having(site=["B"] * strays + ["A"] * (14 - strays) + ["B"] * 14)
    lung += data("lung", "val", 1).having(split="val", site="A")
    out = shared(teach(lung), tmp_path / "out")
    (sums,) = out.path.glob("tensors/sums-0-*")
    assert len(load_file(sums).get("sites.keys", [])) == sites
    assert out.merge(teach(data("lung", "b"))).tasks == ["lung"]


def test_a_model_of_format_1_is_exported_by_the_same_rule(tmp_path):
    assert Model(STORED / "format-1/panel").export(tmp_path / "out").is_file()
    with pytest.raises(HistoclError, match="in the memory"):
        Model(STORED / "format-1/icarl").export(tmp_path / "other")


def test_an_export_names_no_folder_of_this_machine(tmp_path, encoder, text_encoder):
    tiles, model = write_tiles(tmp_path / "tiles", train=10, test=1), Model()
    model.learn(tiles, encoder=encoder, settings=TINY)
    out = shared(model, tmp_path / "out")
    found = out.predict(tiles / "test", encoder=encoder)
    assert found.equals(model.predict(tiles / "test"))
    settings = small("cosformer") | {"network.text_encoder": text_encoder}
    words = teach(LUNG, method="cosformer", settings=settings)
    words.export(tmp_path / "words")
    assert_same(Model(tmp_path / "words"), words)
    for folder in (out.path, tmp_path / "words"):
        assert holding(folder, tmp_path.parent.as_posix()) == []


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o750), (0o002, 0o770), (0o077, 0o700)])
def test_others_have_no_access_to_a_new_model(umask, mode, tmp_path):
    before = os.umask(umask)
    try:
        (tmp_path / "empty").mkdir()
        model = teach(LUNG, model=Model(tmp_path / "new"), report=True)
        model.merge(teach(KIDNEY, model=Model(tmp_path / "empty")), out=tmp_path / "merged")
        model.save(tmp_path / "saved"), model.export(tmp_path / "out")
        with creating_folder(tmp_path / "unfinished"):
            modes = [p.stat().st_mode for p in tmp_path.rglob("*") if p.name != ".lock"]
    finally:
        os.umask(before)
    found = {(stat.S_ISDIR(own), stat.S_IMODE(own)) for own in modes}
    assert found == {(True, mode), (False, mode & 0o666)}


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_model_that_was_opened_to_others_stays_readable(two):
    for path in (two.path, *two.path.rglob("*")):
        path.chmod(0o755)
    before = os.umask(0o022)
    two.drop("kidney")
    os.umask(before)
    assert all(path.stat().st_mode & stat.S_IROTH for path in two.path.rglob("*.*"))


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"?")])
def test_save_makes_no_copy_of_a_damaged_model(spoil, two, tmp_path):
    spoil(next(two.path.glob("tensors/task-1-*")))
    with pytest.raises(HistoclError, match=r"m.tensors.task-1.*damaged"):
        two.save(tmp_path / "copy")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize(
    "read",
    [
        lambda model, out: model.save(out),
        lambda model, out: model.export(out),
        lambda model, out: model.merge(teach(data("cervix")), out=out),
        lambda model, out: model.predict(PROBES),
        lambda model, out: model.verify(),
    ],
)
def test_a_reader_during_an_erasure_is_told_to_try_again(read, two, tmp_path, monkeypatch):
    real = DiskFiles.read

    def erase_first(files, name):
        if files.path == two.path and "task-0" in name:
            monkeypatch.undo()
            erased(Model(two.path))
        return real(files, name)

    monkeypatch.setattr(DiskFiles, "read", erase_first)
    with pytest.raises(HistoclError, match="Nothing is damaged: try again"):
        read(two, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_of_two_merges_into_one_folder_one_is_refused(two, tmp_path, monkeypatch):
    other, real = teach(data("cervix")), merging.store_version

    def merge_too(*arguments):
        monkeypatch.undo()
        with pytest.raises(HistoclError, match="another process is writing"):
            other.merge(two, out=tmp_path / "out")
        two.save(tmp_path / "beside")
        return real(*arguments)

    monkeypatch.setattr(merging, "store_version", merge_too)
    assert two.merge(other, out=tmp_path / "out").tasks == ["lung", "kidney", "cervix"]


def test_what_a_killed_save_left_shows_and_goes_with_the_next_new_folder(two, tmp_path):
    with creating_folder(tmp_path / "other/copy") as unfinished:
        (unfinished / "ids").touch()
        shutil.copytree(tmp_path / "other", tmp_path / "killed")
    assert [path.name[:23] for path in (tmp_path / "killed").iterdir()] == [
        "copy.histocl-unfinished"
    ]
    two.export(tmp_path / "killed/out")
    assert [path.name for path in (tmp_path / "killed").iterdir()] == ["out"]


def test_an_empty_folder_is_filled_where_no_folder_can_be_replaced(two, tmp_path, monkeypatch):
    real = os.replace

    def as_on_windows(source, target):
        if Path(target).is_dir():
            raise PermissionError(errno.EACCES, "Access is denied")
        real(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    (tmp_path / "out").mkdir()
    assert two.export(tmp_path / "out").is_file()


def test_prune_frees_a_full_disk_and_can_be_repeated(two, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(DiskFiles, "write", full)
    assert (two.prune([1]), two.prune([1]), two.verify()) == ([1], [], {})


def bridge(*organs):
    both = sum(organs[1:], organs[0])
    return second_question(both, "quality")


@pytest.mark.parametrize("group", [None, "kidney"])
def test_dropping_a_bridge_parts_the_organs(group):
    lung = data("lung", count=16)
    rest = [KIDNEY.where(KIDNEY.frame.index >= 15)]
    marker = second_question(rest[0])
    model = teach(marker, model=teach(lung, bridge(lung, *rest), *rest), group=group)
    assert model.info()["tasks"]["kidney"]["group"] == "lung"
    model.drop("quality")
    assert_same(model, teach(marker, model=teach(lung, *rest), group=group))


@pytest.mark.parametrize("first", [0, 1])
def test_rolling_back_a_bridge_parts_the_organs(first):
    start = [LUNG, bridge(LUNG)][:: 1 - 2 * first]
    model = teach(*start, bridge(KIDNEY), KIDNEY)
    assert "group" in model.info()["tasks"]["kidney"]
    model.rollback(2, task="quality")
    assert_same(model, teach(*start, KIDNEY))


def test_a_drop_keeps_tasks_that_a_merge_was_told_to_group():
    elsewhere = teach(second_question(data("lung", "b")))
    model = teach(LUNG, bridge(LUNG)).merge(elsewhere, groups={"marker": "lung"})
    model.drop("quality")
    assert model.info()["tasks"]["marker"]["group"] == "lung"


def test_an_erasure_after_a_rollback_loses_no_later_task(two):
    two.rollback(1)
    before = snapshot(two.path)
    with pytest.raises(
        HistoclError, match=r"versions 2, .* kidney that never met.* to 2 and erase"
    ):
        erased(two)
    assert snapshot(two.path) == before
    two.rollback(2, task="kidney")
    assert erased(two).tasks == ["lung", "kidney"]


def test_a_task_that_was_dropped_or_given_up_stops_no_erasure(two, original, tmp_path):
    two.drop("kidney")
    assert erased(two).tasks == ["lung"]
    other = Model(original.save(tmp_path / "other"))
    other.rollback(1)
    other.prune([2])
    assert erased(other).tasks == ["lung"]
