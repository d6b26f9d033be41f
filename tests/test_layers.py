"""Each folder of src/ includes only the folders that it links."""

import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
TYPE_DEFINITION = r"^(?:class|struct|enum class) (\w+(?:::\w+)*)[^;\n]*\{"


def test_includes_follow_the_links():
    allowed = {}
    for line in re.findall(
        r"^tenon_library\((.*)\)", (SOURCE / "CMakeLists.txt").read_text(), re.M
    ):
        name, *links = line.split()
        allowed[name] = {name, "tenon"}.union(*(allowed[link] for link in links))
    assert allowed["runtime"] == {"runtime", "format", "support", "tenon"}
    for general in ("ops", "frontends", "rewrite", "passes", "memory"):
        assert not allowed[general] & {"backends", "codegen"}, general

    for path in [*SOURCE.rglob("*.h"), *SOURCE.rglob("*.cpp")]:
        layer = path.relative_to(SOURCE).parts[0]
        text = path.read_text()
        assert set(re.findall(r'#include "(?:tenon/)?(\w+)/', text)) <= allowed[layer], path
        assert layer in ("codegen", "backends") or "#include <llvm" not in text, path
        assert layer == "backends" or not re.search(r'#include "backends/\w+/', text), path


def test_no_general_pass_names_an_operator():
    structural = {"If", "Loop", "Concat", "TensorMove", "Fused"}
    for folder in ("passes", "memory"):
        for path in (SOURCE / folder).rglob("*.*"):
            named = re.findall(r'(?:\bis|\bcall|\.add|\.node|\.at)\("([A-Z]\w+)"', path.read_text())
            assert set(named) <= structural, path


def test_no_two_headers_define_one_type():
    """The linker would silently mix up their inline members."""
    types = Counter()
    for path in [*SOURCE.rglob("*.h"), *(SOURCE.parent / "include").rglob("*.h")]:
        text = path.read_text()
        namespace = re.findall(r"^namespace ([\w:]+)", text, re.M)[:1]
        types.update((*namespace, name) for name in re.findall(TYPE_DEFINITION, text, re.M))
    assert [name for name, count in types.items() if count > 1] == []


def test_a_program_that_only_runs_models_does_not_link_llvm():
    def libraries(program):
        return subprocess.check_output(["ldd", shutil.which(program)], text=True)

    assert "LLVM" in libraries("tenon")
    assert "LLVM" not in libraries("classify")
