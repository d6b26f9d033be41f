"""Runs the code samples of the README and docs/, beside the small models that they name."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from helpers import model_from, python, random

ROOT = Path(__file__).parents[1]
LIBRARIES = Path(shutil.which("tenon")).parents[1] / "lib"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PRELUDE = "import numpy as np, tenon\nx = np.load('x.npy')\n"
MODELS = {
    "model": "g (float[batch,3] x) => (y) { y = MatMul(x, w) }",
    "decoder": """g (float[n,3] x, float[m,3] past) => (y, present) {
        present = Concat<axis=0>(past, x) y = MatMul(present, w) }""",
    "update": """g (float[n,3] cache, int64[1,1] at, float[1,3] row) => (updated) {
        updated = ScatterND(cache, at, row) }""",
}


def samples(language):
    block = re.compile(rf"```{language}\n(.*?)```", re.S)
    # Those of pytorch.md run with PyTorch's tests.
    found = [(page, block.findall(page.read_text())) for page in PAGES if page.name != "pytorch.md"]
    return [pytest.param(blocks, id=page.name) for page, blocks in found if blocks]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        onnx.save(model_from(text, w=random(3, 4)), f"{name}.onnx")
    tenon.compile("model.onnx").save("model.tenon")
    np.save("x.npy", random(2, 3))


@pytest.mark.parametrize("blocks", samples("python"))
def test_python(blocks):
    python(PRELUDE + "".join(blocks))


@pytest.mark.parametrize("blocks", samples("sh"))
def test_shell(blocks):
    subprocess.run(["bash", "-e", "-c", "".join(blocks)], check=True)


@pytest.mark.parametrize(
    ("compiler", "blocks"),
    [(["cc", "-xc"], *sample.values) for sample in samples("c")]
    + [(["c++", "-xc++", "-std=c++20"], *sample.values) for sample in samples("cpp")],
)
def test_c_and_cpp(compiler, blocks):
    """A block is a whole program, or else lines of the example plugin, which has its own tests."""
    example = " ".join((ROOT / "examples/example_plugin.cpp").read_text().split())
    libraries = [f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-ltenon_compiler", "-ltenon_runtime"]
    for block in blocks:
        if "int main(" not in block:
            assert [x for x in block.splitlines() if " ".join(x.split()) not in example] == []
            continue
        build = [*compiler, "-", f"-I{ROOT / 'include'}", *libraries]
        subprocess.run(build, input=block, text=True, check=True)
        subprocess.run("./a.out", check=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"[\w`/]\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
