"""Seeded property tests of tables, splits and saving."""

import csv
import io
import re
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from histocl import Columns
from histocl.data.fingerprint import Fingerprint
from histocl.data.splits import deal, draw_patients, set_aside
from histocl.data.tables.rows import Row, tidy_value
from histocl.data.tables.table import read_table, scan_table
from histocl.data.tables.write import write_csv
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Manifest, Recipe
from histocl.store.task import Entry, Task, UpdateRecord

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
SPLITS = ("train", "val", "test")
words = st.text("ab07é肺,;|\"'=+-@<>&", min_size=1, max_size=6).filter(
    lambda word: word not in ('"', "''") and tidy_value(word) == word  # no ditto, unknown or 1,0
)
tables = st.lists(
    st.builds(Row, words, words, words, st.none(), st.sampled_from(SPLITS)),
    min_size=1,
    max_size=8,
    unique_by=lambda row: row.id,
)


def cells(rows):
    return [
        ["slide_id", "case_id", "label", "split"],
        *([r.id, r.case, r.label, r.split] for r in rows),
    ]


@seeded
@given(tables)
def test_a_table_that_histocl_writes_reads_back_and_has_no_formula(rows):
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder, "t.csv"), cells(rows))
        assert read_table(path, Columns()).rows == rows
        written = csv.reader(io.StringIO(path.read_text(encoding="utf-8")))
        bare = [cell for line in written for cell in line if cell[0] in "=+-@"]
        assert [cell for cell in bare if not re.fullmatch(r"[+-]+|[+-]\d+", cell)] == []


@seeded
@given(
    tables.filter(lambda rows: not any(c[0] == "'" for line in cells(rows) for c in line)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "\ufeff", "Cohort of 2026\n", "\ufeff\n\n"]),
    st.sampled_from([str.upper, str.title, " {} ".format]),
    st.permutations(range(4)),
)
def test_how_a_table_is_saved_makes_no_difference(rows, separator, ending, top, restyle, order):
    header, *lines = cells(rows)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending)
    writer.writerows([line[n] for n in order] for line in ([*map(restyle, header)], *lines))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "t.csv")).write_bytes((top + text.getvalue()).encode())
        assert read_table(path, Columns()).rows == rows


@seeded
@given(tables.filter(lambda rows: any(row.id != "0" for row in rows)), st.booleans())
def test_a_split_file_gives_what_a_split_column_does(rows, as_flags):
    if as_flags:
        lines = [[row.id, *(str(row.split == split) for split in SPLITS)] for row in rows]
    else:
        lines = [[n, *(row.id * (row.split == s) for s in SPLITS)] for n, row in enumerate(rows)]
    with tempfile.TemporaryDirectory() as folder:
        write_csv(table := Path(folder, "t.csv"), [line[:3] for line in cells(rows)])
        write_csv(splits := Path(folder, "s.csv"), [["", *SPLITS], *lines])
        found = scan_table(table, Columns(), splits)
    assert (found.rows, found.problems) == (rows, [])


@st.composite
def cohorts(draw):
    """One to three classes, each with 5 to 30 patients of one to three slides."""
    classes = draw(
        st.lists(st.lists(st.integers(1, 3), min_size=5, max_size=30), min_size=1, max_size=3)
    )
    return [
        Row(f"{label}-{patient}-{slide}", f"{label}-{patient}", str(label))
        for label, patients in enumerate(classes)
        for patient, slides in enumerate(patients)
        for slide in range(slides)
    ]


@seeded
@given(cohorts(), st.integers(0, 99), st.randoms())
def test_patients_stay_whole_whatever_the_order_of_the_rows(rows, seed, chance):
    val, problems = set_aside(rows, "task", seed)
    assert problems == []
    assert not {row.case for row in rows if row not in val} & {row.case for row in val}
    for label, size in Counter(row.label for row in rows).items():
        assert 0.08 * size <= sum(row.label == label for row in val) <= size / 2
    reordered = chance.sample(rows, len(rows))
    assert set_aside(reordered, "task", seed)[0] == val
    assert draw_patients(reordered, 0.15, seed) == draw_patients(rows, 0.15, seed)


@seeded
@given(cohorts(), st.integers(1, 5), st.integers(0, 99))
def test_dealing_loses_no_row_and_shares_each_class_evenly(rows, count, seed):
    parts = deal(rows, count, seed)
    assert Counter(row for part in parts for row in part) == Counter(rows)
    for label in {row.label for row in rows}:
        sizes = [sum(row.label == label for row in part) for part in parts]
        assert max(sizes) - min(sizes) <= 1


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 3), max_size=2))
    values = torch.randn(shape, generator=torch.Generator().manual_seed(draw(st.integers(0, 2))))
    return (9 * values).to(draw(st.sampled_from([torch.float64, torch.bfloat16, torch.int64])))


states = st.dictionaries(
    st.sampled_from(["a", "b-1"]), st.dictionaries(words, tensors(), max_size=2)
)


def manifest(number, parent, text, seconds):
    ledger = (Entry(text, text, "train", 0, outcome=(seconds,)),)
    update = UpdateRecord(
        step=0, counts=(1,), validated=0, version=number, seconds=seconds, ledger=ledger
    )
    task = Task(id="a", name=text, group=text, labels=(text,), updates=(update,))
    features = Fingerprint(width=1, encoder=text)
    recipe = Recipe(
        method="m", preset="p", seed=0, settings={text: seconds}, inputs="slides", features=features
    )
    return Manifest(
        version=number,
        parent=parent,
        recipe=recipe,
        libraries={},
        kept=[(text, text)],
        tasks={text: task},
    )


@seeded
@given(
    st.lists(
        st.tuples(states, st.text(min_size=1), st.floats(0, 1e9), st.integers(0, 5)),
        min_size=1,
        max_size=6,
    )
)
def test_every_version_reads_back_exactly_through_any_pruning(steps):
    with tempfile.TemporaryDirectory() as path:
        folder, stored, parent = ModelFolder(Path(path)), {}, None
        for number, (state, text, seconds, victim) in enumerate(steps, start=1):
            assert folder.next_number() == number
            stored[number] = folder.add(manifest(number, parent, text, seconds), state), state
            if victim != number and stored.pop(victim, None):
                folder.remove([victim])
            parent = number
        for number, (written, state) in stored.items():
            read = ModelFolder(Path(path)).require(number)
            assert asdict(read) == asdict(written)
            torch.testing.assert_close(dict(folder.state(written)), state, rtol=0, atol=0)
        files = {file for written, _ in stored.values() for file in written.files.values()}
        assert len(list(Path(path).glob("tensors/*"))) == len(files)
