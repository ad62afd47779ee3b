import openpyxl
import pytest

from histocl import Columns, HistoclError
from histocl.data.classes import Classes
from histocl.data.problems import raise_or_warn
from histocl.data.tables.row_checks import label_problems, task_problems
from histocl.data.tables.rows import Row
from histocl.data.tables.table import read_table

CLEAN = "slide_id,case_id,label,split\n007,p1,NA,train\nb.2,p2,clear cell,val\n"
ROWS = [Row("007", "p1", "NA", None, "train"), Row("b.2", "p2", "clear cell", None, "val")]


@pytest.fixture
def read(tmp_path):
    def call(text, **columns):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, Columns(**columns))

    return call


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        f"```csv\n{CLEAN}```\n",
        "\ufeff" + CLEAN,
        "Kidney cohort, 2026\n\n" + CLEAN,
        CLEAN.replace("slide_id,case_id,label", "Slide ID,CASE-ID,Label"),
        CLEAN.replace("007", "C:\\scans\\007.svs").replace("b.2", "b.2.h5"),
        CLEAN.replace("train", "Training").replace("val\n", "VALIDATION\n"),
        CLEAN.replace("clear cell", '"clear  cell"'),
        CLEAN.replace("clear cell", ' "clear cell" ').replace("slide_id", '"slide_id" '),
        CLEAN.replace("case_id", '"case\nid"'),
        '"Kidney cohort\n2026"\n' + CLEAN,
        CLEAN.replace("clear cell", "clear\u200b cell \x00"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_rows(read, text):
    assert read(text).rows == ROWS


def test_a_workbook_gives_the_clean_rows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the cohort"])
    sheet = book.create_sheet()
    for line in CLEAN.splitlines():
        sheet.append(line.split(","))
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", Columns()).rows == ROWS


def test_columns_can_have_other_names(read):
    text = CLEAN.replace("slide_id,case_id,label,split", "file,patient,grade,fold_0")
    assert read(text, id="file", case="patient", label="grade", split="fold_0").rows == ROWS


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("", {}, "It is empty"),
        ("slide_id,label\n", {}, "no rows"),
        ("name,label\na,b\n", {}, r"Columns\(id=\)"),
        ("slide_id,grade\na,b\n", {}, "no column 'label'.*grade"),
        (CLEAN, {"split": "fold_9"}, "no column 'fold_9'"),
        ("slide_id,label,Label\na,b,c\n", {}, "2 columns are named"),
        (CLEAN.replace("train", "trian"), {}, "line 2: the split is 'trian'"),
        (CLEAN.replace("007", ""), {}, "line 2: the id is empty"),
        (CLEAN.replace("NA", "NA, or not"), {}, "line 2: 5 cells"),
        ('slide_id,label\na,"b\nc,d\n', {}, "quote"),
        ('slide_id,label,"note\na,b,c\n', {}, "line 1: a quote .* never closed"),
        ('"Cohort\n' + CLEAN, {}, "line 1: a quote .* never closed"),
        (CLEAN.encode("utf-16"), {}, "line 1: the text is not UTF-8"),
        (
            CLEAN.replace("cell", "µm").encode("cp1252"),
            {},
            "line 3: .* not UTF-8 .*0xb5.*CSV UTF-8",
        ),
        ("slide_id,label,task\na,x,Lung\nb,x,lung\n", {}, "differ only in letter case"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(read, text, columns, cause):
    with pytest.raises(HistoclError, match=cause):
        read(text, **columns)


def test_repeated_ids_and_twin_labels_are_refused():
    with pytest.raises(HistoclError, match="more than one row for 007"):
        raise_or_warn(task_problems([ROWS[0], ROWS[0]], "t"))
    with pytest.raises(HistoclError, match="'NA' and 'na'"):
        raise_or_warn(label_problems([ROWS[0], Row("c", "c", "na")], "t"))


def test_a_tcga_name_gives_its_patient(read):
    rows = read("slide_id,label\nTCGA-A1-0001-01Z.AB,x\nother,x\n").rows
    assert [row.case for row in rows] == ["TCGA-A1-0001", "other"]


def test_tasks_come_in_the_order_asked_for_and_in_the_models_spelling(read):
    table = read("slide_id,label,task\na,x,Lung\nb,x,kidney\nc,x,Lung\n")
    assert list(table.by_task([], Classes())) == ["Lung", "kidney"]
    found = table.by_task(["KIDNEY", "lung"], Classes().extended("lung", ["x"]))
    assert [(task, len(rows)) for task, rows in found.items()] == [("kidney", 1), ("lung", 2)]


def test_a_table_without_tasks_is_never_guessed_into_a_named_task(read):
    assert list(read(CLEAN).by_task([], Classes())) == ["default"]
    with pytest.raises(HistoclError, match="tasks="):
        read(CLEAN).by_task([], Classes().extended("lung", ["x"]))


def test_class_folders_with_and_without_split_folders(tmp_path):
    for name in ("train/fat/1.png", "test/tumor/2.JPG", "train/fat/.3.png", "train/fat/a.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = [(row.label, row.split) for row in read_table(tmp_path, Columns()).rows]
    assert found == [("tumor", "test"), ("fat", "train")]
    assert read_table(tmp_path / "train", Columns()).rows == [Row("fat/1.png", "fat/1.png", "fat")]
