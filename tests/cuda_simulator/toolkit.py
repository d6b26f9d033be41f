"""NVIDIA's own tools, for the tests that run where those are installed."""

import re
import shutil
import subprocess

import pytest


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not installed")


def spills(ptx, architecture, folder):
    """The bytes that each kernel spills, if any. It fails if `ptxas` refuses the module."""
    source = folder / "module.ptx"
    source.write_text(ptx)
    line = ["ptxas", "-v", f"-arch={architecture}", source, "-o", folder / "module.cubin"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = re.findall(r"properties for (\S+)\s.*?(\d+) bytes spill stores", result.stderr)
    assert len(found) == ptx.count(".entry ")
    return {name: int(count) for name, count in found if count != "0"}
