"""Tenon as an ONNX backend. Unlike the rest of the package, this module needs `onnx`.

import tenon.backend

outputs = tenon.backend.prepare(model).run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import tenon


class Prepared(base.BackendRep):
    """A compiled model."""

    def __init__(self, model: tenon.Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [output.name for output in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list of the required inputs in order, or the only one."""
        outputs = self.model._run_on(lambda: self._by_name(inputs, kwargs))
        return self._outputs(*(outputs[info.name] for info in self.model.outputs))

    def _by_name(self, inputs: Any, options: dict[str, Any]) -> Mapping[str, Any]:
        if options:
            raise tenon.Error(f"unknown option {next(iter(options))}; give options to `prepare`")
        if isinstance(inputs, Mapping):
            return inputs
        arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
        names = [info.name for info in self.model.inputs]
        if len(arrays) != len(names):
            raise tenon.Error(f"the model takes {len(names)} inputs, not {len(arrays)}")
        return dict(zip(names, arrays, strict=True))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """The keywords are the options of `tenon.compile`."""
        if not cls.supports_device(device):
            raise tenon.Error(f"the device {device} is not supported; use CPU")
        for tolerance in ("rtol", "atol"):  # ONNX's test runner passes its own settings along
            kwargs.pop(tolerance, None)
        return Prepared(tenon.compile(model, **kwargs))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on a list of arrays, at `opset_version` or else the newest opset."""
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise tenon.Error(f"the node takes {len(names)} inputs, not {len(inputs)}")
        arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True)}
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in arrays.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        return cls.run_model(
            onnx.helper.make_model(graph, opset_imports=opsets), arrays, device, **kwargs
        )


# ONNX's tools take either a class or a module as the backend.
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
