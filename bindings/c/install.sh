#!/usr/bin/env bash
# Builds hcq's C library, and installs it with its header and pkg-config file.
# Usage: install.sh PREFIX [FLAG FOR CARGO]...; DESTDIR is put before PREFIX, as packagers expect.
set -euo pipefail
if [ $# = 0 ] || [[ $1 = -* ]]; then
  echo "usage: $0 PREFIX, such as ~/.local or /usr/local" >&2
  exit 2
fi
here=$(realpath "$(dirname "$0")")
prefix=$(realpath --canonicalize-missing "$1")
root=${DESTDIR:-}$prefix
target=${CARGO_TARGET_DIR:-$here/../../target}

cargo build --locked --release --manifest-path "$here/Cargo.toml" --target-dir "$target" "${@:2}"
install -D -m 644 "$here/include/hcq.h" "$root/include/hcq.h"
install -D -m 644 "$target/release/libhcq_c.a" "$root/lib/libhcq.a"
install -D -m 755 "$target/release/libhcq_c.so" "$root/lib/libhcq.so.0"
ln -sf libhcq.so.0 "$root/lib/libhcq.so"

version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$here/Cargo.toml")
mkdir -p "$root/lib/pkgconfig"
{
  echo "prefix=${prefix// /\\ }"
  sed "s/@VERSION@/$version/" "$here/hcq.pc.in"
} >"$root/lib/pkgconfig/hcq.pc"
echo "installed in $root"
