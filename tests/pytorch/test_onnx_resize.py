"""`interpolate`, as each of PyTorch's exporters writes it to ONNX, against eager mode."""

import io

import pytest
import torch
from torch import nn

import tenon

# The model holds a scale in f32, and eager mode in f64. These are among the scales and widths at
# which both give one answer.
TARGETS = [
    *({"scale_factor": (1.0, scale)} for scale in (0.2, 1 / 3, 0.7, 0.9, 1.1, 1.7)),
    *({"size": (4, width)} for width in (7, 37)),
]
WIDTHS = [10, 14, 15, 21, 33, 64, 100]
MODES = [
    {"mode": "nearest"},
    {"mode": "bilinear"},
    {"mode": "bilinear", "align_corners": True},
    {"mode": "bicubic"},
]


class Resizes(nn.Module):
    def forward(self, x):
        return [nn.functional.interpolate(x, **to, **mode) for mode in MODES for to in TARGETS]


def by_tracing(x):
    file = io.BytesIO()
    sizes = {"x": {3: "width"}}
    torch.onnx.export(Resizes(), (x,), file, dynamo=False, input_names=["x"], dynamic_axes=sizes)
    return file.getvalue()


def by_dynamo(x):
    sizes = [{3: torch.export.Dim.DYNAMIC}]
    program = torch.onnx.export(Resizes().eval(), (x,), dynamic_shapes=sizes, verbose=False)
    return program.model_proto.SerializeToString()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("export", [by_tracing, by_dynamo])
def test_sizes_and_pixels_are_those_of_eager_mode(export):
    model = tenon.compile(export(torch.randn(1, 1, 4, 100)))
    for width in WIDTHS:
        x = torch.randn(1, 1, 4, width)
        got = [torch.from_numpy(y) for y in model.run({"x": x.numpy()}).values()]
        # Eager mode rounds coordinates in another order, which moves one near 100 by 1e-5.
        torch.testing.assert_close(got, Resizes()(x), rtol=0, atol=1e-4)
