#!/usr/bin/env bash
# Usage: install-pytorch.sh FOLDER PYTHON
# Makes an environment with PyTorch, for the tests of the backend and for the benchmarks. Its Python
# has the version of PYTHON, so that it can import a package that was built for that one.
# conda-forge has a CPU build. PyPI's is a CUDA build of several gigabytes, so it comes second.
set -euo pipefail

folder=$1
python=$2
if command -v micromamba >/dev/null; then
  version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  action=$([ -d "$folder/conda-meta" ] && echo install || echo create)
  micromamba "$action" --yes --quiet --prefix "$folder" --channel conda-forge \
    "python=$version" 'pytorch-cpu=2.13' torchvision pip
else
  "$python" -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet 'torch==2.13.*' torchvision
fi
"$folder/bin/python" -m pip install --quiet transformers onnx onnxscript ml_dtypes gguf pytest
