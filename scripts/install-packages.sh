#!/usr/bin/env bash
# Usage: install-packages.sh [dev]
# Installs the system packages that building Tenon needs, on Debian 12 or later and Ubuntu 24.04 or
# later. `dev` adds those for testing and linting. It does nothing if they are all there.
set -euo pipefail

packages=(
  ca-certificates git g++ make cmake ninja-build ccache mold pkgconf
  llvm-19-dev libzstd-dev zlib1g-dev libprotozero-dev libflatbuffers-dev flatbuffers-compiler libxxhash-dev
  libcli11-dev libfmt-dev nlohmann-json3-dev libre2-dev libutf8proc-dev libminizip-dev
  mpich libmpich-dev
  python3 python3-dev python3-venv
)
[[ ${1-} != dev ]] || packages+=(
  libgtest-dev libgmock-dev librapidcheck-dev clang-format-19 clang-tidy-19
  clang-19 libclang-rt-19-dev g++-aarch64-linux-gnu qemu-user
)

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install --yes --no-install-recommends "${missing[@]}"
