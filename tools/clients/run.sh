#!/usr/bin/env bash
# Runs tinygrad, ROCr and HIP on the virtual GPU, and compares hcq's packets with tinygrad's.
# Usage: run.sh [tinygrad] [hip] [compare] [measure] [rocm7]; the first four by default.
# Needs Python 3.11 with venv and Debian's clang-19 and lld-19. hip also needs micromamba, and rocm7
# needs Debian's clang-22, clang-tools-22 and lld-22.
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
    rocm7) need clang-22 "Install Debian's clang-22, clang-tools-22 and lld-22." ;;
    *) fail "there is no part called $part. Choose from tinygrad, hip, compare, measure and rocm7." ;;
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
    checked "$HCQ" sim --strict --chip "$chip" -- "$python" $here/tinygrad_checks.py
  done
}

run_hip() {
  [ -e "$hip_library" ] ||
    micromamba create --yes --quiet --prefix "$work/rocm" --override-channels --channel conda-forge \
      rocr-runtime=6.3.3 hip-runtime-amd=6.3.3
  local with_rocm=(env LD_LIBRARY_PATH="$work/rocm/lib" HIP_LIBRARY="$hip_library" "$python")
  for machine in --kernel=latest --kernel=6.12 --kernel=6.1 --small-bar; do
    echo "== ROCr and HIP, $machine"
    # Host memory is userptr by ROCm's own default, and GTT by that of `hcq sim`.
    for userptr in 1 0; do
      HSA_USERPTR_FOR_PAGED_MEM=$userptr \
        checked "$HCQ" sim --strict $machine -- "${with_rocm[@]}" $here/hip_checks.py "$work/gfx1100"
    done
  done
  # This ROCr does not know gfx950.
  for chip in gfx942 gfx90a gfx1030; do
    echo "== ROCr's copies, $chip"
    checked "$HCQ" sim --chip $chip --gpus 8 -- "${with_rocm[@]}" $here/rocr_copies.py
  done
}

# Fails unless the command ends with this status, or with any but 0 for "failure", and says the words.
ends() {
  local expected=$1 words=$2 status=0
  timeout 120 "${@:3}" >"$work/stderr" 2>&1 || status=$?
  [[ $expected != failure || $status = 0 || $status = 124 ]] || status=failure
  if [ "$status" != "$expected" ] || ! grep -q "$words" "$work/stderr"; then
    cat "$work/stderr" >&2
    fail "expected the status $expected and \"$words\", and the status is $status"
  fi
  echo "pass  ends with \"$words\""
}

run_rocm7() {
  local root libraries
  root=$($here/rocm7.sh)
  libraries=$root/usr/lib/x86_64-linux-gnu
  "$python" -m pip install --quiet --disable-pip-version-check triton==3.9.0
  clang++-22 -x hip "--sysroot=$root" "--rocm-path=$root/usr" --offload-arch=gfx1100,gfx1201 -O2 -fuse-ld=lld \
    "--rocm-device-lib-path=$root/usr/lib/llvm-22/lib/clang/22/amdgcn/bitcode" -Wall -Werror \
    $here/endings.hip -lamdhip64 -o "$work/endings"
  # That ROCm needs a newer C library, so its programs start through the loader that came with it.
  local with_rocm=(env HIP_LIBRARY=libamdhip64.so.7 "TRITON_LIBHIP_PATH=$libraries/libamdhip64.so"
    "OCL_ICD_VENDORS=$root/etc/OpenCL/vendors" "TRITON_CACHE_DIR=$work/cache" TRITON_DEFAULT_FP_FUSION=1
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries")
  for chip in "${chips[@]}"; do
    echo "== ROCm 7.2.4, $chip"
    local sim=("$HCQ" sim --strict --chip "$chip" -- "${with_rocm[@]}")
    ends 0 "Name: *$chip" "${sim[@]}" "$root/usr/bin/rocminfo"
    ends 0 "Device Name *$chip" "${sim[@]}" "$root/usr/bin/clinfo"
    checked "${sim[@]}" "$python" $here/hip_checks.py "$work/$chip"
    checked "${sim[@]}" "$python" $here/opencl_checks.py
    checked "${sim[@]}" "$python" $here/triton_launcher.py "$work/$chip"
    ends 0 "^item 1023$" "${sim[@]}" "$work/endings" print
    [ "$(grep -c '^item' "$work/stderr")" = 1024 ] || fail "not every work-item's line was printed once"
    ends failure "assertion .threadIdx.x < limit' failed" "${sim[@]}" "$work/endings" assert
    ends 122 "does not run image" "${sim[@]}" "$work/endings" texture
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
