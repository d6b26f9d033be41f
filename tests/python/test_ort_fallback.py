"""What tenon.ort leaves to the real package."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
from helpers import assert_close, python, random
from ort_programs import CPU, FEED, PICK, X, errors, model, ports, session
from tenon import ort

# It is ONNX Runtime's example of how to write an operator, and gives its input back.
REFUSED = "g (float[n,3] x) => (float[n,3] y) { y = com.microsoft.SampleOp(x) }"
WEIGHTED = "g (float[n,3] x) => (float[n,3] y) <float[3] w = {1,2,3}> { y = Add(x, w) }"
# ONNX Runtime lets any shape in for a scalar, and Tenon does not.
SCALED = "g (float[n,3] x, float k) => (y) { y = Mul(x, k) }"
ODD = {"x": X, "k": X[1]}

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def allow_fallback(monkeypatch, tmp_path):
    monkeypatch.delenv("TENON_ORT_FALLBACK")
    monkeypatch.chdir(tmp_path)


def on_real(reason, *args, **kwargs):
    """A session that has said once why it runs on the real package."""
    with pytest.warns(ort.FallbackWarning, match=reason) as caught:
        s = ort.InferenceSession(*args, **kwargs)
    assert [warning.filename for warning in caught] == [__file__]
    assert s._model is None
    return s


def as_bytes(text):
    return model(text).SerializeToString()


def test_a_refused_model_serves_the_whole_interface():
    s = on_real("SampleOp", as_bytes(REFUSED))
    assert ports(s) == ports(session(onnxruntime, REFUSED))
    assert (s.get_providers(), s.get_modelmeta().graph_name) == ([CPU], "g")
    x, y = ort.OrtValue.ortvalue_from_numpy(X), ort.OrtValue.ortvalue_from_shape_and_type((2, 3), 1)
    binding = ort.IOBinding(s)
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    s.run_with_iobinding(binding)
    (value,) = s.run_with_ort_values(None, {"x": x})
    assert isinstance(value, ort.OrtValue) and isinstance(binding, ort.IOBinding)
    assert_close([*s.run(None, {"x": x}, ort.RunOptions()), y.numpy(), value.numpy()], [X] * 3)
    assert_close(session(ort, WEIGHTED).run(None, {"x": value}), [X + np.float32([1, 2, 3])])
    assert len(s.get_input_memory_infos()) == 1


def test_a_member_that_tenon_lacks_opens_the_real_session():
    s = session(ort, PICK)
    with pytest.warns(ort.FallbackWarning, match="_sess"):
        assert [x.name for x in s._sess.inputs_meta] == list(FEED)
    assert len(s.get_output_memory_infos()) == 2 and s._model


def test_the_real_packages_errors_are_tenons_too():
    s, options = on_real("SampleOp", as_bytes(REFUSED)), ort.RunOptions()
    options.terminate = True
    unknown = as_bytes(REFUSED.replace("com.microsoft.SampleOp", "Foo"))
    for kind, cause, action in (
        (errors(onnxruntime).InvalidArgument, "rank", lambda: s.run(None, {"x": X[0]})),
        (errors(onnxruntime).Fail, "terminate", lambda: s.run(None, {"x": X}, options)),
        (ValueError, "missing", lambda: s.run(None, {})),
        (errors(onnxruntime).InvalidGraph, "Tenon: .*Foo", lambda: ort.InferenceSession(unknown)),
    ):
        with pytest.raises(kind, match=cause) as caught:
            action()
        assert isinstance(caught.value, tenon.Error)


def test_either_setting_switches_it_off(monkeypatch):
    monkeypatch.setenv("TENON_ORT_FALLBACK", "0")
    with pytest.raises(tenon.Error, match=r"(?s)SampleOp.*switched off"):
        session(ort, REFUSED)
    onnx.save(model(REFUSED), "m.onnx")
    script = """
        import pytest, tenon.ort
        tenon.ort.install(fallback=True)
        import onnxruntime
        with pytest.warns(tenon.ort.FallbackWarning):
            onnxruntime.InferenceSession("m.onnx")
        tenon.ort.install(fallback=False)
        with pytest.raises(tenon.Error, match="switched off"):
            onnxruntime.InferenceSession("m.onnx")
    """
    python(script)


def test_without_the_real_package_the_error_says_so():
    onnx.save(model(PICK), "m.onnx")
    script = """
        import sys, pytest
        sys.modules["onnxruntime"] = None
        import tenon.ort as ort
        options = ort.SessionOptions()
        options.enable_profiling = True
        options.register_custom_ops_library("ops.so")
        with pytest.raises(ort.Fail, match="enable_profiling, register_custom.*not installed"):
            ort.InferenceSession("m.onnx", options)
        with pytest.raises(Exception, match="ModelCompiler needs the onnxruntime package"):
            ort.ModelCompiler(options, "m.onnx")
    """
    python(script)


def test_options_that_write_files(tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.enable_profiling, options.optimized_model_filepath = True, "m.ort"
    s = on_real("enable_profiling, optimized_model_filepath", as_bytes(PICK), options)
    expected = s.run(None, FEED)
    assert json.loads((tmp_path / s.end_profiling()).read_text())
    for source in ("m.ort", (tmp_path / "m.ort").read_bytes()):
        assert_close(on_real("ORT format", source).run(None, FEED), expected)


def test_initializers_from_the_options():
    weights, source = np.float32([7, 8, 9]), model(WEIGHTED)
    shared, external = ort.SessionOptions(), ort.SessionOptions()
    shared.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(weights))
    external.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(weights)])
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(X[0], "w"))
    onnx.save(source, "m.onnx", save_as_external_data=True, size_threshold=0)
    for reason, s, options in (
        ("add_init", as_bytes(WEIGHTED), shared),
        ("external", "m.onnx", external),
    ):
        assert_close(on_real(reason, s, options).run(None, {"x": X}), [X + weights])


def test_config_entries_and_options_that_cannot_be_read():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.strict_shape_type_inference", "1")
    on_real("session.strict_shape_type_inference", as_bytes(PICK), options)
    on_real("cannot read options", as_bytes(PICK), onnxruntime.SessionOptions())
    source = model(PICK)
    onnx.helper.set_model_props(source, {"ort_config": '{"session_options": {}}'})
    on_real("ort_config", source.SerializeToString(), read_config_from_model=True)


def test_a_provider_that_only_the_real_package_has(monkeypatch):
    assert session(ort, PICK, providers=onnxruntime.get_available_providers())._model
    other = "OpenVINOExecutionProvider"
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [other, CPU])
    assert ort.get_available_providers()[-2:] == [other, CPU]
    assert session(ort, PICK, providers=[CPU, other])._model
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert session(ort, PICK, providers=[other, CPU])._model is None
    assert other in str(next(x.message for x in caught if x.category is ort.FallbackWarning))


def test_a_seed_makes_random_models_repeat():
    onnx.save(model("g (float[n,3] x) => (y) { y = RandomUniformLike(x) }"), "random.onnx")
    onnx.save(model(PICK), "plain.onnx")
    script = """
        import numpy as np, pytest, tenon.ort as ort
        def draw():
            ort.set_seed(3)
            with pytest.warns(ort.FallbackWarning, match="set_seed"):
                return ort.InferenceSession("random.onnx").run(None, {"x": [[0, 0, 0]]})
        assert np.array_equal(draw(), draw()) and ort.InferenceSession("plain.onnx")._model
    """
    python(script)


def test_only_the_runs_that_tenon_refuses_go_there(tmp_path, monkeypatch):
    onnx.save(model(SCALED), "m.onnx")
    options = ort.SessionOptions()
    s = ort.InferenceSession("m.onnx", options)
    options.add_free_dimension_override_by_name("n", 5)  # for the next model
    monkeypatch.chdir(tmp_path.parent)
    with pytest.warns(ort.FallbackWarning, match='input "k"'):
        assert_close(s.run(None, ODD), [X * X[1]])
    binding = s.io_binding()
    for name, value in ODD.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    s.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [X * X[1]])
    monkeypatch.setenv("TENON_ORT_FALLBACK", "0")
    assert_close(s.run(None, {"x": X, "k": np.array(2, np.float32)}), [X * 2])


def test_a_run_that_both_refuse_gives_no_warning():
    s = session(ort, PICK)
    with pytest.raises(errors(onnxruntime).InvalidArgument, match="out of data bounds"):
        s.run(None, FEED | {"at": [9]})


def test_a_file_that_has_changed_is_not_run():
    onnx.save(model(SCALED), "m.onnx")
    s = ort.InferenceSession("m.onnx")
    onnx.save(model(SCALED.replace("Mul(x, k)", "Sum(x, k, k)")), "m.onnx")
    with pytest.raises(tenon.Error, match='input "k"'):
        s.run(None, ODD)


def test_an_adapter_changes_the_run_that_it_is_active_in():
    s = session(ort, "g (float[n,3] x, float[3] w = {1,2,3}) => (y) { y = Add(x, w) }")
    written, adapter, options = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
    written.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(X[0])})
    written.export_adapter("w.onnx_adapter")
    adapter.Load("w.onnx_adapter")
    options.add_active_adapter(adapter)
    with pytest.warns(ort.FallbackWarning, match="add_active_adapter"):
        assert_close(s.run(None, {"x": X}, options), [X + X[0]])


def test_its_tools_write_the_same_files_after_install(tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_ORT_FALLBACK", "0")
    source = model("g (float[n,8] x) => (float[n,8] y) { a = MatMul(x, w) y = Tanh(a) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(random(8, 8), "w"))
    onnx.save(source, "m.onnx")
    script = """
        import os, sys, warnings, numpy as np, tenon.ort
        os.mkdir(sys.argv[1]), os.chdir(sys.argv[1])
        import onnxruntime.datasets
        if sys.argv[1] == "tenon":
            tenon.ort.install()
        warnings.simplefilter("error", tenon.ort.FallbackWarning)
        import onnxruntime.backend, onnxruntime.tools.onnx_model_utils
        from onnxruntime import quantization
        from pathlib import Path

        class Reader(quantization.CalibrationDataReader):
            feeds = iter([{"x": np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)}])
            def get_next(self):
                return next(self.feeds, None)

        quantization.quantize_dynamic("../m.onnx", "dynamic.onnx")
        quantization.quantize_static("../m.onnx", "static.onnx", Reader())
        onnxruntime.tools.onnx_model_utils.optimize_model(Path("../m.onnx"), Path("basic.onnx"))
        onnxruntime.ModelCompiler(onnxruntime.SessionOptions(), "../m.onnx").compile_to_bytes()
        assert onnxruntime.datasets.get_example
        prepared = onnxruntime.backend.prepare("../m.onnx")
        print(getattr(prepared._session, "_model", None) is not None)
    """
    assert [python(script, name) for name in ("real", "tenon")] == ["False\n", "True\n"]
    for name in ("dynamic.onnx", "static.onnx", "basic.onnx"):
        assert (tmp_path / "tenon" / name).read_bytes() == (tmp_path / "real" / name).read_bytes()
