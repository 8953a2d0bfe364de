#!/usr/bin/env bash
# Runs tinygrad, ROCr and HIP on the virtual GPU, and compares hcq's packets with tinygrad's.
# Usage: run.sh [tinygrad] [hip] [compare] [measure]; all four by default.
# Needs Python 3.11 with venv and Debian's clang-19 and lld-19; hip also needs micromamba.
# HCQ and HCQ_LAUNCH name the command and the example hcq_launch; by default they are built.
set -euo pipefail
cd "$(dirname "$0")/../.."
here=tools/clients
work=$PWD/target/clients
python=$work/venv/bin/python
target=${CARGO_TARGET_DIR:-target}
hip_library=$work/rocm/lib/libamdhip64.so.6
chips=(gfx1100 gfx1201)

fail() {
  echo "run.sh: $*" >&2
  exit 2
}

need() {
  command -v "$1" >/dev/null || fail "$1 is not on the path. $2"
}

[ $# != 0 ] || set -- tinygrad hip compare measure
for part; do
  case $part in
    tinygrad | compare | measure) ;;
    hip)
      [ -e "$hip_library" ] || need micromamba \
        "It installs ROCr and HIP from conda-forge. Install it, or leave them out: $0 tinygrad compare measure"
      ;;
    *) fail "there is no part called $part. Choose from tinygrad, hip, compare and measure." ;;
  esac
done
need clang-19 "Install Debian's clang-19."
need ld.lld-19 "Install Debian's lld-19."
need python3 "Install Python 3.11 or later, with venv."

if [ -z "${HCQ:-}" ]; then
  cargo build --release --locked
  HCQ=$target/release/hcq
fi
HCQ=$(realpath "$HCQ")

[ -x "$python" ] || python3 -m venv "$work/venv"
"$python" -m pip install --quiet --disable-pip-version-check tinygrad==0.14.0 numpy==2.4.6

for chip in "${chips[@]}"; do
  mkdir -p "$work/$chip"
  for kernel in plain lds scratch; do
    for wave in 32:-mno-wavefrontsize64 64:-mwavefrontsize64; do
      clang-19 -x cl -cl-std=CL2.0 -cl-no-stdinc -target amdgcn-amd-amdhsa "-mcpu=$chip" -nogpulib \
        -O2 -Wall -Werror "-D$kernel" "${wave#*:}" -c $here/kernels.cl -o "$work/unlinked.o"
      ld.lld-19 -shared "$work/unlinked.o" -o "$work/$chip/$kernel-wave${wave%:*}.hsaco"
    done
  done
done

# Plain DEV=AMD would go on to probe the host's PCI and USB devices if KFD failed.
export DEV=KFD+AMD:LLVM CC=clang-19 XDG_CACHE_HOME=$work/cache
LLVM_PATH=$(clang-19 -print-file-name=libLLVM.so.19.1)
export LLVM_PATH
unset HCQ_SIM HCQ_AMD

# Fails if the command does, or if the virtual GPU reports what expected_reports.txt does not list.
checked() {
  local status=0
  timeout 1200 "$@" 2>"$work/stderr" || status=$?
  grep -vEf <(grep '^[^#]' $here/expected_reports.txt) "$work/stderr" >"$work/unexpected" || true
  if [ $status != 0 ] || grep -q '^hcq sim:' "$work/unexpected"; then
    cat "$work/unexpected" >&2
    return 1
  fi
}

run_tinygrad() {
  for chip in "${chips[@]}"; do
    echo "== tinygrad, $chip"
    checked "$HCQ" sim --chip "$chip" -- "$python" $here/tinygrad_checks.py
  done
}

run_hip() {
  [ -e "$hip_library" ] ||
    micromamba create --yes --quiet --prefix "$work/rocm" --override-channels --channel conda-forge \
      rocr-runtime=6.3.3 hip-runtime-amd=6.3.3
  local with_rocm=(env LD_LIBRARY_PATH="$work/rocm/lib" "$python")
  for machine in --kernel=latest --kernel=6.12 --kernel=6.1 --small-bar; do
    echo "== ROCr and HIP, $machine"
    checked "$HCQ" sim $machine -- "${with_rocm[@]}" $here/hip_checks.py "$work/gfx1100"
  done
  # This ROCr does not know gfx950.
  for chip in gfx942 gfx90a gfx1030; do
    echo "== ROCr's copies, $chip"
    checked "$HCQ" sim --chip $chip --gpus 8 -- "${with_rocm[@]}" $here/rocr_copies.py
  done
}

# Packets are the same in any build, so this takes the one that `cargo test` makes.
run_compare() {
  [ -n "${HCQ_LAUNCH:-}" ] || cargo build --locked --example hcq_launch
  local launch=${HCQ_LAUNCH:-$target/debug/examples/hcq_launch}
  for chip in "${chips[@]}"; do
    echo "== hcq beside tinygrad, $chip"
    checked "$python" $here/compare.py "$HCQ" "$launch" "$work/$chip"
  done
  checked "$python" $here/measure.py dwords "$HCQ" "$launch" "$work/gfx1100"
}

run_measure() {
  echo "== the host's time for a launch"
  [ -n "${HCQ_LAUNCH:-}" ] || cargo build --release --locked --example hcq_launch
  local launch=${HCQ_LAUNCH:-$target/release/examples/hcq_launch}
  checked "$python" $here/measure.py times "$HCQ" "$launch" "$work/gfx1100"
}

for part; do
  "run_$part"
done
