#!/usr/bin/env bash
# Compile the extensions in BUILD_DIR and install them into the package under SITE.
#
#   scripts/build-native.sh BUILD_DIR SITE [CMAKE_FLAG...]
#
# A SITE other than service/ first gets a copy of the package, ready to be put on PYTHONPATH.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.venv/bin:$PATH
build=$1 site=$2
shift 2

if [[ $site != service ]]; then
  rm -rf "$site/convserve"
  python -c 'import shutil, sys
shutil.copytree("service/convserve", sys.argv[1], ignore=shutil.ignore_patterns("*.so", "__pycache__"))' "$site/convserve"
fi
if [[ ! -f $build/build.ninja || $# -gt 0 ]]; then
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DPython_EXECUTABLE="$PWD/.venv/bin/python" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" "$@"
fi
# Ninja's default of cores + 2 compilers is too much for a small board's memory.
cmake --build "$build" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}"
cmake --install "$build" --prefix "$site" >/dev/null
