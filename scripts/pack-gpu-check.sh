#!/usr/bin/env bash
# Usage: pack-gpu-check.sh PRESET PYTHON_VERSION
# Packs into build/gpu-check/ what a machine with a GPU, PyTorch and no network needs to check Tenon.
# The build has PRESET's flags, so ccache serves whatever that preset has compiled.
set -euo pipefail
cd "$(dirname "$0")/.."

preset=$1
version=$2
build=build/portable-$preset-$version
pack=build/gpu-check
limit_megabytes=50

find_python() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tenon/python-$version
  local has_headers='import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
  if "python$version" -c "$has_headers" 2>/dev/null; then
    "python$version" -c 'import sys; print(sys.executable)'
  elif [[ -x $prefix/bin/python ]] ||
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "python=$version" >&2; then
    echo "$prefix/bin/python"
  else
    echo "Install Python $version with its headers, or micromamba, which can fetch it." >&2
    return 1
  fi
}

if [[ ! $build/build.ninja -nt CMakePresets.json ]]; then
  python=$(find_python)
  cmake --preset "$preset" -B "$build" -DTENON_STATIC_LLVM=ON -DTENON_BUILD_TESTS=ON \
    -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$(.venv/bin/python -m nanobind --cmake_dir)"
fi
cmake --build "$build" --parallel "$(nproc)" --target _core _compiler tenon cuda_simulator

tree=$build/packed
rm -rf "$tree" "$pack"
mkdir -p "$tree"/{bin,lib,python} "$pack"
cp -r --dereference "$build"/python/tenon{,.dist-info} "$tree/python"
cp "$build/bin/tenon" "$tree/bin"
cp -r "$build/cuda-simulator" bench tests pyproject.toml "$tree"
rm -r "$tree"/python/tenon/{include,lib}  # only plugins need them
strip "$tree/bin/tenon" "$tree"/python/tenon/*.so
ldd "$tree/bin/tenon" | awk '/libfmt|libzstd|libre2|libutf8proc|libminizip|libabsl/ { print $3 }' | xargs cp --target-directory "$tree/lib"
echo "$version" >"$tree/python-version"

tar --create --exclude __pycache__ --directory "$tree" . | xz -0 --threads 0 >"$pack/tenon.tar.xz"
cp scripts/gpu_check.py "$pack/run.py"
bytes=$(du --summarize --bytes "$pack" | cut --fields 1)
echo "$pack has $((bytes / 1000000)) MB. Copy it, and run: python3 gpu-check/run.py --logs FOLDER"
((bytes < limit_megabytes * 1000000))
