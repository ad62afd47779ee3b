import gc
import json
import shutil
from dataclasses import dataclass

import pytest
import torch
from matplotlib.figure import Figure
from safetensors.torch import save_file
from synthetic import Cohort, small

import histocl
from histocl.cli import main


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch's objects


@pytest.fixture(autouse=True)
def _same_random_numbers():
    torch.manual_seed(0)


@pytest.fixture
def own_cache(monkeypatch, tmp_path_factory):
    """Networks that are prepared for int8 stay out of the user's cache."""
    folder = tmp_path_factory.getbasetemp() / "assets"
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: folder)
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def one_minute(monkeypatch):
    """Heatmaps' pages name their time, which would tell two runs apart."""
    monkeypatch.setattr("histocl.ops.heatmaps.now", lambda: "2026-01-01T00:00:00+00:00")


@pytest.fixture
def cohort(tmp_path):
    return Cohort(tmp_path / "cohort")


@pytest.fixture(scope="session")
def _lung_model(tmp_path_factory):
    cohort = Cohort(tmp_path_factory.mktemp("lung"))
    histocl.learn(cohort.folder / "model", cohort.table, tasks="lung", settings=small("panel"))
    return cohort.folder / "model"


@pytest.fixture
def model(_lung_model, tmp_path):
    """A panel that knows the lung slides of `cohort`."""
    return shutil.copytree(_lung_model, tmp_path / "model")


@pytest.fixture
def undrawn(monkeypatch):
    """Pictures are built but not rendered, which spares a test seconds for each report."""
    monkeypatch.setattr(Figure, "savefig", lambda *arguments, **options: None)


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command line in this process, as if into a pipe."""
    monkeypatch.delenv("COLUMNS", raising=False)

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Result(ended.value.code, *capsys.readouterr())

    return call


def _save_timm(folder, seed):
    import timm

    torch.manual_seed(seed)
    network = timm.create_model("test_resnet", num_classes=0)
    config = {"architecture": "test_resnet", "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps({**config, "num_classes": 0}))
    save_file(network.state_dict(), folder / "model.safetensors")
    return str(folder)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a tiny convolutional encoder with random weights."""
    return _save_timm(tmp_path_factory.mktemp("encoder"), 0)


@pytest.fixture(scope="session")
def other_encoder(tmp_path_factory):
    return _save_timm(tmp_path_factory.mktemp("other-encoder"), 1)


def _save_tokenizer(folder):
    from transformers import BertTokenizer

    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[PAD]", "[UNK]", "[CLS]", "[MASK]", *letters, *(f"##{c}" for c in letters), "[SEP]"]
    BertTokenizer(vocab={w: n for n, w in enumerate(words)}).save_pretrained(folder)
    return len(words)


_TINY = {
    "hidden_size": 24,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    """The folder of a tiny BERT with random weights."""
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("bert")
    BertModel(BertConfig(vocab_size=_save_tokenizer(folder), **_TINY)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """The folder of a tiny CLIP with random weights, whose vectors have width 16."""
    from transformers import CLIPConfig, CLIPModel

    folder = tmp_path_factory.mktemp("clip")
    size = _save_tokenizer(folder)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": size - 1}
    text = {**_TINY, **ids, "vocab_size": size, "max_position_embeddings": 512}
    config = CLIPConfig(text_config=text, vision_config=dict(_TINY), projection_dim=16)
    CLIPModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """The folder of a tiny DINOv2 with random weights."""
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("vit")
    Dinov2Model(Dinov2Config(patch_size=56, **_TINY)).save_pretrained(folder)
    return str(folder)
