"""Programs for ONNX Runtime. Each takes the module, and returns plain data on what it has seen."""

import copy
import importlib.metadata
import importlib.util
import pickle
import queue
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

CPU = "CPUExecutionProvider"
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
FEED = {"x": X, "at": np.array([1, 0, 1])}
PICK = """g (float[n,3] x, int64[k] at) => (float[n,3] y, float[k,3] rows) {
    y = Relu(x) rows = Gather(x, at) }"""
ENDLESS = """g (int64 count, float[2] x) => (float[2] y) {
    y = Loop(count, , x) <body = b (int64 i, bool go, float[2] a) => (bool more, float[2] b) {
        more = Identity(go) b = Sin(a) }> }"""
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def model(text, ir_version=10):
    opsets = '"": 18, "ai.onnx.ml": 3, "com.microsoft": 1'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]> {text}")


def session(ort, source, *args, **kwargs):
    source = model(source) if isinstance(source, str) else source
    return ort.InferenceSession(source.SerializeToString(), *args, **kwargs)


def ports(s):
    lists = s.get_inputs(), s.get_outputs(), s.get_overridable_initializers()
    return [[(x.name, x.type, x.shape, str(x)) for x in args] for args in lists]


def raises(kind, action, *args, **kwargs):
    try:
        action(*args, **kwargs)
    except kind:
        return True
    return False


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


@program
def declarations(ort):
    texts = [
        "(float[n,?,3] x) => (float[a,b,c] y) { y = Relu(x) }",
        "(float[n,?,3] x) => (float[?,?,?] y) { y = Relu(x) }",
        "(float[?,m] x, float16[?] z) => (float[] y, w) { y = Relu(x) w = Identity(z) }",
        "(float[n,?,3] x) => (y) { y = Concat<axis=0>(x, x) }",
        "(float[n,3] x) => (float[n,5] y) { y = Relu(x) }",
        "(float[n,3] x) => (float[n] y) { y = Relu(x) }",
        "(float[n,3] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }",
        "(float[] x) => (float[] y) { y = Relu(x) }",
        "(map(int64,float) x) => (float[1,n] y) { y = ai.onnx.ml.CastMap(x) }",
        "(double x, string[n] s) => (y, t) { y = Neg(x) t = Identity(s) }",
        "(seq(float[n,3]) x, optional(int8[2]) z) => (y, w) { y = Identity(x) w = Identity(z) }",
        "(float[n,2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[1,2]>(x) }",
        '(float[n,2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_strings=["a","b"]>(x) }',
    ]
    return [ports(session(ort, "g " + text)) for text in texts]


@program
def defaults(ort):
    text = "g (float[n,3] x, float[3] w = {1,2,3}) => (float[n,3] y) { y = Add(x, w) }"
    s = session(ort, text)
    runs = [s.run(None, {"x": X} | more) for more in ({}, {"w": X[1]}, {"w": None})]
    return ports(s), ports(session(ort, model(text, ir_version=3))), runs


@program
def metadata(ort):
    bare, full = model(PICK), model(PICK)
    full.producer_name, full.domain, full.doc_string = "maker", "org.example", "what it is"
    full.model_version, full.graph.doc_string = 7, "how it works"
    onnx.helper.set_model_props(full, {"character": "é\nb"})
    found = [session(ort, source).get_modelmeta() for source in (bare, full)]
    return [{name: getattr(x, name) for name in dir(x) if name[0] != "_"} for x in found]


@program
def private_attributes(ort):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.onnx")
        onnx.save(model(PICK), path)
        from_file, from_bytes = ort.InferenceSession(path), ort.InferenceSession(path.read_bytes())
        sources = from_file._model_path == str(path), from_bytes._model_bytes == path.read_bytes()
    from_file.get_inputs()[0].shape[0] = 1
    return (
        (*sources, from_file._model_bytes, from_bytes._model_path, from_file._providers),
        [x.shape for x in from_file._inputs_meta + from_file._outputs_meta],
        from_file._sess_options.intra_op_num_threads,
        ("x" in from_file.get_inputs(), isinstance(from_file.get_inputs()[0], ort.NodeArg)),
        (from_file.end_profiling(), from_file.get_tuning_results(), hasattr(from_file, "other")),
    )


@program
def runs(ort):
    s = session(ort, PICK)
    seen = [s.run(names, FEED) for names in (None, [], ["rows"], ("rows", "y", "y"))]
    for more in ({"at": [0.7, 1.2]}, {"at": []}, {"x": list(X)}, {"x": np.asfortranarray(X)}):
        seen.append(s.run(["rows"], FEED | more))
    strings = session(ort, "g (string[n] x) => (y) { y = Identity(x) }")
    for x in (["a", 1], np.array(["a", np.nan, None], object), np.array(["é", "bc"])):
        seen.append(strings.run(None, {"x": x}))
    return seen


@program
def failures(ort):
    s, kinds = session(ort, PICK), errors(ort)
    cases = [
        (ValueError, None, {"x": X}),
        (kinds.InvalidArgument, None, FEED | {"other": X}),
        (kinds.InvalidArgument, None, FEED | {"x": X.astype(float)}),
        (kinds.InvalidArgument, None, FEED | {"x": X[0]}),
        (kinds.InvalidArgument, None, FEED | {"x": X[:, :2]}),
        (kinds.InvalidArgument, None, FEED | {"at": [9]}),
        (kinds.InvalidArgument, ["other"], FEED),
        (RuntimeError, None, FEED | {"x": [[1], [2, 3]]}),
        (AttributeError, None, [X]),
    ]
    return [raises(kind, s.run, names, feed) for kind, names, feed in cases] + [
        raises(kinds.NoSuchFile, ort.InferenceSession, "no such model.onnx"),
        raises(kinds.InvalidProtobuf, ort.InferenceSession, b"no model"),
        raises(kinds.InvalidGraph, session, ort, "g (float[2] x) => (float[2] y) { y = Foo(x) }"),
        raises(TypeError, ort.InferenceSession, 3),
        raises(RuntimeError, ort.SessionOptions().get_session_config_entry, "key"),
        raises(RuntimeError, ort.RunOptions().get_run_config_entry, "key"),
        raises(AttributeError, setattr, ort.SessionOptions(), "threads", 1),
    ]


@program
def free_sizes(ort):
    source = model("""g (float[n,3] x, float[?,k] z, float[?] v) => (float[m,3] y, w, u) {
        y = Relu(x) w = Relu(z) u = Relu(v) }""")
    for port in source.graph.input[1:]:
        port.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("of_another_model", 5)
    options.add_free_dimension_override_by_denotation("data_batch", 3)
    s = session(ort, source, options)
    feed = {"x": X, "z": X.T, "v": X[0]}
    wrong = [{"x": X[:1]}, {"v": X[:, 0]}, {"z": X}]
    refused = [raises(errors(ort).InvalidArgument, s.run, None, feed | x) for x in wrong]
    return ports(s), s.run(None, feed), refused


@program
def harmless_options(ort):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_provider(CPU, {})
    s = session(ort, PICK, options, disabled_optimizers=["ConstantFolding"])
    options.enable_cpu_mem_arena = True
    run_options = ort.RunOptions()
    run_options.add_run_config_entry("key", "value")
    kept = s.get_session_options()
    return (
        (kept.enable_cpu_mem_arena, int(kept.graph_optimization_level), options.has_providers()),
        kept.get_session_config_entry("session.intra_op.allow_spinning"),
        run_options.get_run_config_entry("key"),
        s.run(None, FEED, run_options),
    )


@program
def providers(ort):
    seen = []
    for wanted in (
        None,
        [],
        [(CPU, {"key": 1})],
        ["CoreMLExecutionProvider"],
        [("TensorrtExecutionProvider", {"device_id": 0}), "CUDAExecutionProvider", CPU],
        ["NoSuchExecutionProvider"],
    ):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            s = session(ort, PICK, providers=wanted)
        s.set_providers([CPU])
        seen.append((s.get_providers(), s.get_provider_options(), bool(caught), s.run(["y"], FEED)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seen.append(session(ort, PICK, providers=[CPU], provider_options=[{}, {}]).get_providers())
        for kind, wanted in ((RuntimeError, ["NoSuchExecutionProvider"]), (ValueError, [3])):
            seen.append(raises(kind, session, ort, PICK, providers=wanted, enable_fallback=False))
    return seen


@program
def terminate(ort):
    s, options = session(ort, ENDLESS), ort.RunOptions()
    feed = {"count": np.array(2), "x": X[0, :2]}
    options.terminate = True
    before = raises(errors(ort).Fail, s.run, None, feed, options)
    options.terminate = False
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    during = raises(errors(ort).Fail, s.run, None, feed | {"count": np.array(2**60)}, options)
    cancelled = ort.SessionOptions()
    cancelled.set_load_cancellation_flag(True)
    load = raises(errors(ort).ModelLoadCanceled, session, ort, PICK, cancelled)
    return before, during, load, s.run(None, feed)


@program
def run_async(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    s, caller = session(ort, PICK, options), threading.current_thread()

    def callback(results, data, error):
        answers.put((data, results, bool(error), threading.current_thread() is caller))

    feeds = [FEED, FEED | {"at": np.array([9])}, FEED | {"at": np.array([0])}]
    for number, feed in enumerate(feeds):
        s.run_async(["rows"], feed, callback, number)
    seen = sorted((answers.get(timeout=60) for _ in feeds), key=lambda answer: answer[0])
    return seen, raises(ValueError, s.run_async, None, {}, callback, None)


def facts(value):
    kinds = value.is_tensor(), value.is_tensor_sequence(), value.is_sparse_tensor()
    if not value.is_tensor():
        return kinds, value.data_type()
    size = value.element_type(), value.shape(), value.tensor_size_in_bytes()
    return kinds, value.data_type(), size, value.device_name(), value.__dlpack_device__()


@program
def values(ort):
    make, x = ort.OrtValue, X.copy()
    shared = make.ortvalue_from_numpy(x)
    shared.update_inplace(X.T * 2)
    fresh = make.ortvalue_from_shape_and_type([2, 3], np.float32)
    fresh.update_inplace(shared)
    lent = make.from_dlpack(x)
    bf16 = make.ortvalue_from_numpy_with_onnx_type(np.ones(2, np.uint16), 16)
    others = [make.ortvalue_from_shape_and_type((0, 2), number) for number in (7, 9, 17)]
    split = session(ort, "g (float[n,3] x) => (y, z) { y = SplitToSequence(x) z = Neg(x) }")
    results = split.run_with_ort_values(None, {"x": shared})
    count = session(ort, "g (seq(float[?,3]) x) => (y) { y = SequenceLength(x) }")
    return (
        [facts(value) for value in (shared, fresh, lent, bf16, *others, *results)],
        [value.data_ptr() == x.ctypes.data for value in (shared, fresh, lent)],
        [x, np.asarray(fresh).copy(), results[1].numpy().copy(), np.from_dlpack(fresh).copy()],
        make.ortvalue_from_numpy(X.T).numpy().copy(),
        count.run_with_ort_values(None, {"x": results[0]})[0].numpy().copy(),
        split.run(["z"], {"x": lent}),
        raises(RuntimeError, shared.update_inplace, X[0]),
    )


@program
def devices(ort):
    made = [ort.OrtDevice.make(name, 1) for name in ("cpu", "cuda", "gpu", "npu", "dml", "webgpu")]
    return [(x.device_id(), x.device_type(), x.device_vendor_id()) for x in made]


@program
def bound_buffers(ort):
    s, x = session(ort, PICK), X.copy()
    y, rows = np.zeros_like(X), np.zeros((3, 3), np.float32)
    binding = s.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("at", FEED["at"])
    binding.bind_ortvalue_output("rows", ort.OrtValue.ortvalue_from_numpy(rows))
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    seen = []
    for _ in range(2):
        binding.synchronize_inputs()
        s.run_with_iobinding(binding)
        binding.synchronize_outputs()
        seen.append((y.copy(), rows.copy(), binding.copy_outputs_to_cpu()))
        x += 2
    addresses = [value.data_ptr() for value in binding.get_outputs()]
    return seen, addresses == [rows.ctypes.data, y.ctypes.data], isinstance(binding, ort.IOBinding)


@program
def outputs_without_buffers(ort):
    s = session(ort, PICK)
    binding = ort.IOBinding(s)
    seen = [raises(RuntimeError, s.run_with_iobinding, binding)]
    binding.bind_output("rows")
    binding.bind_cpu_input("x", X)
    seen += [
        binding.get_outputs()[0].has_value(),
        raises(RuntimeError, s.run_with_iobinding, binding),
    ]
    for at in ([0, 1], [1, 1]):
        binding.bind_cpu_input("at", np.array(at))
        s.run_with_iobinding(binding)
        seen.append(binding.get_outputs()[0].numpy())  # which the second run writes again
    binding.bind_cpu_input("at", np.array([0]))
    seen.append(raises(RuntimeError, s.run_with_iobinding, binding))
    binding.clear_binding_outputs()
    binding.bind_output("rows")
    s.run_with_iobinding(binding)
    seen.append(raises(ValueError, session(ort, PICK).run_with_iobinding, binding))
    return copy.deepcopy(seen), binding.copy_outputs_to_cpu()


@program
def empty_buffer_without_an_address(ort):
    s = session(ort, PICK)
    binding = s.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_input("at", "cpu", 0, np.int64, [0], 0)
    binding.bind_output("rows")
    s.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@program
def state_in_one_buffer(ort):
    s = session(ort, "g (float[2,3] past) => (float[2,3] present) { present = Add(past, past) }")
    state, binding = ort.OrtValue.ortvalue_from_numpy(X.copy()), s.io_binding()
    binding.bind_ortvalue_input("past", state)
    binding.bind_ortvalue_output("present", state)
    for _ in range(3):
        s.run_with_iobinding(binding)
    return state.numpy().copy()


@program
def subclass(ort):
    class Reopening(ort.InferenceSession):
        def __init__(self, source):
            super().__init__(source, providers=[CPU])
            self._model = self._options = self._inputs = source

        def __getstate__(self):
            return self._model

        def __setstate__(self, source):
            self.__init__(source)

    return copy.deepcopy(Reopening(model(PICK).SerializeToString())).run(None, FEED)


@program
def package(ort):
    from onnxruntime.capi import _pybind_state, onnxruntime_inference_collection

    level, error = ort.GraphOptimizationLevel.ORT_ENABLE_ALL, _pybind_state.Fail("why")
    things = level, error, ort.InferenceSession, ort.get_device
    enums = "GraphOptimizationLevel ExecutionMode ExecutionOrder OrtMemType OrtAllocatorType"
    return (
        (ort.__version__, ort.get_version_string(), importlib.metadata.version("onnxruntime")),
        [importlib.util.find_spec(x).name for x in ("onnxruntime", "onnxruntime.capi")],
        [type(pickle.loads(pickle.dumps(x))) is type(x) for x in things],
        isinstance(session(ort, PICK), onnxruntime_inference_collection.InferenceSession),
        [{k: int(x) for k, x in getattr(ort, name).__members__.items()} for name in enums.split()],
    )


def public_names(ort):
    s = session(ort, PICK)
    owners = {
        "": ort,
        "errors": errors(ort),
        "session": s,
        "binding": s.io_binding(),
        "options": ort.SessionOptions(),
        "run options": ort.RunOptions(),
        "value": ort.OrtValue.ortvalue_from_numpy(X),
        "device": ort.OrtDevice.make("cpu", 0),
    }
    return {key: {name for name in dir(x) if name[0] != "_"} for key, x in owners.items()}
