"""Where a graph runs: on the GPU if any of its tensors lies there, and otherwise on the CPU."""

import ctypes
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.dlpack import to_dlpack

import tenon
from tenon._compile import make_options
from tenon._compiler import GraphBuilder

Device = Any

# The OpenMP runtime is among the libraries that PyTorch's extension depends on.
_FORK_JOIN = ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p).value or 0


def _devices_among(values: Iterable[Any]) -> set[Device]:
    devices = {x.device for x in tree_leaves(list(values)) if isinstance(x, torch.Tensor)}
    for device in devices:
        if device.type not in ("cpu", "cuda"):
            where = f'a tensor is on the device "{device}"'
            raise tenon.Error(f"Tenon runs on the CPU and on CUDA devices, but {where}")
    return devices


def device_of(values: Iterable[Any]) -> Device:
    gpus = [device for device in _devices_among(values) if device.type == "cuda"]
    if len(gpus) > 1:
        names = " and ".join(sorted(map(str, gpus)))
        raise tenon.Error(f"Tenon runs a graph on one GPU, but its tensors are on {names}")
    return gpus[0] if gpus else torch.device("cpu")


def device_of_graph(graph: Any) -> Device:
    """Tuples do not count, since the random seeds in attention's are traced on no real device."""
    values = (node.meta.get("val") for node in graph.nodes)
    return device_of(value for value in values if isinstance(value, torch.Tensor))


def as_constant(tensor: Any) -> Any:
    """The compiler reads constants on the host."""
    return to_dlpack(tensor.detach().cpu())


def _compiled(graph: GraphBuilder, options: dict[str, Any]) -> tenon.Model:
    return tenon.Model(graph.compile(make_options(options)))


def compile_for(device: Device, graph: GraphBuilder, options: dict[str, Any]) -> tenon.Model:
    """A `target` among the options has the last word."""
    if device.type == "cpu":
        return _compiled(graph, options)
    # A program can be exported on fake tensors, where there is no GPU.
    with tenon.using_gpu(device.index) if torch.cuda.is_available() else nullcontext():
        return _compiled(graph, options | {"target": options.get("target") or "cuda"})


def run_on(
    device: Device, model: tenon.Model, inputs: dict[str, Any], out: dict[str, Any], allocates: bool
) -> Mapping[str, Any]:
    """Takes DLPack capsules. Unless the model `allocates`, results go to `out` or an alias."""
    if device.type == "cuda":
        return model.run(inputs, out, stream=torch._C._cuda_getCurrentRawStream(device.index))
    if allocates:
        return model.run(inputs, out)
    model._model.run_on_openmp(_FORK_JOIN, inputs, out)
    return {}


def as_tensor(array: Any, dtype: Any) -> Any:
    """Of a result that a model allocated. PyTorch takes NumPy's bf16 only as integers."""
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
    return torch.from_dlpack(array)
