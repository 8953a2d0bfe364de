#!/usr/bin/env bash
# Builds each kernels/NAME.cl, and each NAME.cu that includes portable.h, into NAME.hsaco for gfx11
# and NAME.gfx12.hsaco for gfx12.
# With --check, fails instead if a committed object differs.
# Needs Debian's clang-19, lld-19, llvm-19 and llvm-22.
set -euo pipefail
cd "$(dirname "$0")/.."
mode=${1:-}
built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT

# compile SOURCE CHIP FLAG...
# Without -fno-ident, every rebuild of the compiler's package would change the bytes, and without
# -fuse-cuid=none, so would the checkout's path.
compile() {
  local language=(-x cl -cl-std=CL2.0 -cl-no-stdinc -target amdgcn-amd-amdhsa -mcpu="$2")
  [[ $1 = *.cl ]] ||
    language=(-x hip --cuda-device-only --no-gpu-bundle-output -nogpuinc -fuse-cuid=none --offload-arch="$2")
  clang-19 "${language[@]}" -nogpulib -O2 -Wall -Werror -fno-ident -c "$1" "${@:3}"
}

# Links $built/unlinked.o into the object of this name.
deliver() {
  ld.lld-19 -shared "$built/unlinked.o" -o "$built/linked"
  llvm-objcopy-19 --remove-section=.comment "$built/linked" "$built/$1"
  if [ "$mode" = --check ]; then
    cmp "$built/$1" "kernels/$1"
  else
    install -m 644 "$built/$1" "kernels/$1"
  fi
}

# Generic code runs on every chip of a family. It needs v6, of which clang 19 always warns.
generic=(-mcode-object-version=6 -Wno-error)

for source in kernels/*.cl $(grep -l '"portable.h"' kernels/*.cu); do
  name=$(basename "${source%.*}")
  gfx11=(gfx11-generic "${generic[@]}")
  [ "$name" != interpreter_bench ] || gfx11=(gfx1100 -mcode-object-version=5)
  if [[ $source = *.cl ]]; then
    compile "$source" "${gfx11[@]}" -o "$built/unlinked.o"
  else
    # Asked for machine code, clang's HIP driver would link it too.
    compile "$source" "${gfx11[@]}" -emit-llvm -o "$built/bitcode"
    llc-19 -O2 -mcpu="${gfx11[0]}" -filetype=obj "$built/bitcode" -o "$built/unlinked.o"
  fi
  deliver "$name.hsaco"

  # RDNA4 can read a stale SGPR unless the code has an s_wait_alu before the read. LLVM 19 does not
  # insert all of those, so LLVM 22 generates the machine code.
  compile "$source" gfx12-generic "${generic[@]}" -emit-llvm -o "$built/bitcode"
  llc-22 -O2 -mcpu=gfx12-generic -filetype=obj "$built/bitcode" -o "$built/unlinked.o"
  deliver "$name.gfx12.hsaco"
done
