"""ONNX's backend node tests.

python tests/node_suite.py [REGEX]        runs them, and prints each failure
python tests/node_suite.py --onnxruntime  the same for ONNX Runtime
python tests/node_suite.py --update       rewrites the expected failures and docs/operators.md
"""

import argparse
import functools
import re
import warnings
from pathlib import Path

import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import operators_page
import tenon.backend

EXPECTED_FAILURES = Path(__file__).parent / "onnx" / "expected_failures.txt"
# The reason for a wrong answer starts with one of these, and --update keeps it. Any other
# reason is the message with which Tenon refuses the model.
DIFFERS = "differs: "
RANDOM = "random: "


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def expected_failures():
    return dict(line.split(maxsplit=1) for line in EXPECTED_FAILURES.read_text().splitlines())


def prepare_tenon(model):
    return tenon.backend.prepare(model).run


def prepare_onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [info.name for info in model.graph.input]

    def run(inputs):
        arrays = (x[...] if hasattr(x, "dtype") else x for x in inputs)
        return session.run(None, dict(zip(names, arrays, strict=True)))

    return run


def check(case, prepare=prepare_tenon):
    """Compares as ONNX's own runner does, at the case's own tolerances."""

    def arrays(values):
        to_array = onnx.numpy_helper.to_array
        return [to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]

    run = prepare(case.model)
    for inputs, expected in case.data_sets:
        results = run(arrays(inputs))
        try:
            Runner.assert_similar_outputs(arrays(expected), results, case.rtol, case.atol)
        except TypeError as error:  # the runner's way to say that it could not match two values
            raise AssertionError(error) from error


def failures(pattern="", prepare=prepare_tenon):
    """The error of each case that fails."""
    errors = {}
    for name, case in cases().items():
        try:
            if re.search(pattern, name):
                check(case, prepare)
        except Exception as error:
            errors[name] = error
    return errors


def onnx_runtime_passes():
    """A case with random numbers counts for neither side."""
    random = {name for name, why in expected_failures().items() if why.startswith(RANDOM)}
    return len(cases()) - len(failures(prepare=prepare_onnx_runtime).keys() | random)


def one_line(error):
    return " ".join(str(error).split())


def update():
    written = expected_failures()
    reasons = {name: why for name, why in written.items() if why.startswith(RANDOM)}
    errors = failures()
    for name, error in errors.items():
        if isinstance(error, tenon.Error):
            reasons[name] = re.sub(r" \(nodes? [^)]*\)|\. Export the model.*", "", one_line(error))
        elif written.get(name, "").startswith((DIFFERS, RANDOM)):
            reasons[name] = written[name]
        else:
            print(f"not listed, since it gives a wrong answer: {name}: {one_line(error)[:200]}")
    lines = sorted(f"{name} {why}\n" for name, why in reasons.items())
    EXPECTED_FAILURES.write_text("".join(lines))
    passes = len(cases()) - len(errors.keys() | reasons.keys())
    page = operators_page.updated(len(cases()), passes, onnx_runtime_passes())
    operators_page.PATH.write_text(page)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--onnxruntime", action="store_true")
    parser.add_argument("--update", action="store_true")
    arguments = parser.parse_args()
    if arguments.update:
        return update()
    prepare = prepare_onnx_runtime if arguments.onnxruntime else prepare_tenon
    errors = failures(arguments.pattern, prepare)
    for name, error in errors.items():
        print(name, one_line(error)[:200])
    total = sum(1 for name in cases() if re.search(arguments.pattern, name))
    print(f"{total - len(errors)} of {total} pass")


if __name__ == "__main__":
    main()
