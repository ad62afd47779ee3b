"""The commands that read slides. A function's docstring is the command's help."""

from pathlib import Path
from typing import Annotated

import typer

import histocl
from histocl.cli import options as o
from histocl.cli.options import option
from histocl.cli.output import extraction as printing


def extract(
    slides: Annotated[list[Path], typer.Argument(metavar="SLIDE_OR_DIR...")],
    out: Annotated[Path, option("The folder for the feature files.", "DIR")],
    encoder: Annotated[str, option("From `histocl encoders`; or a hub name or folder.", "NAME")],
    mpp: Annotated[float, option("The tiles' µm per pixel; 0.5 is 20x.", "X")] = 0.5,
    tile: Annotated[int, option("The tiles' side in pixels.", "N")] = 224,
    slide_mpp: o.SlideMpp = None,
    slide_list: o.SlideList = None,
    regions: Annotated[
        Path | None,
        option("Only tiles inside the outlines in DIR/<slide_id>.geojson or .xml.", "DIR"),
    ] = None,
    icc: Annotated[bool, option("Apply each scan's ICC colour profile.", "", "--icc")] = False,
    batch_size: Annotated[
        int | None, option("Tiles to embed at once; 128 on a GPU.", "N", panel="Hardware")
    ] = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Embed the tissue of whole slide images: a feature file and a mask picture a slide."""
    results = histocl.extract(
        slides,
        out,
        encoder=encoder,
        mpp=mpp,
        tile=tile,
        slide_mpp=slide_mpp,
        slide_list=slide_list,
        regions=regions,
        icc=icc,
        batch_size=batch_size,
        workers=workers,
        scheduler=scheduler,
        device=device,
        precision=precision,
    )
    printing.show_extraction(results, out)
    raise typer.Exit(int(any(result.status == "error" for result in results)))


def encoders() -> None:
    """List the tile encoders that have a short name, and say which to pick."""
    printing.show_encoders(histocl.encoders())
