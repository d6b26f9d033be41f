"""Names in a model are bytes, and Python shows them whatever they hold."""

import tenon
from helpers import assert_close, model_from, random


def test_bytes_that_are_not_utf8_are_escaped():
    source = model_from("g (float[nQQ] x) => (yQQ) { [negateQQ] yQQ = Neg(x) }")
    source.metadata_props.add(key="keyQQ", value="valueQQ")
    model = tenon.compile(source.SerializeToString().replace(b"QQ", b"\xff!"))
    x = random(3)
    assert model.inputs[0].shape == (r"n\xff!",)
    assert model.outputs[0].name == r"y\xff!"
    assert model.metadata == {r"key\xff!": r"value\xff!"}
    assert model.session().profile({"x": x})[0].nodes == [r"negate\xff!"]
    assert_close(model.run({"x": x})[r"y\xff!"], -x)
