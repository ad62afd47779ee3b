"""Tables as labs really keep them give the clean table's rows, or a message with the true cause."""

import csv
import io
import time

import numpy as np
import openpyxl
import pandas as pd
import pytest

from histocl import Columns, HistoclError
from histocl.data.paths import slide_id, walk
from histocl.data.tables.row_checks import label_problems, leaks
from histocl.data.tables.rows import Row
from histocl.data.tables.table import scan_table
from histocl.data.tables.write import csv_text
from histocl.slides.selection import read_slide_list


@pytest.fixture
def write(tmp_path):
    def call(text, name="t.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return call


@pytest.fixture
def scan(write):
    return lambda text, **columns: scan_table(write(text), Columns(**columns))


def said(table):
    return [(p.severity, p.ids) for p in table.problems]


def column(title, values):
    return f"slide_id,label,{title}\n" + "".join(
        f"S{i},{i % 2},{v}\n" for i, v in enumerate(values)
    )


def labelled(labels):
    return [Row(str(i), str(i), label) for i, label in enumerate(labels)]


def test_whole_numbers_are_one_value_however_they_are_written(scan):
    rows = scan(
        "slide_id;case_id;label;split\na;7;1;train\nb;7.0;1.000e+00;test\nc;007;1,0;test\nd;7.5;2.50;test\n"
    ).rows
    assert [(r.case, r.label) for r in rows] == [
        ("7", "1"),
        ("7", "1"),
        ("007", "1"),
        ("7.5", "2.50"),
    ]
    assert [p.ids for p in leaks(rows, "t")] == [("7",)]


def test_words_for_unknown_are_no_label_and_diagnoses_that_resemble_them_stay(scan):
    none = [
        "'--",
        "--",
        "[Not Available]",
        "[Discrepancy]",
        "not reported",
        "Unknown",
        "#DIV/0!",
        "nan",
        "N/A",
    ]
    kept = ["None", "-", "NAT", "NA", "0", "unknown primary"]
    text = "slide_id,label\n" + "".join(f"S{i},{word}\n" for i, word in enumerate(none + kept))
    assert [row.label for row in scan(text).rows] == [""] * len(none) + kept


@pytest.mark.parametrize(
    ("labels", "refused"),
    [
        ([f"{i * 1.7:.1f}" for i in range(46)], True),
        ([f"{i},5 %" for i in range(12)] * 9, True),
        ([str(age) for age in range(30, 90)] * 9, True),
        ([str(days * 37) for days in range(20)], True),
        ([str(code) for code in range(40)] * 9, False),
        (["6", "7", "8", "9", "10"], False),
        (["0", "0.5", "1"] * 2, False),
    ],
)
def test_a_measurement_is_refused_as_classes(labels, refused):
    found = label_problems(labelled(labels), "t")
    assert ["target='number'" in p.remedy for p in found] == [True] * refused


@pytest.mark.parametrize(
    "pair",
    [
        ("adenocarcinoma", "adenocarcnoma"),
        ("benign", "bening"),
        ("Tumor", "tumour"),
        ("squamous cell carcinoma", "squamos cell carcinoma"),
        ("wild type", "wild_type"),
        ("mutant", "mutant."),
        ("positive", "pozitive"),
        ("2.5", "2.50"),
    ],
)
def test_a_misspelling_is_named_with_its_twin_in_one_table_or_across_updates(pair):
    expected = [("warning", tuple(sorted(pair)))]
    for found in (
        label_problems(labelled(pair), "t"),
        label_problems(labelled(pair[1:]), "t", pair[:1]),
    ):
        assert [(p.severity, p.ids) for p in found] == expected
    assert label_problems(labelled(pair), "t", pair) == []


@pytest.mark.parametrize(
    "labels",
    [
        "LUAD|LUSC|TCGA-KIRP|TCGA-KIRC|ccRCC|chRCC|pRCC|NSCLC|SCLC|HGSOC|LGSOC",
        "grade 1|grade 2|3+4|4+3|1.5|15|-1|1|007|7|T1a|T1b|CMS1|CMS2",
        "Luminal A|Luminal B|stage II|stage III|StageIIA|StageIIIA|classa|classb",
        "HER2+|HER2-|HER2|+|++|-|+/-|MSI-H|MSI-L|MSIH-like|<50|>50|ER+/PR-|ER-/PR+",
        "typical carcinoid|atypical carcinoid|micrometastasis|macrometastasis|male|female",
        "methylated|unmethylated|seminoma|non-seminoma|normal|abnormal|adenoma|adenosis",
    ],
)
def test_classes_that_merely_look_alike_get_no_warning(labels):
    assert label_problems(labelled(labels.split("|")), "t") == []


@pytest.mark.parametrize("title", ["subject_id", "Participant", "case_submitter_id", "MRN", "case"])
def test_patients_are_found_under_their_usual_titles(scan, title):
    table = scan(column(title, ["P1", "P2", "P3", "p1"]))
    assert ([row.case for row in table.rows], said(table)) == (["P1", "P2", "P3", "P1"], [])


@pytest.mark.parametrize(
    ("title", "value", "suspected"),
    [
        ("who", lambda i: f"H-{i // 2}", True),
        ("Fallnummer", lambda i: i // 12, True),
        ("hospital_number", lambda i: 40_000_000 + i // 2, True),
        ("who", lambda i: f"H-{i}", False),
        ("patient_age", lambda i: 40 + i // 2, False),
        ("bmi", lambda i: 20 + i // 2, False),
        ("received", lambda i: f"2020-01-{1 + i // 2}", False),
        ("scanner_id", lambda i: f"S{i // 4}", False),
        ("pT", lambda i: f"T{i % 4}", False),
        ("case", lambda i: i % 2, False),
    ],
)
def test_a_column_that_might_name_the_patients_is_pointed_out(scan, title, value, suspected):
    table = scan(column(title, map(value, range(48))))
    assert len({row.case for row in table.rows}) == 48
    assert said(table) == [("error" if title == "Fallnummer" else "warning", (title,))] * suspected


def test_a_patient_with_two_cases_and_gaps_in_the_patients_column_are_named(scan):
    assert said(scan(column("case_id,patient_id", ["c1,p", "c2,p"]))) == [
        ("error", ("patient_id",))
    ]
    assert said(scan(column("case_id", ["p", "", "q", "#N/A"]))) == [("warning", ("S1", "S3"))]
    merged = scan(column("case_id", ["p", "", "", "q", ""]))
    assert said(merged) == [("error", ("S1", "S2", "S4"))]


def test_a_column_that_is_the_label_names_no_patients(scan):
    assert [row.case for row in scan(column("donor", "aab"), label="donor").rows] == [
        "S0",
        "S1",
        "S2",
    ]


def test_a_misspelt_task_is_named(scan):
    assert said(scan(column("task", ["kidney", "kidny"]))) == [("warning", ("kidney", "kidny"))]


def book_of(path, *lines, merged=()):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return book


def test_a_merged_cell_holds_for_all_its_rows_and_a_far_one_costs_nothing(tmp_path):
    lines = ["slide_id", "Clinical"], [None, "case_id", "label"], ["a", 7, 1.0], ["b"], ["c", 8, 0]
    book = book_of(path := tmp_path / "t.xlsx", *lines, merged=["A1:A2", "B1:C1", "B3:B4", "C3:C4"])
    book.active["XFD1000000"].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    assert scan_table(path, Columns()).rows == [
        Row("a", "7", "1"),
        Row("b", "7", "1"),
        Row("c", "8", "0"),
    ]


def test_a_workbook_says_which_worksheet_was_read_and_lets_the_user_choose(tmp_path):
    book = book_of(path := tmp_path / "t.xlsx", ["slide_id", "label"], ["a", "old"])
    book.create_sheet("Notes").append(["Ask about a"])
    book.save(path)
    assert (
        "read the worksheet 'Sheet', and not 'Notes'"
        in scan_table(path, Columns()).problems[0].message
    )
    book.copy_worksheet(book.active)["B2"] = "new"
    book.save(path)
    for sheet in None, "Final":
        with pytest.raises(HistoclError, match="Sheet Copy"):
            scan_table(path, Columns(sheet=sheet))
    table = scan_table(path, Columns(sheet="sheet copy"))
    assert (table.rows, table.problems) == ([Row("a", "a", "new")], [])


@pytest.mark.parametrize(
    "text",
    [
        column("note", ["ok", '"', '"', "ok"]),
        column("note", ["ok", '"large', "ok", 'about 2"']),
        column("note", ["ok", '"', '"', "ok"]).replace(",", "; "),
        column("note,more", ["ok,1", '",1', '",1', "ok,1"]),
        column("note,more", ["ok,1", '","', "ok,1"]),
        column("case_id", ["p", '""""', "q", "r"]),
    ],
)
def test_ditto_marks_and_stray_quotes_are_refused_with_their_line(scan, text):
    assert said(scan(text)) == [("error", ("3",))]


def test_a_note_of_several_lines_is_one_cell_and_later_lines_keep_their_numbers(scan):
    table = scan(column("note", ['"necrosis, focal\nask A, B, or C"', "ok"]) + ",1,ok\n")
    assert ([row.id for row in table.rows], said(table)) == (["S0", "S1"], [("error", ("5",))])


def test_a_tables_faults_come_together(scan, write):
    text = "slide_id,label,split\na,x,trian\n,x,val\nc,x,val,y\nd,x,val\ne,x,val,,z\n#N/A,x,val\n"
    assert said(scan(text)) == [("error", ("4", "6")), ("error", ("2",)), ("error", ("3", "7"))]
    with pytest.raises(HistoclError, match=r"(?s)5 cells.*no column 'grade'.*no column 'lab'"):
        scan(text, label="grade", site="lab")
    with pytest.raises(HistoclError, match=r"(?s)line 2: mpp is 'fine'.*line 3: the row names no"):
        read_slide_list(write("wsi,mpp\na,fine\n,0.5\n"))


@pytest.mark.parametrize("total", ["Total,2", "TOTAL:,", "Grand Total,2 slides", "Total (n=2)"])
def test_a_closing_total_is_left_out_and_said(scan, write, caplog, total):
    table = scan(f"slide_id,label\na,1\nb,1\n{total}\n")
    assert ([row.id for row in table.rows], said(table)) == (["a", "b"], [("warning", ("4",))])
    assert read_slide_list(write("wsi,mpp\na,0.5\nTotal,0.5\n")) == {"a": 0.5}
    assert "closing row 'Total'" in caplog.text


def test_a_slide_or_a_label_may_be_called_total(scan):
    assert len(scan("slide_id,label\na,x\ntotal,x\n").rows) == 2
    assert len(scan("slide_id,label\n1,partial\n2,total\n").rows) == 2


def test_a_patients_rows_count_once_if_they_agree(write):
    slides = write("PATIENT,FILENAME\n1,a\n2,b\n3,c\n", "slides.csv")
    text = "PATIENT,label,drug\n1,0,x\n1.0,0.0,y\n2,'--,x\n2,1,x\n3,0,x\n3,1,x\n"
    table = scan_table(write(text), Columns(), slide_table=slides)
    assert [(r.id, r.label, r.cells["drug"]) for r in table.rows] == [
        ("a", "0", "x; y"),
        ("b", "1", "x"),
    ]
    assert said(table) == [("error", ("3",))]


def test_a_dataframe_reads_as_its_user_means_it_and_stays_as_it_was(tmp_path):
    frame = pd.DataFrame(
        {
            "slide_id": [11, 12, 13],
            "patient": [7, None, 2**40],
            "label": pd.Categorical([True, False, None]),
            "site": pd.array(["Leeds", pd.NA, "leeds"], "string"),
            5: np.array([0.1, np.nan, 2], np.float32),
            "big": pd.array([2**60 + 1, None, 0], "Int64"),
        }
    ).set_index("slide_id")
    before = frame.copy()
    table = scan_table(frame, Columns(), pd.DataFrame({"train": [11, 12], "test": [13, None]}))
    assert table.rows == [
        Row("11", "7", "True", None, "train", site="Leeds"),
        Row("12", "12", "False", None, "train"),
        Row("13", str(2**40), "", None, "test", site="Leeds"),
    ]
    assert [row.cells[table.column("5", "`by=`")] for row in table.rows] == ["0.1", "", "2"]
    assert table.rows[0].cells["big"] == str(2**60 + 1)
    pd.testing.assert_frame_equal(frame, before)
    with pytest.raises(
        HistoclError, match=r"no column 'sex'. Pick one with `by=`: slide_id, patient"
    ):
        table.column("sex", "`by=`")
    frame[["label"]].to_parquet(tmp_path / "t.parquet")
    assert [r.label for r in scan_table(tmp_path / "t.parquet", Columns()).rows] == [
        "True",
        "False",
        "",
    ]


def test_an_index_of_text_without_a_name_holds_the_slides():
    assert scan_table(pd.DataFrame({"label": [1]}, ["a"]), Columns()).rows == [Row("a", "a", "1")]


def test_a_dataframes_faulty_row_is_named_by_its_position():
    table = scan_table(pd.DataFrame({"slide_id": ["a", None], "x": 1}), Columns(), labelled=False)
    assert (table.rows, table.problems[0].message) == (
        [Row("a", "a", "")],
        "the DataFrame, row 1: the id is empty.",
    )


def test_signs_and_numbers_are_written_bare_and_formulas_are_not(scan):
    bare, guarded = (
        ["+", "-", "+/-", "+++", "-1", "-0.25", "+2"],
        ["=1", "-2+3", "+A1", "@x", "-ve"],
    )
    text = csv_text([["slide_id", "label"], *enumerate(bare + guarded)])
    assert [line[1] for line in csv.reader(io.StringIO(text))][1:] == bare + [
        f"'{g}" for g in guarded
    ]
    assert [row.label for row in scan(text).rows] == bare + guarded
    assert scan("slide_id,label\na,'+\n").rows[0].label == "+"  # as earlier versions wrote it


def test_linked_folders_are_followed_without_loops_and_a_broken_one_is_named(tmp_path):
    for name in "tiles/fat/1.png", "elsewhere/2.png":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    links = {
        "tiles/tumor": "../elsewhere",
        "elsewhere/back": "../tiles",
        "tiles/up": "..",
        "tiles/gone": "/no/such",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    table = scan_table(tmp_path / "tiles", Columns())
    assert [row.id for row in table.rows] == ["fat/1.png", "tumor/2.png"]
    assert said(table) == [("error", (str(tmp_path / "tiles/gone"),))]
    assert walk(tmp_path / "tiles", [".h5"])[0] == []


def test_a_slide_has_one_id_with_or_without_ome():
    assert set(map(slide_id, ["a", "a.ome", "a.ome.tif", "a.OME.TIFF", "a.ome.h5"])) == {"a"}


def test_time_grows_in_proportion_to_the_rows(write):
    def seconds(count):
        path = write(column("who,note", (f'H{i // 2},"a\nb"' for i in range(count))))
        splits = write("train\n" + "".join(f"S{i}\n" for i in range(count)), "splits.csv")
        start = time.process_time()
        label_problems(scan_table(path, Columns(label="slide_id"), splits).rows, "t")
        return time.process_time() - start

    assert seconds(16_000) < 24 * seconds(2_000)
