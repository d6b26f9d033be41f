"""The models in cases/, each built around a mistake that an optimiser can make."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon

CASES = sorted(path.parent for path in Path(__file__).parent.glob("cases/*/model.onnx"))


def tensors(folder, pattern):
    protos = [onnx.load_tensor(path) for path in sorted(folder.glob(pattern))]
    return {proto.name: onnx.numpy_helper.to_array(proto).copy() for proto in protos}


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, opt_level):
    model = tenon.compile(case / "model.onnx", opt_level=opt_level)
    data_sets = sorted(case.glob("test_data_set_*"))
    assert data_sets
    for folder in data_sets:
        inputs = tensors(folder, "input_*.pb")
        outputs = model.run(inputs)
        for name, expected in tensors(folder, "output_*.pb").items():
            np.testing.assert_allclose(outputs[name], expected, rtol=1e-3, atol=1e-5, strict=True)
        for name, original in tensors(folder, "input_*.pb").items():
            np.testing.assert_array_equal(inputs[name], original)
