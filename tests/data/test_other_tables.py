"""CLAM's split files, STAMP's two tables and Patho-Bench's folds."""

import openpyxl
import pytest

from histocl import Columns, HistoclError
from histocl.data.tables.rows import Row
from histocl.data.tables.table import scan_table

ROWS = [
    Row("007", "p1", "a", None, "train"),
    Row("b.2", "p1", "a", None, "train"),
    Row("c", "p2", "b", None, "val"),
    Row("d", "p3", "b", None, "test"),
]
CLAM = ",case_id,slide_id,label\n0,p1,007,a\n1,p1,b.2,a\n2,p2,c,b\n3,p3,d,b\n"
RAGGED = ",train,val,test\n0,007,c,d\n1,b.2,,\n"
FLAGS = """,train,val,test
007,True,False,False
b.2,True,False,False
c,False,True,False
d,False,False,True
"""
PATIENTS = "PATIENT,AGE,isMSIH,split\np1,61,a,train\np2,NA,b,val\np3,42,b,test\n"
SLIDES = "\ufeffPATIENT,FILENAME\np1,007.h5\np1,sub/b.2.h5\np2,c.h5\np3,d.h5\n"


@pytest.fixture
def scan(tmp_path):
    def call(table, splits=None, slides=None, **columns):
        paths = []
        for name, text in {"t.csv": table, "splits.csv": splits, "slides.csv": slides}.items():
            paths.append(text and tmp_path / name)
            if text:
                paths[-1].write_text(text, encoding="utf-8")
        found = scan_table(paths[0], Columns(**columns), *paths[1:])
        return found.rows, [(p.severity, p.ids) for p in found.problems]

    return call


@pytest.mark.parametrize(
    "splits",
    [
        RAGGED,
        RAGGED.replace(",", ";"),
        "Fold 0\n\n" + RAGGED.replace("train,val", "Train,Validation"),
        "train,val,test\n007.svs,c,d\nb.2.svs\n",
        "train,val,test\nP1,p2,p3\n",
        "train,train_label,val,val_label,test,note\n007,a,c,b,d,new\nb.2,a,NA,,,\n",
        "slide_id,label,fold\n007,a,train\nb.2,a,train\nc,b,val\nd,b,test\n",
        "Patient,split\np1,train\np2,val\np3,test\n",
        "n,,train,val,test,note\n0,007,1,0,0,x\n1,b.2,1.0,0,0\n2,c,0,1,0\n3,d,0,0,1\n",
        "test,val,train,\nd,c,007,0\n,,b.2,1\n",
        FLAGS,
        FLAGS.replace("True", "TRUE").replace("False", "FALSE").replace(",", "\t"),
        "slide_id" + FLAGS.replace("True", "1").replace("False", "0"),
    ],
)
def test_a_split_file_gives_the_clean_rows(scan, splits):
    assert scan(CLAM, splits) == (ROWS, [])


def test_numbers_in_a_split_file_are_slides_or_patients_and_never_a_guess(scan):
    table = "case_id,slide_id,label\n1,3,a\n2,1,a\n3,{},a\n"
    with pytest.raises(HistoclError, match="both the slides and the patients"):
        scan(table.format(2), "train,val,test\n1,2,3\n")
    for splits in ("train,val,test\n1,2,3\n", "train,val,test\n3,1.0,9.0\n"):
        assert [row.split for row in scan(table.format(9), splits)[0]] == ["train", "val", "test"]


def test_two_tables_are_joined_on_the_column_that_they_share(scan):
    given = {
        "table": "case_id,PATIENT,label\n1,2,A\n2,1,B\n",
        "slides": "PATIENT,FILENAME\n1,s\n2,t\n",
    }
    assert [(row.id, row.label) for row in scan(**given)[0]] == [("s", "B"), ("t", "A")]
    with pytest.raises(HistoclError, match=r"Columns\(case=\)"):
        scan(**given, case="pateint")


def test_an_unknown_patient_joins_no_slides(scan):
    assert [row.case for row in scan("slide_id,case_id,label\na,NA,x\nb,NA,x\n")[0]] == ["a", "b"]


def test_what_a_split_file_lacks_or_adds_is_named(scan):
    rows, problems = scan(CLAM, RAGGED.replace("007", "7.0").replace("b.2,,", "b.2,,c"))
    assert problems == [("error", ("7.0",)), ("error", ("c",)), ("warning", ("007",))]
    assert [row.id for row in rows] == ["b.2", "c", "d"]


@pytest.mark.parametrize(
    ("splits", "columns", "cause"),
    [
        (",train,val,test\na,175,25,30\n", {}, "none of its ids is in the table"),
        ("train,test\n7,D\n", {}, r"7 \(but there is 007\), D \(but there is d\)"),
        ("slide_id,fold_0,fold_1\n007,val,train\n", {}, r"Columns\(split=\)"),
        (CLAM, {}, "has the columns train, val and test"),
        (RAGGED, {"split": "fold_0"}, "not both"),
    ],
)
def test_an_unfit_split_file_is_refused_with_the_cause(scan, splits, columns, cause):
    with pytest.raises(HistoclError, match=cause):
        scan(CLAM, splits, **columns)


@pytest.mark.parametrize(
    ("patients", "slides", "columns"),
    [
        (PATIENTS, SLIDES, {}),
        ("Cohort\n" + PATIENTS.replace(",", ";").replace("p1", " P1"), SLIDES, {}),
        (PATIENTS.replace("PATIENT", "case_id"), SLIDES.replace("FILENAME", "Slide ID"), {}),
        (
            PATIENTS.replace("PATIENT", "mrn"),
            SLIDES.replace("FILENAME", "f"),
            {"case": "mrn", "id": "f"},
        ),
    ],
)
def test_two_tables_give_the_clean_rows(scan, patients, slides, columns):
    assert scan(patients, slides=slides, label="isMSIH", **columns) == (ROWS, [])


def test_a_patients_na_is_no_label_and_unmatched_patients_are_named(scan):
    rows, problems = scan(PATIENTS.replace("p3", "p4"), slides=SLIDES, label="age")
    assert [row.label for row in rows] == ["61", "61", ""]
    assert problems == [("error", ("d.h5",)), ("warning", ("p4",))]


def test_a_table_of_patients_alone_says_what_is_missing(scan):
    with pytest.raises(HistoclError, match="slide_table="):
        scan(PATIENTS, label="isMSIH")


def test_a_workbook_of_patients_and_one_with_two_tables(tmp_path):
    book = openpyxl.Workbook()
    for line in PATIENTS.splitlines():
        book.active.append(line.split(","))
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "s.csv").write_text(SLIDES, encoding="utf-8")
    given = tmp_path / "t.xlsx", Columns(label="isMSIH"), None, tmp_path / "s.csv"
    assert scan_table(*given).rows == ROWS
    book.copy_worksheet(book.active)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(HistoclError, match="2 worksheets"):
        scan_table(*given)


def test_folds_are_used_when_picked_and_never_passed_over_in_silence(scan):
    lines = (f"{r.case}\t{r.id}\t{r.label}\ttest\t{r.split}\n" for r in ROWS)
    table = "case_id\tslide_id\tKRAS\tfold_0\tfold_1\n" + "".join(lines)
    assert scan(table, label="KRAS", split="fold_1") == (ROWS, [])
    assert scan(table, label="KRAS")[1] == [("warning", ("fold_0", "fold_1"))]


def test_the_commands_take_both_kinds(cohort, run, tmp_path):
    rows = cohort.of("lung")
    patients = cohort.write(rows, "patients.csv", without=["slide_id", "split"])
    slides = cohort.write(rows, "of-patients.csv", without=["task", "label", "split"])
    flags = [
        {"": r["slide_id"], **{s: r["split"] == s for s in ("train", "val", "test")}} for r in rows
    ]
    given = patients, "--slide-table", slides, "--splits", cohort.write(flags, "splits.csv")
    assert run("check", *given).code == 0
    assert "from 16 slides, and validated on 6" in run("learn", tmp_path / "m", *given).out
    assert (
        run("evaluate", tmp_path / "m", *given).out
        == run("evaluate", tmp_path / "m", cohort.table).out
    )
