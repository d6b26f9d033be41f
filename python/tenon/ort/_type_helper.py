"""The substitute for `onnxruntime.transformers.io_binding_helper`, which optimum imports."""

from typing import Any

from tenon.ort._errors import ArgumentError
from tenon.ort._types import BY_TENSOR_TYPE, ElementType


def _named(ort_type: str) -> ElementType:
    if ort_type not in BY_TENSOR_TYPE:
        raise ArgumentError(f"{ort_type} is not the type of a tensor")
    return BY_TENSOR_TYPE[ort_type]


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _named(ort_type).number

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        scalar: type = _named(ort_type).dtype.type
        return scalar

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, _named(ort_type).dtype.name)
