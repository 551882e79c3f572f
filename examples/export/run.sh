#!/usr/bin/env bash
# Exports layer.py, builds main.c against it and runs that. The files go into the given folder, or a new one.
# It needs `treadle` on the PATH.
set -euo pipefail
here="$(dirname "$0")"
out="${1:-$(mktemp -d)}"
treadle export "$here/layer.py:dense_relu" --size rows=64 --name dense_relu --output "$out"
gcc -O2 -march=native -fopenmp -I "$out" "$here/main.c" "$out/dense_relu.c" -o "$out/main" -lm
"$out/main"
