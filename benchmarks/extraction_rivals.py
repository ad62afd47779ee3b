"""One rival's extraction of 224-pixel tiles at 0.5 µm/px, saved as .npy. Imports no histocl.

`extraction_speed.py` runs this with the Python of the rival's own environment. Every rival gets the
same network. ``tuned`` adds channels last, and the batch size and loader processes given.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision import transforms

SIDE, MPP = 224, 0.5
NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
TRANSFORM = transforms.Compose([transforms.ToTensor(), NORMALISE])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Network(nn.Module):
    """Normalised ``[B, 3, 224, 224]`` images to ``[B, D]``."""

    def __init__(self, name: str, tuned: bool = False, bfloat16: bool = False) -> None:
        super().__init__()
        self.name, self.bfloat16 = name, bfloat16
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        if name == "resnet18":
            import timm

            self.model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        else:
            from transformers import AutoModel

            self.model = AutoModel.from_pretrained(f"facebook/{name}")
        self.eval().to(DEVICE, memory_format=self.layout)

    @torch.inference_mode()
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.bfloat16):
            found = self.model(images.to(DEVICE).contiguous(memory_format=self.layout))
        return (found if self.name == "resnet18" else found.last_hidden_state[:, 0]).float()


def plain(args: argparse.Namespace, network: Network) -> np.ndarray:
    """OpenSlide and a loop. It is handed the tiles' corners, so it skips tissue detection."""
    import openslide

    slide, corners, found = openslide.OpenSlide(args.slide), np.load(args.corners).tolist(), []
    for start in range(0, len(corners), 32):
        tiles = [slide.read_region(at, 0, (SIDE, SIDE)) for at in corners[start : start + 32]]
        found.append(network(torch.stack([TRANSFORM(t.convert("RGB")) for t in tiles])).cpu())
    return torch.cat(found).numpy()


def lazyslide(args: argparse.Namespace, network: Network) -> np.ndarray:
    """Its own tissue detection, tiling and loader."""
    import lazyslide as zs

    slide = zs.open_wsi(args.slide, store=None)
    zs.pp.find_tissues(slide)
    zs.pp.tile_tissues(slide, SIDE, mpp=MPP)
    options = {"batch_size": args.batch, "num_workers": args.workers} if args.tuned else {}
    return zs.tl.feature_extraction(
        slide, network, transform=TRANSFORM, pbar=False, return_features=True, **options
    )


def tiatoolbox(args: argparse.Namespace, network: Network) -> np.ndarray:
    """Its own tissue detection, tiling and loader."""
    import zarr
    from tiatoolbox.models import DeepFeatureExtractor
    from tiatoolbox.models.models_abc import ModelABC

    class Backbone(ModelABC):
        def forward(self, tiles: Tensor) -> Tensor:
            return network(NORMALISE(tiles.permute(0, 3, 1, 2) / 255))

        @staticmethod
        def infer_batch(model: nn.Module, batch_data: Tensor, *, device: str) -> list[np.ndarray]:
            return [model(batch_data).cpu().numpy()]

    options = {"batch_size": args.batch, "num_workers": args.workers} if args.tuned else {}
    with tempfile.TemporaryDirectory() as scratch:
        (saved,) = (
            DeepFeatureExtractor(Backbone(), device=DEVICE, verbose=False, **options)
            .run(
                [args.slide],
                input_resolutions=[{"units": "mpp", "resolution": MPP}],
                patch_input_shape=(SIDE, SIDE),
                patch_mode=False,
                save_dir=Path(scratch, "out"),
                output_type="zarr",
                **options,
            )
            .values()
        )
        return zarr.open(saved, mode="r")["features"][:]


def main() -> None:
    rivals = {rival.__name__: rival for rival in (plain, lazyslide, tiatoolbox)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rival", choices=rivals)
    parser.add_argument("encoder", choices=["resnet18", "dinov2-small"])
    for name in ("slide", "corners", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    np.save(args.out, rivals[args.rival](args, Network(args.encoder, args.tuned, args.bfloat16)))


if __name__ == "__main__":
    main()
