#!/usr/bin/env bash
# Makes an environment with PyTorch in the given folder, for exporting the benchmark models.
# conda-forge has a CPU build. PyPI's is a CUDA build of several gigabytes, so it comes second.
set -euo pipefail

folder=$1
if command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$folder" --channel conda-forge \
    python=3.11 pytorch-cpu torchvision pip
else
  python3 -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet torch torchvision
fi
"$folder/bin/python" -m pip install --quiet transformers onnx onnxscript
