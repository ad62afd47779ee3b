"""Small synthetic slides, in each form that histocl reads."""

import io

import h5py
import numpy as np
import tifffile
import torch
from PIL import Image
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid

PINK, PURPLE, GREEN = (230, 150, 190), (120, 70, 160), (0, 255, 0)
TISSUE = [[x, y] for y in (224, 448) for x in (224, 448, 672)]
"""The corners of `section`'s tiles at 0.5 µm/px."""


def section(mpp=0.5, colour=PINK, ground=245, seed=0, grain=15):
    """560 x 448 µm, with tissue from x = 112 to 448 and y = 112 to 336."""
    unit = round(112 / mpp)
    image = np.full((4 * unit, 5 * unit, 3), ground, np.uint8)
    noise = np.random.default_rng(seed).integers(-grain, grain + 1, (2 * 28, 3 * 28, 1))
    image[unit : 3 * unit, unit : 4 * unit] = colour + np.kron(
        noise, np.ones((unit // 28,) * 2 + (1,))
    )
    return image


def stained(nuclei=PURPLE, stroma=PINK, seed=0):
    """As `section`, but with nuclei, fibres and clear gaps. The colours are those of full stain."""
    rng, image = np.random.default_rng(seed), section()

    def amount(grain):
        coarse = rng.random((448 // grain, 672 // grain), np.float32)
        return np.asarray(Image.fromarray(coarse).resize((672, 448), Image.BICUBIC))[..., None]

    fibres, spots = (amount(4) * 2.4 * amount(32).clip(0.5) - 0.15).clip(0, 1), amount(8) > 0.8
    light = (np.array(stroma) / 245) ** fibres * (np.array(nuclei) / 245) ** spots
    image[224:672, 224:896] = 245 * light
    return image


def write_tiff(path, image, mpp=0.5, **options):
    """A tiled TIFF of one level. Without ``mpp`` its tags state no scale."""
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} if mpp else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = {"photometric": "rgb", "tile": (256, 256), "compression": "zlib"}
    tifffile.imwrite(path, image, **usual | scale | options)
    return path


def write_slide(path, mpp=0.5, stated=True, **looks):
    return write_tiff(path, section(mpp, **looks), stated and mpp)


def write_svs(path, image, says="MPP = 0.5", damaged=()):
    """Aperio's layout, with a green label and macro. ``damaged`` JPEG tiles, of 32 px, are junk."""

    def tiles():
        for y, x in np.ndindex(len(image) // 32, image.shape[1] // 32):
            Image.fromarray(image[32 * y :, 32 * x :][:32, :32]).save(data := io.BytesIO(), "JPEG")
            yield b"junk" * 50 if (32 * x, 32 * y) in damaged else data.getvalue()

    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        options = {"dtype": "uint8", "tile": (32, 32), "compression": "zlib", "metadata": None}
        file.write(tiles(), shape=image.shape, description=f"Aperio x\ny|{says}", **options)
        file.write(image[::16, ::16], description="Aperio x\nthumbnail", metadata=None)
        for name, kind in (("label", 1), ("macro", 9)):
            green = np.full((64, 64, 3), GREEN, np.uint8)
            file.write(
                green, description=f"Aperio x\n{name} 64x64", subfiletype=kind, metadata=None
            )
    with tifffile.TiffFile(path, mode="r+b") as file:  # tifffile would encode the tiles itself
        file.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
        file.pages[0].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.YCBCR)
    return path


def write_dicom(folder, image, stem="part", second=None):
    """A series of the label, ``second`` or the image at 2 µm/px, and the image at 0.5."""
    folder.mkdir(parents=True, exist_ok=True)
    series = generate_uid()
    parts = [
        ("LABEL", np.full((56, 56, 3), GREEN, np.uint8), 10),
        ("VOLUME", *(second or (image[::4, ::4], 2))),
        ("VOLUME", image, 0.5),
    ]
    for number, (kind, pixels, mpp) in enumerate(parts):
        file, measures, group = Dataset(), Dataset(), Dataset()
        file.SOPClassUID, file.SOPInstanceUID = VLWholeSlideMicroscopyImageStorage, generate_uid()
        file.SeriesInstanceUID, file.DimensionOrganizationType = series, "TILED_FULL"
        height, width, _ = pixels.shape
        frames = pixels.reshape(height // 56, 56, width // 56, 56, 3).swapaxes(1, 2)
        file.set_pixel_data(frames.reshape(-1, 56, 56, 3), "RGB", 8)
        file.ImageType = ["ORIGINAL", "PRIMARY", kind, "NONE"]
        file.TotalPixelMatrixRows, file.TotalPixelMatrixColumns = height, width
        measures.PixelSpacing = [mpp / 1000] * 2
        group.PixelMeasuresSequence = [measures]
        file.SharedFunctionalGroupsSequence = [group]
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.save_as(folder / f"{stem}{number}.dcm", enforce_file_format=True)
    return folder


def features_of(result):
    with h5py.File(result.path) as file:
        return torch.from_numpy(file["features"][()])


def coords_of(result):
    with h5py.File(result.path) as file:
        return file["coords"][()].tolist()


def write_grid(path, kinds, seed=0):
    """A slide of 32-pixel tiles, all tissue: pink, purple or red, where ``kinds`` is 0, 1 or 2."""
    shades = np.random.default_rng(seed).integers(-12, 13, (*np.shape(kinds), 1))
    colours = (np.array([PINK, PURPLE, (200, 90, 120)])[kinds] + shades).astype(np.uint8)
    return write_tiff(path, colours.repeat(32, 0).repeat(32, 1), compression=None)
