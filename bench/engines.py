"""Tenon and its peers behind one interface, each with its best settings for latency in f32."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Runner = Callable[[dict[str, Array]], Array]


def first_output(model: Any) -> Runner:
    """Takes a `tenon.Model`."""
    name = model.outputs[0].name
    return lambda inputs: model.run(inputs)[name]


# Each engine is imported where it is used, so that a process can measure one alone.
def tenon_runner(path: Path, threads: int) -> Runner:
    """Takes a .tenon file."""
    import tenon

    return first_output(tenon.load(path, threads=threads))


def onnxruntime_session(source: Path | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def onnxruntime_runner(path: Path, threads: int) -> Runner:
    session = onnxruntime_session(path, threads)
    return lambda inputs: session.run(None, inputs)[0]


def openvino_runner(path: Path, threads: int, precision: str = "f32") -> Runner:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
    }
    return request_runner(openvino.Core().compile_model(path, "CPU", settings))


def openvino_streams(path: Path, count: int) -> list[Runner]:
    """Its settings for throughput, with a runner for each of `count` callers."""
    import openvino

    settings = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": count,
        "NUM_STREAMS": count,
    }
    model = openvino.Core().compile_model(path, "CPU", settings)
    return [request_runner(model) for _ in range(count)]


def request_runner(model: Any) -> Runner:
    request = model.create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


PEERS: dict[str, Callable[[Path, int], Runner]] = {
    "ONNX Runtime": onnxruntime_runner,
    "OpenVINO": openvino_runner,
}
