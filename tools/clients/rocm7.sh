#!/usr/bin/env bash
# Unpacks ROCm 7.2.4 from Debian's experimental suite into target/clients/rocm7, and prints that path.
# It takes this machine's Debian mirror, needs no privilege, and installs nothing. That suite moves
# on, so CI does not use this.
set -euo pipefail
root=$(realpath -m "$(dirname "$0")/../../target/clients/rocm7")

if [ ! -d "$root" ]; then
  apt=$(mktemp -d)
  trap 'rm -r "$apt"' EXIT
  mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$(dirname "$root")"
  touch "$apt/status"
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
  for suite in sid experimental; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
  done >"$apt/sources.list"
  options=(-qq -o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::Cache=$apt"
    -o "Dir::State::Lists=$apt/lists" -o "Dir::State::Status=$apt/status" -o Debug::NoLocking=1)
  apt-get "${options[@]}" update >&2
  apt-get "${options[@]}" install --download-only -t experimental --no-install-recommends \
    hipcc 'libamdhip64-dev=7.2.4*' rocminfo rocm-opencl-icd clinfo >&2
  for package in "$apt"/archives/*.deb; do
    dpkg-deb -x "$package" "$apt/root"
  done
  ln -s usr/lib usr/lib64 "$apt/root/"
  mv "$apt/root" "$root"
fi
echo "$root"
