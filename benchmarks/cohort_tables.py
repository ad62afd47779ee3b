"""Build the papers' cohort tables from public files, and say where the counts differ from theirs.

docs/guides/benchmark.md says where to download each file.
"""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from histocl.base.errors import HistoclError
from histocl.data.paths import FEATURE_SUFFIXES, slide_id, walk
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import read_table

ADENO, SQUAMOUS = "adenocarcinoma", "squamous cell carcinoma"
# Each TCGA study's task, and the first pattern of histological_type that gives a label.
STUDIES = {
    "LUAD": ("lung", {"": ADENO}),
    "LUSC": ("lung", {"": SQUAMOUS}),
    "BRCA": (
        "breast",
        {
            "^infiltrating ductal": "invasive ductal carcinoma",
            "^infiltrating lobular": "invasive lobular carcinoma",
        },
    ),
    "KICH": ("kidney", {"": "chromophobe renal cell carcinoma"}),
    "KIRC": ("kidney", {"": "clear cell renal cell carcinoma"}),
    "KIRP": ("kidney", {"": "papillary renal cell carcinoma"}),
    "ESCA": ("esophagus", {"adenocarcinoma": ADENO, "squamous cell": SQUAMOUS}),
    "TGCT": ("testis", {"non-seminoma": "mixed germ cell tumor", "seminoma": "seminoma"}),
    "CESC": ("cervix", {"adenocarcinoma": ADENO, "squamous cell": SQUAMOUS}),
}
# Slides, as Bui and Kwak print them in their section 4.1.
COSFORMER = {
    "camelyon16": {"tumor": 160, "non-tumor": 239},
    "lung": {ADENO: 109, SQUAMOUS: 845},
    "breast": {"invasive ductal carcinoma": 726, "invasive lobular carcinoma": 149},
    "kidney": {
        "papillary renal cell carcinoma": 289,
        "clear cell renal cell carcinoma": 498,
        "chromophobe renal cell carcinoma": 118,
    },
    "esophagus": {ADENO: 73, SQUAMOUS: 94},
    "testis": {"seminoma": 150, "mixed germ cell tumor": 55},
    "cervix": {ADENO: 48, SQUAMOUS: 254},
}
SMALL_TASKS = ("esophagus", "testis", "cervix")
TISSUES = ("ADI", "BACK", "DEB", "LYM", "MUC", "MUS", "NORM", "STR", "TUM")
STUDY_PER_CLASS, STUDY_TEST = 8700, 7150
TEST_PATIENTS = ("07", "09", "10")
_DIAGNOSTIC = re.compile(r"TCGA-\w\w-\w{4}-01\w-\w\w-DX")  # of a primary tumor
_CAMELYON = re.compile(r"(normal|tumor|test)_\d+", re.IGNORECASE)


def slides_table(
    names: list[str], clinical: pd.DataFrame, reference: Mapping[str, str]
) -> pd.DataFrame:
    """A row for each slide that has a label. The others are counted, by their reason."""
    patients = clinical.fillna("").set_index("bcr_patient_barcode").to_dict("index")
    rows, left_out = [], []
    for name in sorted(set(names)):
        if found := _CAMELYON.fullmatch(name):
            kind = reference.get(name.lower(), found[1]).lower()
            case, task = name, "camelyon16"
            label = {"tumor": "tumor", "normal": "non-tumor"}.get(kind)
            reason = "CAMELYON16's test slide, without its line of --reference"
        elif not _DIAGNOSTIC.match(name):
            label, reason = None, "not a diagnostic slide of a primary tumor"
        elif (patient := patients.get(name[:12])) is None or patient["type"] not in STUDIES:
            label, reason = None, "the clinical file has no such patient in the nine studies"
        else:
            case, (task, labels) = name[:12], STUDIES[patient["type"]]
            kind = patient["histological_type"]
            label = next((labels[p] for p in labels if re.search(p, kind.lower())), None)
            reason = f"{patient['type']} of the type '{kind}'"
        if label:
            rows.append({"slide_id": name, "case_id": case, "task": task, "label": label})
        else:
            left_out.append(reason)
    for reason, count in pd.Series(left_out).value_counts().items():
        print(f"Left out {count}: {reason}.")
    if not rows:
        raise SystemExit("No slide has a label. Check the list of slides and the clinical file.")
    return pd.DataFrame(rows).sort_values("task", key=_papers_order, kind="stable")


def _papers_order(tasks: pd.Series) -> pd.Series:
    return tasks.map(list(COSFORMER).index)


def draw_split(table: pd.DataFrame, seed: int) -> pd.Series:
    """Each row's side of one stratified draw of patients, in the paper's shares.

    The paper gives none for CAMELYON16, but its scores are shares of 129, the official test set.
    """
    sides: dict[str, str] = {}
    for task, rows in table.drop_duplicates("case_id").groupby("task"):
        if task == "camelyon16":
            official = rows.case_id.str.lower().str.startswith("test")
            rest, test, val_share = rows[~official], rows[official], 0.1
        else:
            test_share, val_share = (0.4, 0.2) if task in SMALL_TASKS else (0.1, 1 / 9)
            rest, test = _part(rows, test_share, seed)
        train, val = _part(rest, val_share, seed)
        for side, part in {"train": train, "val": val, "test": test}.items():
            sides |= dict.fromkeys(part.case_id, side)
    return table.case_id.map(sides)


def _part(rows: pd.DataFrame, share: float, seed: int) -> list[pd.DataFrame]:
    try:
        return list(train_test_split(rows, test_size=share, stratify=rows.label, random_state=seed))
    except ValueError as error:
        raise SystemExit(f"{set(rows.task)}: too few patients to split ({error})") from error


def show_counts(ours: Mapping[str, int], theirs: Mapping[str, int]) -> None:
    """One line for each count, with its difference from the paper's."""
    table = pd.DataFrame({"here": {name: ours.get(name, 0) for name in theirs}, "paper": theirs})
    print(table.assign(difference=table.here - table.paper).to_string())


def cosformer(args: argparse.Namespace) -> None:
    """COSFormer's seven cohorts, or those of them that you have slides of."""
    names = []
    for path in args.slides:
        if path.is_dir():
            names += [slide_id(file.name) for file in walk(path, FEATURE_SUFFIXES)[0]]
        else:
            names += [slide_id(name) for name in pd.read_table(path, usecols=["filename"]).filename]
    wanted = ["bcr_patient_barcode", "type", "histological_type"]
    clinical = pd.read_excel(args.clinical, dtype=str, usecols=wanted)
    reference = {}
    if args.reference:
        lines = pd.read_csv(args.reference, header=None, usecols=[0, 1], dtype=str)
        reference = {slide_id(name).lower(): kind for name, kind in lines.itertuples(index=False)}
    table = slides_table(names, clinical, reference)
    table = table.assign(**{f"fold_{seed}": draw_split(table, seed) for seed in range(3)})
    table.to_csv(args.out, index=False, mode="x")
    theirs = {f"{t}/{label}": n for t, labels in COSFORMER.items() for label, n in labels.items()}
    show_counts((table.task + "/" + table.label).value_counts().to_dict(), theirs)


def crc(args: argparse.Namespace) -> None:
    """Count the scenario study's colorectal tiles. Their folder serves as a table as it is."""
    rows = read_table(args.folder, Columns()).rows
    ours = pd.Series("test" if row.split == "test" else row.label for row in rows).value_counts()
    show_counts(ours.to_dict(), dict.fromkeys(TISSUES, STUDY_PER_CLASS) | {"test": STUDY_TEST})
    print(f"The study drew {STUDY_PER_CLASS} tiles of each class, so a class may have more here.")


def kather(args: argparse.Namespace) -> None:
    """Write tiles.csv into the folder of Kather's tiles of 2016, with three patients to test."""
    rows = []
    for path in sorted(args.folder.glob("*/*.tif")):
        if not (patient := re.search(r"CRC-Prim-HE-(\d\d)", path.name)):
            raise SystemExit(f"{path}: its name gives no patient, as CRC-Prim-HE-03 does.")
        split = "test" if patient[1] in TEST_PATIENTS else "train"
        label = path.parent.name.partition("_")[2].lower()
        rows.append([path.relative_to(args.folder).as_posix(), patient[0], label, split])
    table = pd.DataFrame(rows, columns=["path", "case_id", "label", "split"])
    table.to_csv(args.folder / "tiles.csv", index=False, mode="x")
    show_counts({"tiles": len(table)}, {"tiles": 5000})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in (crc, kather, cosformer):
        options = commands.add_parser(command.__name__, help=command.__doc__)
        options.set_defaults(run=command)
        if command is not cosformer:
            options.add_argument("folder", type=Path)
    options.add_argument("clinical", type=Path, help="the TCGA-CDR workbook")
    options.add_argument("slides", type=Path, nargs="+", help="GDC manifests, or feature folders")
    options.add_argument("--reference", type=Path, help="CAMELYON16's reference.csv")
    options.add_argument("--out", type=Path, required=True, help="the table to write")
    args = parser.parse_args()
    try:
        args.run(args)
    except (OSError, ValueError, HistoclError) as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()
