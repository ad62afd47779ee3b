"""A simulated GPU. The arithmetic stays on the CPU, but tensors say and keep where they lie."""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from histocl.base import runtime

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
_PLACES = {"device": (CPU, GPU), "is_cpu": (True, False), "is_cuda": (False, True)}
_MAY_MIX = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "__set__", "_parse_to"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _placed(result, gpu):
    if gpu:
        for tensor in _tensors(result):
            tensor.untyped_storage().on_gpu = True  # views and `.data` then go with it
    return result


class SecondDevice(TorchFunctionMode):
    """Refuses what CUDA refuses. ``used`` says whether anything was computed on the GPU."""

    used = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            if places := _PLACES.get(function.__self__.__name__):
                return places[on_gpu(args[0])]
            return _placed(function(*args), on_gpu(args[0]))  # such as a gradient
        if name in _MAY_MIX or function is torch.device:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("numpy", "__array__") and on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            result = function(*args, **kwargs)
            return _placed(result.clone() if result is args[0] else result, gpu)
        given = _tensors((args, kwargs))
        gpu = any(map(on_gpu, given))
        if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):
            given = _tensors(args[2:])  # a GPU's tensor takes indices from the CPU
        if name == "__setitem__" and not _tensors(args[1]):
            given, gpu = [], False  # writing to a slice copies
        if gpu and any(not on_gpu(tensor) and tensor.ndim for tensor in given):
            raise RuntimeError(f"{name}: Expected all tensors to be on the same device")
        SecondDevice.used |= gpu
        return _placed(function(*args, **kwargs), gpu)

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            device, dtype = torch.device(name), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = GPU if on_gpu(args[0]) else CPU, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        gpu = on_gpu(tensor) if device is None else device.type == "cuda"
        return _placed(tensor.to(dtype or tensor.dtype, copy=copy or gpu != on_gpu(tensor)), gpu)


@contextmanager
def simulated_gpu():
    """Inside the block, in new threads too, the device ``cuda`` is the simulated one."""
    find, run = runtime._find_device, threading.Thread.run

    def run_with_gpu(thread):
        with SecondDevice():
            run(thread)

    SecondDevice.used = False
    with pytest.MonkeyPatch.context() as patch, SecondDevice():
        patch.setattr(runtime, "_find_device", lambda name: GPU if name == "cuda" else find(name))
        patch.setattr(threading.Thread, "run", run_with_gpu)
        yield
