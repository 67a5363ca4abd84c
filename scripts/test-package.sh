#!/usr/bin/env bash
# The last commit must work outside the checkout, as a wheel built from the sdist and from git.
set -euo pipefail
project=$(realpath "$(dirname "$0")/..")
python=$project/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# With the same paths below a source's root as `make` has, ccache answers for the kernels.
export TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build/native
unset PYTHONPATH

# The installed package holds every tracked module, kernel and proto, and serves a picture.
check_install() {
  local package
  package=$(venv/bin/python -c 'import convserve; print(convserve.__path__[0])')
  [[ $package == "$work"/* ]]
  git -C "$project" ls-files service/convserve kernels proto | sed 's|^service/convserve/||' |
    (cd "$package" && xargs ls >/dev/null)
  venv/bin/python -c 'import convserve.engine.cpu._native, convserve.engine.opencl._replay'
  venv/bin/convserve demo
}

"$python" -m venv --without-pip venv
git clone --quiet "$project" source
"$python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
"$python" -m pip --python venv install --quiet --no-compile dist/*.whl
check_install
echo "The wheel from the sdist works."

"$python" -m pip --python venv uninstall --quiet --yes convserve
"$python" -m pip --python venv install --quiet --no-compile --no-cache-dir "git+file://$project"
check_install
echo "The install from git works."

# The client alone, with only what it declares and no compiler.
"$python" -m venv --without-pip caller
CXX=false "$python" -m pip --python caller install --quiet --no-compile --no-cache-dir \
  "git+file://$project#subdirectory=client"
caller/bin/python -c 'import convserve as cs; cs.Client(), cs.AsyncClient(), cs.ops.Image("rgb", 8)'
echo "The client from git works."
