#!/usr/bin/env bash
# Cross-build for aarch64, read the inner loops, and run the tests under qemu.
#
#   scripts/test-arm.sh
#   QEMU_CPU=cortex-a53 scripts/test-arm.sh PYTEST_ARGUMENT...
#
# Needs Debian's g++-aarch64-linux-gnu, qemu-user and llvm-19.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build/arm
sysroot=$build/sysroot

if [[ ! $sysroot/complete -nt pyproject.toml ]]; then
  rm -rf "$sysroot"
  scripts/arm/sysroot.sh "$sysroot"
  touch "$sysroot/complete"
fi
scripts/build-native.sh "$build" "$build/site" \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_{CXX,ASM}_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $sysroot/usr/include" \
  -DPython_EXECUTABLE="$sysroot/python" -DPython_INCLUDE_DIR="$(echo "$sysroot"/usr/include/python3.*)" \
  -DCONVSERVE_ISAS=neon
# Compiling the modules under emulation would take many times longer.
.venv/bin/python -m compileall -q "$build/site"

.venv/bin/python scripts/arm/inner_loops.py "$build"/site/convserve/engine/cpu/_native.*.so

export PYTHONPATH=$build/site CONVSERVE_TEST_DEVICES=cpu CONVSERVE_TEST_SMALL=1
emulated_pytest() {
  echo "As $1:"
  QEMU_CPU=$1 "$sysroot/python" -m pytest --quiet --timeout=900 -k 'not opencl' "${@:2}"
}

if [[ $# -gt 0 ]]; then
  emulated_pytest "${QEMU_CPU:-cortex-a76}" "$@"
  exit
fi
int8=tests/engine/int8/test_kernels.py
# Debian's qemu has no A55, so each thread takes every kind of core's inner loops in turn.
export CONVSERVE_ARM_CORE=each
# All that needs no extension runs on the oldest core, which would trap a newer instruction.
emulated_pytest cortex-a53 tests/engine/test_{conformance,filter_algorithms,ops,image_stage}.py $int8 \
  tests/deploy/test_serving.py tests/onnx/test_blocks.py::test_it_computes_what_the_reference_does \
  tests/engine/cpu/test_light.py::test_depthwise_tiles_alone_and_among_other_channels
emulated_pytest cortex-a76 tests/engine/cpu/test_{half_kernels,arm_cores}.py $int8 \
  tests/engine/test_fp16.py tests/cli/commands/test_fp16_advice.py
CONVSERVE_TEST_ALGORITHMS=gemm_fp16,winograd_fp16,depthwise_fp16 \
  emulated_pytest cortex-a76 tests/engine/test_conformance.py
emulated_pytest max,pauth=off,sve=off $int8 # it has i8mm; those two are slow to emulate
