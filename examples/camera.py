"""Compiles a classifier together with all that comes before and after it.

A camera's uint8 image of any size is cropped to its central square, resized, normalised and
classified, and the five likeliest classes come out. The compiler moves the Cast into the resize,
which reads the bytes where they lie, so no float copy of the image is made.

    python camera.py classifier.onnx INPUT_NAME photo.jpg
"""

import sys
from typing import Any

import numpy as np

import tenon

SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def camera_graph(classifier: Any, input_name: str, *, antialias: bool = False) -> tenon.Graph:
    """`classifier` takes f32[1,3,224,224]. OpenCV resizes without `antialias`, and Pillow with."""
    graph = tenon.Graph()
    image = graph.input("image", np.uint8, ["height", "width", 3])

    size = graph.op("Shape", image, end=2)
    side = graph.op("Min", *graph.op("Split", size, num_outputs=2, outputs=2))
    corner = (size - side) / 2
    square = graph.op("Slice", image, corner, corner + side, [0, 1])

    floats = graph.op("Cast", square, to=np.float32)
    sizes = [SIDE, SIDE, 3]
    small = graph.op("Resize", floats, None, None, sizes, mode="linear", antialias=antialias)
    pixels = (small / 255 - MEAN) / DEVIATION
    batch = graph.op("Unsqueeze", graph.op("Transpose", pixels, perm=[2, 0, 1]), [0])

    scores, *_ = graph.call(classifier, {input_name: batch}).values()
    likelihoods = graph.op("Softmax", graph.op("Reshape", scores, [-1]))
    best, classes = graph.op("TopK", likelihoods, [5], outputs=2)
    graph.output("classes", classes)
    graph.output("likelihoods", best)
    return graph


def main() -> None:
    from PIL import Image

    classifier, input_name, photo = sys.argv[1:]
    model = tenon.compile(camera_graph(classifier, input_name))
    results = model.run({"image": np.asarray(Image.open(photo).convert("RGB"))})
    for number, likelihood in zip(results["classes"], results["likelihoods"], strict=True):
        print(f"class {number}: {likelihood:.1%}")


if __name__ == "__main__":
    main()
