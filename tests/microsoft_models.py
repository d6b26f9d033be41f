"""Models of one of ONNX Runtime's own operators, and data for them."""

import numpy as np
import onnx
import pytest

from helpers import model_from


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def u8(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def i8(*shape):
    """Small enough that no x86 instruction of ONNX Runtime's saturates."""
    return integers(-60, 60, *shape, dtype=np.int8)


def case(op, *operands, outputs="y", domain="com.microsoft", **attributes):
    """The first operand is the model's input, and the rest are constants. `_` skips an output."""
    names = ["" if value is None else f"in{i}" for i, value in enumerate(operands)]
    results = ["" if name == "_" else name for name in outputs.split()]
    x = np.asarray(operands[0])
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [make.make_tensor_value_info("in0", make.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [make.make_empty_tensor_value_info(name) for name in results if name],
        [
            onnx.numpy_helper.from_array(np.asarray(value), name)
            for name, value in zip(names[1:], operands[1:], strict=True)
            if name
        ],
    )
    opsets = [make.make_opsetid("", 14), make.make_opsetid(domain or "com.microsoft", 1)]
    return pytest.param(make.make_model(graph, opset_imports=opsets, ir_version=10), x, id=op)


def microsoft_model(text, **weights):
    model = model_from(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model
