"""Other machines: their precision, memory and cores. No GPU is needed, as each is played here."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from synthetic import CPU, taught
from torch.nn import functional as F

from histocl import HistoclError
from histocl.base import process as threads
from histocl.base.runtime import Runtime
from histocl.base.workers import Workers
from histocl.slides.encoders.encoder import Encoder

TILES = list(np.random.default_rng(0).integers(0, 256, (5, 224, 224, 3), np.uint8))


def with_pool(encoder, change):
    pool = encoder._loaded.pool
    object.__setattr__(encoder._loaded, "pool", lambda images: change(pool, images))
    return encoder


@pytest.fixture
def gpus(monkeypatch):
    """Gives the machine GPUs of these compute capabilities, and torch these kernels."""

    def install(*capabilities, kernels="sm_60 sm_75 sm_80", driver=True):
        def capability(device):
            return capabilities[torch.device(device).index or 0]

        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", kernels.split)

    return install


@pytest.mark.parametrize(
    ("capability", "halves"),
    [((6, 1), (False, False)), ((7, 5), (False, True)), ((8, 0), (True, False))],
)
def test_a_gpu_without_bfloat16_embeds_in_float16(gpus, capability, halves):
    gpus(capability)
    assert (Runtime.choose().bfloat16, Runtime.choose().float16) == halves
    assert not Runtime.choose(precision="float32").float16


@pytest.mark.parametrize(
    ("capability", "kernels", "runs"),
    [
        ((6, 1), "sm_75 sm_80 compute_80", False),
        ((7, 0), "sm_75 sm_80", False),
        ((8, 9), "sm_75 sm_86", True),
        ((12, 0), "sm_80 sm_90", False),
        ((12, 0), "sm_90 compute_90", True),
        ((10, 3), "sm_100a", False),
        ((10, 3), "sm_100f", True),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over(
    gpus, caplog, capability, kernels, runs
):
    gpus(capability, kernels=kernels)
    assert [Runtime.choose().device.type for _ in "ab"] == ["cuda" if runs else "cpu"] * 2
    assert caplog.text.count("Install a build of torch") == (not runs)
    for name in [] if runs else ["cuda", "cuda:0"]:
        with pytest.raises(HistoclError, match=rf"no kernels.*capability {capability[0]}\."):
            Runtime.choose(name)


def test_a_driver_that_is_too_old_leaves_the_cpu_working(gpus, monkeypatch, caplog):
    def refuse():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    gpus((8, 0), driver=False)
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", refuse)
    taught("panel", ["lung"], runtime=Runtime.choose("cpu"), specialist__rounds=1)
    assert not caplog.text
    assert Runtime.choose().device.type == "cpu"
    assert "NVIDIA driver" in caplog.text
    with pytest.raises(HistoclError, match="NVIDIA driver"):
        Runtime.choose("cuda")


def test_each_gpu_that_works_gets_a_worker_that_sees_it_alone(gpus, monkeypatch):
    def seen(count):
        environments = Workers(count, None, "auto", "float32").environments()
        return "".join(environment["CUDA_VISIBLE_DEVICES"] for environment in environments)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    gpus((8, 0), (8, 0), (8, 0))
    assert (seen(None), seen(5)) == ("467", "46746")
    assert Workers(None, None, "cuda:1", "float32").here
    gpus((3, 5), (8, 0), (8, 0))
    assert (seen(None), Runtime.choose().device) == ("67", torch.device("cuda:1"))


def test_apples_gpu_is_offered_where_it_exists_and_learning_stays_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    with pytest.raises(HistoclError, match="no device 'mps'"):
        Runtime.choose("mps")
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert Runtime.choose("mps") == Runtime(CPU.device, False, automatic=True, mps=True)


def test_float16_keeps_the_features_and_an_overflow_ends_it_unless_it_was_asked_for(vit, caplog):
    exact, asked = Encoder(vit, CPU), Encoder(vit, Runtime.choose("cpu", "float16"))
    assert F.cosine_similarity(asked.embed(TILES), exact.embed(TILES)).min() > 0.999
    assert not asked.embed(TILES).equal(exact.embed(TILES))

    def huge(pool, images):
        return (1e6 * pool(images)) @ torch.eye(24)

    chosen = Encoder(vit, Runtime(CPU.device, False, automatic=True, float16=True))
    torch.testing.assert_close(with_pool(chosen, huge).embed(TILES), 1e6 * exact.embed(TILES))
    assert "goes on in float32" in caplog.text
    assert not with_pool(asked, huge).embed(TILES).isfinite().all()


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")]
)
def test_the_batch_shrinks_until_it_fits(encoder, error):
    def cramped(pool, images):
        if len(images) > room:
            raise error
        return pool(images)

    room, shrinking = 2, with_pool(Encoder(encoder, CPU, batch=128), cramped)
    torch.testing.assert_close(shrinking.embed(TILES), Encoder(encoder, CPU).embed(TILES))
    assert shrinking.batch == 2
    room = 0
    with pytest.raises(HistoclError, match="One tile fills cpu"):
        shrinking.embed(TILES)
    error = RuntimeError("another fault")
    with pytest.raises(RuntimeError, match="another fault"):
        shrinking.embed(TILES)


@pytest.fixture
def machine(monkeypatch):
    """64 cores, of which loky finds 16 usable, and an empty environment."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "cpu_count", lambda **_: 16)


@pytest.mark.parametrize(("slurm", "cores"), [("", 16), ("3", 3), ("40", 16)])
def test_threads_keep_to_the_cores_that_the_process_may_use(machine, slurm, cores):
    os.environ["SLURM_CPUS_PER_TASK"] = slurm
    threads.set_thread_defaults()
    assert (os.environ["OMP_NUM_THREADS"], os.environ["OMP_WAIT_POLICY"]) == (str(cores), "PASSIVE")
    first, _ = Workers(2, None, "cpu", "auto").environments()
    assert first["OMP_NUM_THREADS"] == str(max(1, cores // 2))


def test_what_the_user_set_stays(machine):
    os.environ.update(OMP_NUM_THREADS="40", GOMP_SPINCOUNT="9")
    threads.set_thread_defaults()
    assert (os.environ["OMP_NUM_THREADS"], os.environ.get("OMP_WAIT_POLICY")) == ("40", None)
    assert Workers(2, None, "cpu", "auto").environments()[0]["OMP_NUM_THREADS"] == "40"


@pytest.mark.skipif(sys.platform != "linux", reason="reads what GNU OpenMP prints")
def test_importing_histocl_stops_torchs_threads_from_spinning():
    bare = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    program = [sys.executable, "-c", "import histocl, torch"]
    shown = bare | {"OMP_DISPLAY_ENV": "VERBOSE"}
    assert (
        "GOMP_SPINCOUNT = '0'"
        in subprocess.run(program, env=shown, capture_output=True, text=True).stderr
    )
