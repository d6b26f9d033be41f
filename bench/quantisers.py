"""The peers' own quantisers, each at its recommended settings. Their files are cached."""

import contextlib
import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization

from catalog import cache_folder
from engines import Array

Feeds = list[dict[str, Array]]


def cached(name: str, write: Callable[[Path], object]) -> Path:
    path = cache_folder() / name
    if not path.exists():
        unfinished = path.with_stem(f"{path.stem}.partial")
        write(unfinished)
        for file in path.parent.glob(f"{unfinished.stem}.*"):
            file.rename(file.with_stem(path.stem))
    return path


def onnxruntime_static(name: str, source: Path, samples: Feeds) -> Path:
    def write(path: Path) -> None:
        model = onnx.load(source)
        # Scales for each channel need opset 13, and weights must be initializers.
        if model.opset_import[0].version < 13:
            model = onnx.version_converter.convert_version(model, 13)
        quantization.quant_pre_process(model, path, skip_symbolic_shape=True)
        reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
        quantization.quantize_static(
            onnx.load(path),
            path,
            reader,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )

    return cached(f"{name}-qdq.onnx", write)


def onnxruntime_dynamic(name: str, source: Path) -> Path:
    def write(path: Path) -> None:
        model = onnx.load(source)
        del model.graph.value_info[:]
        quantization.quantize_dynamic(model, path)

    return cached(f"{name}-dynamic.onnx", write)


def onnxruntime_4_bits(name: str, source: Path) -> Path:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def write(path: Path) -> None:
        logging.disable(logging.INFO)
        quantiser = MatMulNBitsQuantizer(str(source), block_size=32, accuracy_level=4)
        quantiser.process()
        quantiser.model.save_model_to_file(str(path))

    return cached(f"{name}-4-bits.onnx", write)


def openvino_static(name: str, source: Path, samples: Feeds, is_transformer: bool) -> Path:
    def write(path: Path) -> None:
        import nncf
        import openvino

        nncf.set_log_level(logging.ERROR)
        kind = nncf.ModelType.TRANSFORMER if is_transformer else None
        model = openvino.Core().read_model(source)
        with contextlib.redirect_stdout(sys.stderr):
            quantised = nncf.quantize(model, nncf.Dataset(samples), model_type=kind)
        openvino.save_model(quantised, path, compress_to_fp16=False)

    return cached(f"{name}-nncf.xml", write)
