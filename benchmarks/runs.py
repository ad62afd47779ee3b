"""What the benchmark scripts share: their arguments, tables and a record of finished runs."""

import argparse
import csv
import json
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from timing import command

from histocl.base.writing import replacing

Row = dict[str, str]


def arguments(description: str | None, parts: Sequence[str]) -> argparse.Namespace:
    """``data``, ``out``, and the ``parts`` to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data set's folder")
    parser.add_argument("out", type=Path, help="where finished runs are recorded")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    logging.getLogger("histocl").setLevel(logging.ERROR)
    return parser.parse_args()


def once(record: Path, run: Callable[..., Any], *values: Any) -> Any:
    """``run(scratch folder, *values)``, or its recorded result if it has finished before."""
    if not record.is_file():
        with tempfile.TemporaryDirectory() as scratch:
            result = run(Path(scratch), *values)
        with replacing(record) as temporary:
            temporary.write_text(json.dumps(result, indent=1), encoding="utf-8")
    return json.loads(record.read_bytes())


def cost(words: Sequence[str | Path]) -> dict[str, float]:
    """`timing.command`, and the ``cpu`` seconds, which other load on the machine disturbs less."""
    before, found, after = os.times(), command(words), os.times()
    return {**found, "cpu": sum(after[2:4]) - sum(before[2:4])}


def load_bags(data: Path) -> dict[str, torch.Tensor]:
    """TCGA-6's features by slide id, so that many runs read them once."""
    return {path.stem: torch.load(path).float() for path in (data / "features").glob("*.pt")}


def read_rows(path: Path) -> list[Row]:
    """A CSV file's rows."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path: Path, rows: Sequence[Row]) -> Path:
    """Write a CSV file, and return its path."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
