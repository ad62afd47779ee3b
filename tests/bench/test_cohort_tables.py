"""The script that builds the papers' tables, on synthetic files in the public files' layout."""

import runpy

import pandas as pd
import pytest
from places import ROOT

SCRIPT = str(ROOT / "benchmarks/cohort_tables.py")
KINDS = [
    ("LUAD", "Lung Papillary Adenocarcinoma", "lung/adenocarcinoma"),
    ("LUSC", "[Not Available]", "lung/squamous cell carcinoma"),
    ("BRCA", "Infiltrating Ductal Carcinoma", "breast/invasive ductal carcinoma"),
    ("BRCA", "Infiltrating Lobular Carcinoma", "breast/invasive lobular carcinoma"),
    ("BRCA", "Mixed Histology (please specify)", None),
    ("TGCT", "Seminoma; NOS", "testis/seminoma"),
    ("TGCT", "Seminoma; NOS|Non-Seminoma; Yolk Sac Tumor", "testis/mixed germ cell tumor"),
    ("CESC", "Endocervical Type of Adenocarcinoma", "cervix/adenocarcinoma"),
    ("CESC", "Cervical Squamous Cell Carcinoma", "cervix/squamous cell carcinoma"),
    ("CESC", "Adenosquamous", None),
    ("COAD", "Colon Adenocarcinoma", None),
]


@pytest.fixture
def script(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr("sys.argv", [SCRIPT, *map(str, arguments)])
        runpy.run_path(SCRIPT, run_name="__main__")
        return " ".join(capsys.readouterr().out.split())

    return call


def test_cosformers_table_has_the_papers_labels_and_shares(script, tmp_path):
    patients = {f"TCGA-{k:02d}-{n:04d}": kind for k, kind in enumerate(KINDS) for n in range(50)}
    clinical = pd.DataFrame(
        [(case, *kind[:2]) for case, kind in patients.items()],
        columns=["bcr_patient_barcode", "type", "histological_type"],
    )
    clinical.to_excel(tmp_path / "cdr.xlsx")
    parts = ("01Z-00-DX1.AB-12", "01Z-00-DX2.CD-34", "01A-01-TS1.EF-56", "11Z-00-DX1.AB-78")
    names = [f"{case}-{part}.svs" for case in patients for part in parts]
    names += [f"{kind}_{n:03d}.tif" for kind in ("normal", "tumor", "test") for n in range(20)]
    pd.DataFrame({"id": 0, "filename": names}).to_csv(tmp_path / "manifest.txt", sep="\t")
    (tmp_path / "reference.csv").write_text("test_001,Tumor,IDC,Macro\ntest_002,Normal,None,None\n")
    inputs = [tmp_path / name for name in ("cdr.xlsx", "manifest.txt", "reference.csv")]
    arguments = ["cosformer", *inputs[:2], "--reference", inputs[2], "--out", tmp_path / "t.csv"]

    said = script(*arguments)
    table = pd.read_csv(tmp_path / "t.csv")
    found = dict(zip(table.case_id, table.task + "/" + table.label, strict=True))
    assert all(found.get(case) == kind[2] for case, kind in patients.items())
    assert (found["test_001"], found["test_002"]) == ("camelyon16/tumor", "camelyon16/non-tumor")
    assert table.groupby("case_id").fold_1.nunique().max() == 1
    sizes = table.groupby(["task", "fold_0"]).size()
    assert sizes["lung"].to_dict() == {"train": 160, "val": 20, "test": 20}
    assert sizes["cervix"].to_dict() == {"train": 96, "val": 24, "test": 80}
    assert (table.fold_0 != table.fold_1).any()
    assert "lung/squamous cell carcinoma 100 845 -745" in said
    assert "Left out 100: CESC of the type 'Adenosquamous'" in said
    assert "Left out 18: CAMELYON16's test slide" in said
    with pytest.raises(SystemExit, match="exists"):
        script(*arguments)


def test_kathers_tiles_are_split_by_the_patient_in_their_names(script, tmp_path):
    (tmp_path / "01_TUMOR").mkdir()
    for patient in ("03_009", "07_copy"):
        (tmp_path / f"01_TUMOR/1A_CRC-Prim-HE-{patient}.tif_Row_1_Col_1.tif").touch()
    assert "tiles 2 5000 -4998" in script("kather", tmp_path)
    assert pd.read_csv(tmp_path / "tiles.csv").iloc[:, 1:].values.tolist() == [
        ["CRC-Prim-HE-03", "tumor", "train"],
        ["CRC-Prim-HE-07", "tumor", "test"],
    ]
