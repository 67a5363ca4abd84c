#!/usr/bin/env bash
# The OpenCL kernels in the tests and on the runtimes that `make test` leaves out.
#
#   scripts/test-opencl.sh [builds] [intel] [oclgrind] [rusticl]
#
# builds    the tests that compile the most kernels, on the first OpenCL device
# intel     subgroups and half arithmetic, on Intel's CPU runtime (x86-64 only)
# oclgrind  out-of-bounds accesses and races, on tiny shapes
# rusticl   the runtime of mainline Mali boards, on Mesa's CPU driver (as root)
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CONVSERVE_TEST_DEVICES=opencl CI=true # a runtime that does not load must fail, not skip

only_runtime() {
  export OCL_ICD_VENDORS=$work/$1
  mkdir "$OCL_ICD_VENDORS"
  echo "$2" >"$OCL_ICD_VENDORS/$1.icd"
}

test_builds() {
  "$python" -m pytest --quiet -k 'opencl and many_builds'
}

test_intel() {
  if [[ $(uname -m) != x86_64 ]]; then
    echo "Skipped Intel's runtime: it is for x86-64 only."
    return
  fi
  # The package's own .icd file holds a wrong path.
  local library=$PWD/.venv/lib/libintelocl.so
  [[ -e $library ]] || "$python" -m pip install --quiet intel-opencl-rt intel-cmplr-lib-rt
  only_runtime intel "$library"
  "$python" -m convserve devices | grep "fp16 subgroups"
  export CONVSERVE_CACHE_DIR=$work/cache
  "$python" -m pytest --quiet tests/engine/opencl --ignore tests/engine/opencl/test_planning_sweep.py
  # A subgroup kernel takes this runtime seconds to build, and each random layer would need its own.
  CONVSERVE_TEST_ALGORITHMS=subgroup,subgroup_winograd \
    "$python" -m pytest --quiet tests/engine/test_conformance.py -k 'not random'
  CONVSERVE_TEST_ALGORITHMS=direct,pointwise,depthwise,winograd \
    "$python" -m pytest --quiet tests/engine/test_conformance.py -k 'fp16 and (long or equal)'
}

test_oclgrind() {
  only_runtime oclgrind "$(dpkg -L oclgrind | grep rt-icd)"
  export OCLGRIND_DATA_RACES=1 OCLGRIND_UNIFORM_WRITES=1
  "$python" -m pytest --quiet tests/engine/opencl/under_oclgrind.py
}

test_rusticl() {
  local root=$PWD/build/rusticl
  if [[ ! -e $root/complete ]]; then
    rm -rf "$root"
    scripts/rusticl-root.sh "$root"
    touch "$root/complete"
  fi
  only_runtime rusticl libRusticlOpenCL.so.1
  export RUSTICL_ENABLE=llvmpipe RUSTICL_FEATURES=fp16 CONVSERVE_CACHE_DIR=$work/rusticl-cache
  # It finds its own libraries by absolute paths, so they are laid over /usr for one command.
  # shellcheck disable=SC2016
  with_mesa() {
    unshare --mount sh -c 'mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr && exec "$@"' "$root" "$@"
  }
  with_mesa "$python" -m convserve devices | grep "rusticl.*fp16"
  # The whole selftest takes minutes here, nearly all for kernels that a Mali does not pick.
  for algorithm in direct depthwise; do
    with_mesa "$python" -m convserve selftest --device opencl --algorithm $algorithm \
      --report "$work/report.json" | tail -n 1
  done
  with_mesa "$python" -m pytest --quiet tests/engine/opencl/test_{job_limits,execution}.py \
    -k 'not intel and not nvidia and not gemm'
}

[[ $# -gt 0 ]] || set -- builds intel oclgrind rusticl
for runtime; do
  echo "== $runtime"
  ("test_$runtime")
done
