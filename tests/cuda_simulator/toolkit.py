"""NVIDIA's own tools, for the tests that run where those are installed."""

import re
import shutil
import subprocess

import pytest


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not installed")


def spilled_bytes(ptx, architecture, folder):
    """Assembles a module, and fails if `ptxas` refuses it."""
    source = folder / "module.ptx"
    source.write_text(ptx)
    line = ["ptxas", "-v", f"-arch={architecture}", source, "-o", folder / "module.cubin"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return sum(map(int, re.findall(r"(\d+) bytes spill", result.stderr)))
