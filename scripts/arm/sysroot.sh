#!/usr/bin/env bash
# Unpack Debian's arm64 Python, with aarch64 wheels of our dependencies, into DIR.
#
#   scripts/arm/sysroot.sh DIR
#
# DIR/python then runs it under qemu, as the core that QEMU_CPU names. The host is left unchanged.
set -euo pipefail
project=$(realpath "$(dirname "$0")/../..")
root=$(realpath -m "$1")
mkdir -p "$root"/apt/{lists,archives}/partial

apt_arm64() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 -o Debug::NoLocking=1 \
    -o Dir::State="$root/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$root/apt" "$@"
}

# Another source of the host's may have no arm64 index; a missing package still fails below.
apt_arm64 update || true
apt_arm64 install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
rm -r "$root/apt"
[[ -e $root/lib ]] || ln -s usr/lib "$root/lib"

# PYTHONEXECUTABLE sends child interpreters through this wrapper too.
cat >"$root/python" <<WRAPPER
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONEXECUTABLE="$root/python" PYTHONNOUSERSITE=1
exec qemu-aarch64 -L "$root" "$root/usr/bin/python3" "\$@"
WRAPPER
chmod +x "$root/python"

version=$("$root/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
mapfile -t dependencies < <("$project/.venv/bin/python" -c '
import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <"$project/pyproject.toml")
platforms=(--platform=manylinux2014_aarch64 --platform=manylinux_2_{17..36}_aarch64)
"$project/.venv/bin/pip" install --quiet --no-warn-conflicts --only-binary :all: --upgrade \
  --python-version "$version" "${platforms[@]}" --target "$root/usr/lib/python3/dist-packages" \
  "${dependencies[@]}" hypothesis onnx opencv-python-headless pytest pytest-timeout scikit-image
# Compiling the standard library under emulation would take many times longer.
"$project/.venv/bin/python" -m compileall -q -x /test/ "$root/usr/lib/python$version"
