#!/usr/bin/env bash
# Unpack Mesa's Rusticl from Debian 13 into DIR, with all that it links against.
#
#   scripts/rusticl-root.sh DIR
#
# Debian 12 has no Rusticl. The host is left unchanged.
set -euo pipefail
root=$(realpath -m "$1")
mkdir -p "$root"/apt/{lists,archives}/partial
echo "deb http://deb.debian.org/debian trixie main" >"$root/apt/sources.list"

apt_trixie() {
  apt-get -qq -o Dir::Etc::SourceList="$root/apt/sources.list" -o Dir::Etc::SourceParts=- \
    -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 -o Debug::NoLocking=1 \
    -o Dir::State="$root/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$root/apt" "$@"
}

apt_trixie update
apt_trixie install --download-only --no-install-recommends mesa-opencl-icd
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
rm -r "$root/apt"
