"""`dinov2-small` in 8 bits: the libraries that can run it so, and what it costs a tile task.

The data folder holds Kather's colorectal tiles and their tiles.csv. The part `libraries` needs
openvino, nncf and torchao, and runs on one thread. A rerun resumes.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from extraction_rivals import SIDE, TRANSFORM
from PIL import Image
from runs import arguments, once
from torch import Tensor, nn
from transformers import AutoModel

import histocl
from histocl.base.runtime import Runtime
from histocl.slides.encoders.encoder import Encoder

NAME = "dinov2-small"


class ClassToken(nn.Module):
    """Normalised ``[B, 3, 224, 224]`` images to ``[B, D]``."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(f"facebook/{NAME}")

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).last_hidden_state[:, 0]


def rivals(scratch: Path, others: list[Tensor]) -> Iterator[tuple[str, Callable]]:
    """Each takes one normalised image. Static quantisation is calibrated on the ``others``."""
    import nncf
    import onnxruntime
    import openvino
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    torch.onnx.export(network := ClassToken().eval(), (others[0],), path := scratch / "a.onnx")
    options, core = onnxruntime.SessionOptions(), openvino.Core()
    options.intra_op_num_threads = 1
    session, exact = onnxruntime.InferenceSession(path, options), core.read_model(path)
    yield "ONNX Runtime, float32", lambda x: session.run(None, {"images": x.numpy()})[0]
    calibration = nncf.Dataset([image.numpy() for image in others])
    for name, model in {
        "float32": exact,
        "dynamic": nncf.compress_weights(exact.clone(), mode=nncf.CompressWeightsMode.INT8_SYM),
        "static": nncf.quantize(exact.clone(), calibration, model_type=nncf.ModelType.TRANSFORMER),
    }.items():
        compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1})
        yield f"OpenVINO, {name}", lambda x, run=compiled: run(x.numpy())[0]
    quantize_(network, Int8DynamicActivationInt8WeightConfig())
    yield "torchao", network
    yield "torchao, compiled", torch.compile(network)


@torch.no_grad()
def libraries(scratch: Path, tiles: list[np.ndarray]) -> dict[str, list[float]]:
    """Tiles a CPU second, and the mean cosine to torch's float32. A slow one gets fewer tiles."""
    torch.set_num_threads(1)
    found, exact = {}, None
    for precision in ("float32", "int8"):
        encoder = Encoder(NAME, Runtime.choose("cpu", precision))
        start, features = time.process_time(), encoder.embed(tiles[::2])
        rate = len(features) / (time.process_time() - start)
        exact = features if exact is None else exact
        found[f"histocl, {precision}"] = [rate, torch.cosine_similarity(features, exact).mean()]
    images = [TRANSFORM(tile.copy())[None] for tile in tiles]
    for name, run in rivals(scratch, images[1::2]):
        run(images[0])
        start, rows = time.process_time(), []
        while len(rows) < len(exact) and time.process_time() < start + 10:
            rows.append(torch.tensor(np.array(run(images[2 * len(rows)]))))
        cosines = torch.cosine_similarity(torch.cat(rows), exact[: len(rows)])
        found[name] = [len(rows) / (time.process_time() - start), cosines.mean()]
    return {name: [round(rate, 2), round(float(c), 4)] for name, (rate, c) in found.items()}


def accuracy(_: Path, data: Path, table: pd.DataFrame) -> dict[str, float]:
    """On all test tiles, of a panel that has learned a quarter of the training tiles."""
    rows = table[(table.split == "test") | (table.index % 4 == 0)]
    tiles, bags, found = [sized(data / path) for path in rows.path], {}, {}
    rows = rows.assign(slide_id=list(map(str, rows.index))).drop(columns="path")
    for precision in ("float32", "int8"):
        features = Encoder(NAME, Runtime.choose("cpu", precision)).embed(tiles)
        bags[precision] = dict(zip(rows.slide_id, features[:, None], strict=True))
    both = (torch.cat([*own.values()]) for own in bags.values())
    found["cosine"] = float(torch.cosine_similarity(*both).mean())
    for learned, own in bags.items():
        (model := histocl.Model()).learn(rows, features=own, report=False)
        for asked, features in bags.items():
            scores = model.evaluate(rows, features=features)["task_il"]
            found[f"learned in {learned}, asked in {asked}"] = scores["accuracy"]
    return found


def sized(path: Path) -> np.ndarray:
    """``[224, 224, 3]`` uint8."""
    return np.asarray(Image.open(path).resize((SIDE, SIDE)))


def main() -> None:
    args = arguments(__doc__, ["libraries", "accuracy"])
    table = pd.read_csv(args.data / "tiles.csv")
    if "libraries" in args.parts:
        tiles = [sized(args.data / path) for path in table.path[:: len(table) // 64]]
        print(once(args.out / "libraries.json", libraries, tiles))
    if "accuracy" in args.parts:
        print(once(args.out / "accuracy.json", accuracy, args.data, table))


if __name__ == "__main__":
    main()
