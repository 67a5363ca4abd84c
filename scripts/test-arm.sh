#!/usr/bin/env bash
# Cross-build for aarch64, read the inner loops, and run the tests under qemu.
#
#   scripts/test-arm.sh [PYTEST_ARGUMENT...]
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
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $sysroot/usr/include" \
  -DPython_EXECUTABLE="$sysroot/python" -DPython_INCLUDE_DIR="$(echo "$sysroot"/usr/include/python3.*)" \
  -DCONVSERVE_ISAS=neon

emulated_pytest() {
  echo "As $1:"
  QEMU_CPU=$1 PYTHONPATH=$build/site CONVSERVE_TEST_DEVICES=cpu CONVSERVE_TEST_SMALL=1 \
    "$sysroot/python" -m pytest -p no:cacheprovider --quiet --timeout=900 "${@:2}"
}

for core in ${CORES:-cortex-a53 cortex-a76}; do emulated_pytest "$core" "$@"; done
