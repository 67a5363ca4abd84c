#!/usr/bin/env bash
# Fetch what benchmarks/arm needs into build/arm/model. Needs micromamba, and a C compiler.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/build/arm/model
mkdir -p "$tools"

# Debian's qemu-user has no plugins, and no Cortex-A55.
micromamba create -qy -p "$tools/qemu" -c conda-forge qemu-execve-aarch64=10.2
platforms=(--platform=manylinux2014_aarch64 --platform=manylinux_2_{17..36}_aarch64)
version=$(build/arm/sysroot/python -c 'import sysconfig; print(sysconfig.get_python_version())')
.venv/bin/pip install --quiet --upgrade --no-deps --only-binary :all: --python-version "$version" \
  "${platforms[@]}" --target "$tools/peers" MNN onnxruntime
"${CC:-cc}" -O2 -shared -fPIC benchmarks/arm/count_blocks.c -o "$tools/count_blocks.so"
