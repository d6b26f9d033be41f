"""Writes the few ONNX messages that the importer needs. The numbers are those of onnx.proto."""

import struct
from collections.abc import Iterable, Mapping, Sequence

Attribute = int | float | str | Sequence[int]

_IR_VERSION = 10
_OPSETS = {"": 26, "ai.tenon": 1}


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _field(tag: int, *values: int | float | str | bytes) -> bytes:
    """A repeated field has several values, and a nested message is bytes."""
    encoded = []
    for value in values:
        if isinstance(value, int):
            encoded += [_varint(tag << 3), _varint(value)]
        elif isinstance(value, float):
            encoded += [_varint(tag << 3 | 5), struct.pack("<f", value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += [_varint(tag << 3 | 2), _varint(len(content)), content]
    return b"".join(encoded)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, float):
        content, kind = _field(2, value), 1
    elif isinstance(value, int):
        content, kind = _field(3, value), 2
    elif isinstance(value, str):
        content, kind = _field(4, value), 3
    else:
        content, kind = _field(8, *value), 7
    return _field(1, name) + content + _field(20, kind)


def node(
    name: str,
    operator: str,
    inputs: Iterable[str],
    outputs: Iterable[str],
    attributes: Mapping[str, Attribute],
) -> bytes:
    domain, _, op_type = operator.rpartition(".")
    wiring = _field(1, *inputs) + _field(2, *outputs) + _field(3, name) + _field(4, op_type)
    return wiring + _field(5, *map(_attribute, attributes, attributes.values())) + _field(7, domain)


def tensor(name: str, element_type: int, shape: Iterable[int], data: bytes) -> bytes:
    return _field(1, *shape) + _field(2, element_type) + _field(8, name) + _field(9, data)


def graph_input(name: str, element_type: int, shape: Iterable[int | str]) -> bytes:
    sizes = _field(1, *(_field(1 if isinstance(size, int) else 2, size) for size in shape))
    return _field(1, name) + _field(2, _field(1, _field(1, element_type) + _field(2, sizes)))


def model(
    nodes: Iterable[bytes],
    tensors: Iterable[bytes],
    inputs: Iterable[bytes],
    outputs: Iterable[str],
) -> bytes:
    graph = _field(1, *nodes) + _field(5, *tensors) + _field(11, *inputs)
    graph += _field(12, *(_field(1, name) for name in outputs))
    opsets = (_field(1, domain) + _field(2, version) for domain, version in _OPSETS.items())
    return _field(1, _IR_VERSION) + _field(7, graph) + _field(8, *opsets)
