#!/usr/bin/env bash
# Installs a wheel or a git URL into a clean environment outside the checkout, and runs the demo there.
set -euo pipefail

folder=$(mktemp --directory)
trap 'rm -rf "$folder"' EXIT
python3 -m venv "$folder/env"
"$folder/env/bin/pip" install --quiet "$1"
cp "$(dirname "$0")/../examples/rank_sentences.py" "$folder"
cd "$folder"
unset PYTHONPATH
for module in env/lib/python*/site-packages/tenon/*.so; do
  if [[ $(ldd "$module") == *LLVM* ]]; then
    echo "$module needs LLVM" >&2
    exit 1
  fi
done
env/bin/tenon peaks --threads 1
env/bin/tenon chat HuggingFaceTB/SmolLM2-135M-Instruct --max-tokens 32 "What is a compiler?"
env/bin/python rank_sentences.py
