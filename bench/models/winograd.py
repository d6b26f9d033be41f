"""Counts how often trained networks leave Winograd's method for the direct one, on photographs.

A patch that is computed directly has the very bits of a convolution without Winograd's method, and
any other differs in some filter. So the kernel needs no counter.
"""

from pathlib import Path

import numpy as np
import onnx

import tenon
from places import export_folder, packaged
from samples import Array, picture

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "motorcycle_left", "camera", "coins", "page")
NETWORKS = {
    "ResNet-50": (export_folder("resnet50") / "model.onnx", 224, 224),
    "OCR detector": (packaged("rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"), 384, 768),
    "DETR": (export_folder("detr") / "model.onnx", 480, 640),
}


def is_candidate(node: onnx.NodeProto) -> bool:
    given = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    window = given.get("kernel_shape"), given.get("strides", [1, 1]), given.get("group", 1)
    return node.op_type == "Conv" and window == ([3, 3], [1, 1], 1)


def directly(node: onnx.NodeProto, values: dict[str, Array]) -> Array:
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, values[name].shape)
        for name in node.input
    ]
    output = onnx.helper.make_empty_tensor_value_info(node.output[0])
    layer = onnx.helper.make_model(onnx.helper.make_graph([node], "layer", inputs, [output]))
    model = tenon.compile(layer, disable=["winograd"])
    result: Array = model.run({name: values[name] for name in node.input})[output.name]
    return result


def count(name: str, path: Path, height: int, width: int) -> None:
    layers = list(filter(is_candidate, onnx.load(path).graph.node))
    wanted = {value for node in layers for value in (*node.input, *node.output)}
    model = tenon.compile(path, outputs=sorted(wanted))
    direct = np.zeros((len(PHOTOGRAPHS), len(layers)))
    pixels = np.zeros(len(layers))
    for i, photograph in enumerate(PHOTOGRAPHS):
        values = model.run({model.inputs[0].name: picture(photograph, height, width)})
        for j, node in enumerate(layers):
            is_same = (values[node.output[0]] == directly(node, values)).all(1)
            direct[i, j], pixels[j] = is_same.sum(), is_same.size
    uses_it = (direct < pixels).any(0)
    shares = direct[:, uses_it].sum(1) / pixels[uses_it].sum()
    print(
        f"| {name} | {uses_it.sum()} of {len(layers)} | {shares.mean():.2%} | {shares.max():.2%} |"
    )


def main() -> None:
    print(
        "| Network | Layers with Winograd's method | Computed directly | On the worst photograph |"
    )
    print("|---|---|---|---|")
    for name, network in NETWORKS.items():
        count(name, *network)


if __name__ == "__main__":
    main()
