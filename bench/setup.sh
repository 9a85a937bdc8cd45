#!/usr/bin/env bash
# Installs Tilewright and its peers (about 8 GB) in $TILEWRIGHT_BENCH_HOME. Run it again after changing Tilewright.
set -euo pipefail
home=${TILEWRIGHT_BENCH_HOME:-$HOME/.cache/tilewright-bench}
here=$(cd "$(dirname "$0")" && pwd)
[ -d "$home/venv" ] || python3 -m venv "$home/venv"
pip="$home/venv/bin/pip"
"$pip" install -q torch torchvision timm onnx onnxruntime onnxscript transformers scikit-image matplotlib scipy "$here/.."
# Without their dependencies, which are usage reporting and tools that nothing here calls.
"$pip" install -q --no-deps ncnn mnn openvino
if command -v micromamba >/dev/null; then
  [ -d "$home/dnnl" ] || micromamba create -q -y -p "$home/dnnl" -c conda-forge onednn
  g++ -O2 -std=c++17 -shared -fPIC "$here/onednn_conv.cpp" -I"$home/dnnl/include" -L"$home/dnnl/lib" \
    -ldnnl -Wl,-rpath,"$home/dnnl/lib" -o "$home/libonednn_conv.so"
else
  echo "oneDNN comes from conda-forge and micromamba is not installed, so leave it out with --engines." >&2
fi
echo "Now run: $home/venv/bin/python $here/layers.py"
