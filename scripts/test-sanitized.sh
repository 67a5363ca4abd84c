#!/usr/bin/env bash
# The CPU kernels' tests and the fuzzers in a checked build, under AddressSanitizer and UBSan.
#
#   scripts/test-sanitized.sh [PYTEST_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
site=$PWD/build/sanitized/site

# The sanitiser cannot see a masked vector load, but sees the portable build's plain ones.
isa=${ISA:-portable}
scripts/build-native.sh build/sanitized "$site" \
  -DCONVSERVE_SANITIZE=ON -DCONVSERVE_ISAS="$isa" -DCONVSERVE_WERROR=OFF

runtimes="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
# Python itself never frees much of what it allocates.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export PYTHONPATH=$site:$PWD/scripts/sanitize CONVSERVE_TEST_DEVICES=cpu-$isa CONVSERVE_TEST_SMALL=1
sanitized_python() { LD_PRELOAD=$runtimes .venv/bin/python "$@"; }

report=$(sanitized_python scripts/sanitize/overrun.py 2>&1) || true
if [[ $report != *"a kernel's contract is broken"* ]]; then
  echo "A deliberate overrun went unreported. $report" >&2
  exit 1
fi

[[ $# -gt 0 ]] || set -- -k 'not opencl' \
  tests/engine/test_{conformance,filter_algorithms,ops,image_stage,detect,nesting}.py tests/engine/planning \
  tests/engine/cpu/test_{dense,frame,light}.py tests/engine/int8/test_kernels.py \
  tests/engine/cpu/test_pool.py::test_callers_that_share_the_pool_each_get_their_own_result \
  tests/onnx/test_fuzz.py tests/stress/test_short_runs.py::test_fuzz
# Captured at the descriptor, a report would die with the process.
sanitized_python -m pytest --capture=sys "$@"
