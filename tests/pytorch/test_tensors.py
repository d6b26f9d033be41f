"""PyTorch's tensors on the CPU as a model's inputs and outputs, in types that NumPy lacks."""

import onnx.parser
import pytest
import torch

import tenon

TYPES = {
    "bfloat16": torch.bfloat16,
    "float8e4m3fn": torch.float8_e4m3fn,
    "float8e4m3fnuz": torch.float8_e4m3fnuz,
    "float8e5m2": torch.float8_e5m2,
    "float8e5m2fnuz": torch.float8_e5m2fnuz,
}


def model_from(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)


@pytest.mark.parametrize("name", TYPES)
def test_in_and_out(name):
    text = f"g ({name}[m,n] x) => (wide, y) {{ wide = Cast<to = 1>(x) y = Transpose(x) }}"
    model = tenon.compile(model_from(text))
    dense = torch.randn(4, 6, generator=torch.Generator().manual_seed(0)).to(TYPES[name])
    for x in (dense, dense.T, dense[1:, ::2], dense[:0]):
        out = torch.empty(x.T.shape, dtype=x.dtype)
        results = model.run({"x": x}, out={"y": out})
        assert results["y"] is out
        assert torch.equal(out.float(), x.T.float())
        assert torch.equal(torch.from_numpy(results["wide"]), x.float())


def test_a_tensor_is_used_where_it_lies():
    source = model_from("g (bfloat16[n] x) => (y) { y = Neg(x) }")
    x = torch.ones(5, dtype=torch.bfloat16)
    tenon.compile(source, alias={"y": "x"}).run({"x": x})
    assert x.tolist() == [-1] * 5


def test_the_wrong_type_is_refused():
    model = tenon.compile(model_from("g (float[n] x) => (y) { y = Neg(x) }"))
    with pytest.raises(tenon.Error, match=r"expected f32\[n\], got bf16\[2\]"):
        model.run({"x": torch.ones(2, dtype=torch.bfloat16)})


def test_lists_take_the_types_of_an_exported_program():
    class Scale(torch.nn.Module):
        def forward(self, x, factor):
            return x * factor

    program = torch.export.export(Scale(), (torch.ones(2), torch.ones(2)))
    model = tenon.compile(program, constants={"factor": [2, 3]})
    assert [y.tolist() for y in model.run({"x": [1, 2]}).values()] == [[2, 6]]
