"""What the rules find in the transformers, how long they take, and how that grows with the graph.

It needs the `tenon` command on the PATH, and the exports that bench/export.py makes.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import tenon
from catalog import MODELS, load_sample, model_path
from measure import print_row

LATE_STAGES = ("plan_casts", "layout", "choose_algorithms", "pack")
RULE_STAGES = ("simplify", "fuse_patterns", *LATE_STAGES)
# Up to the last stage of rules, in the order of a compile.
EARLY_PASSES = "dead_code,cse,fold_constants,simplify,cse,fuse_patterns,decompose"
PASSES = ",".join([EARLY_PASSES, *LATE_STAGES])
FUSIONS = ("layer_norm", "gelu", "attention")
# An encoder layer with every formula written out. Each @ becomes the layer's number.
LAYER = """
    q@ = MatMul(IN, w) k@ = MatMul(IN, w2) kt@ = Transpose<perm=[0,2,1]>(k@) qk@ = MatMul(q@, kt@)
    sc@ = Mul(qk@, half) sm@ = Softmax(sc@) at@ = MatMul(sm@, IN) up@ = MatMul(at@, w)
    u@ = Div(up@, root2) t@ = Erf(u@) g@ = Add(t@, one) p@ = Mul(up@, g@) a@ = Mul(p@, half)
    r@ = Add(a@, IN) m@ = ReduceMean<axes=[-1]>(r@) d@ = Sub(r@, m@) sq@ = Pow(d@, two)
    v@ = ReduceMean<axes=[-1]>(sq@) e@ = Add(v@, eps) s@ = Sqrt(e@) n@ = Div(d@, s@)
    ng@ = Mul(n@, row) x@ = Add(ng@, row)
"""


def rule_milliseconds(path: Path, repeats: int) -> float:
    """The best of `repeats` runs."""
    command = ["tenon", "opt", str(path), "--passes", PASSES, "--elide", "--time"]
    totals = []
    for _ in range(repeats):
        times = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        lines = [line.split() for line in times.splitlines()]
        totals.append(sum(float(line[1]) for line in lines if line[0] in RULE_STAGES))
    return min(totals)


def encoder(layers: int) -> onnx.ModelProto:
    body = "".join(LAYER.replace("IN", f"x{i}").replace("@", str(i + 1)) for i in range(layers))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 14]> m (float[1,8,16] x0) => (x{layers}) {{ {body} }}'
    )
    constants = {"one": 1, "two": 2, "half": 0.5, "root2": 2**0.5, "eps": 1e-5}
    weights = {"w": np.eye(16), "w2": np.tri(16), "row": np.arange(16)}
    for name, value in (*constants.items(), *weights.items()):
        tensor = onnx.numpy_helper.from_array(np.asarray(value, np.float32), name)
        model.graph.initializer.append(tensor)
    return model


def print_models(names: list[str], repeats: int) -> None:
    print(f"| Model | Export | {' | '.join(FUSIONS)} | Error against PyTorch | Rules, ms |")
    print("|---" * (4 + len(FUSIONS)) + "|")
    for name in names:
        for export in MODELS[name].exports:
            path = model_path(name, export)
            model = tenon.compile(path)
            inputs, expected = load_sample(name, export)
            error = np.abs(model.run(inputs)["output"] - expected).max() / np.abs(expected).max()
            counts = (model.report()["fusions"].get(rule, 0) for rule in FUSIONS)
            time = rule_milliseconds(path, repeats)
            print_row(name, export, *counts, f"{error:.0e}", f"{time:.1f}")


def print_growth(repeats: int) -> None:
    print("| Layers | Nodes | Rules, ms | Microseconds a node |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "encoder.onnx"
        for layers in (12, 48, 192, 768):
            model = encoder(layers)
            onnx.save(model, path)
            nodes, time = len(model.graph.node), rule_milliseconds(path, repeats)
            print_row(layers, nodes, f"{time:.1f}", f"{1e3 * time / nodes:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["bert", "vit", "minilm"])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print_models(arguments.models, arguments.repeats)
    print()
    print_growth(arguments.repeats)


if __name__ == "__main__":
    main()
