"""The peak resident memory of compiling large models, against their size."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import tenon
from measure import check, print_heading, print_row

WIDTH = 4096
# ONNX's own tools cannot write a larger file.
MAX_EMBEDDED_BYTES = 2_000_000_000
# Linux gives a child its parent's peak to start from, so a small parent does the measuring.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
COMPILE = "import sys, tenon; tenon.compile(sys.argv[1]).save(sys.argv[2])"
IDS = np.array([[3, 1, 2]])


def weights(total_bytes: float) -> Iterator[tuple[str, np.ndarray]]:
    """An embedding table of a quarter of the bytes, and square layers."""
    generator = np.random.default_rng(0)
    rows = int(total_bytes) // (4 * WIDTH)
    shapes = {"table": (rows // 4, WIDTH)}
    shapes |= {f"w{i}": (WIDTH, WIDTH) for i in range((rows - rows // 4) // WIDTH)}
    for name, shape in shapes.items():
        yield name, (generator.random(shape, np.float32) - 0.5) * (12 / WIDTH) ** 0.5


def write_model(path: Path, total_bytes: float, is_external: bool) -> np.ndarray:
    """The table is also the head, and a label repeats, which makes a second variant.

    Returns the logits of `IDS`.
    """
    tensors = []
    with path.with_name("weights").open("wb") as data:
        for name, weight in weights(total_bytes):
            if name == "table":
                table, hidden = weight, weight[IDS]
            else:
                hidden = hidden @ weight
            tensors.append(onnx.TensorProto(name=name, data_type=1, dims=weight.shape))
            if not is_external:
                tensors[-1].raw_data = weight.tobytes()
                continue
            tensors[-1].data_location = onnx.TensorProto.EXTERNAL
            tensors[-1].external_data.add(key="location", value="weights")
            tensors[-1].external_data.add(key="offset", value=str(data.tell()))
            weight.tofile(data)
    layers = len(tensors) - 1
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 20]>
        g (int64[1,n] ids, int64[1,n] offsets) => (logits) {{
          rows = Add(ids, offsets) x0 = Gather(table, rows) head = Transpose(table)
          {" ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))}
          logits = MatMul(x{layers}, head) }}""")
    model.graph.initializer.extend(tensors)
    onnx.save(model, path)
    return np.asarray(hidden @ table.T)


def measure(total_bytes: float, is_external: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, compiled = Path(folder, "model.onnx"), Path(folder, "model.tenon")
        expected = write_model(source, total_bytes, is_external)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        commands: dict[str, list[str | Path]] = {
            "tenon compile": ["tenon", "compile", source, "-o", compiled],
            "tenon.compile, save": [sys.executable, "-c", COMPILE, source, compiled],
        }
        for name, command in commands.items():
            start = time.perf_counter()
            peak = 1024 * int(subprocess.check_output([sys.executable, "-c", MEASURE, *command]))
            seconds = time.perf_counter() - start
            got = tenon.load(compiled).run({"ids": IDS, "offsets": 0 * IDS})["logits"]
            check(name, got, expected)
            megabytes = (f"{x / 1e6:.0f}" for x in (size, compiled.stat().st_size, peak))
            kind = "external" if is_external else "embedded"
            print_row(kind, name, *megabytes, f"{peak / size:.2f}x", f"{seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.3)
    total_bytes = parser.parse_args().gigabytes * 1e9
    columns = ("model, MB", ".tenon, MB", "peak, MB", "of the model", "seconds")
    print_heading("Compiling a large model with a tied embedding", "weights", "way", *columns)
    measure(total_bytes, is_external=True)
    measure(min(total_bytes, MAX_EMBEDDED_BYTES), is_external=False)


if __name__ == "__main__":
    main()
