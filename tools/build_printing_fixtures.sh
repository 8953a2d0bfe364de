#!/usr/bin/env bash
# Rebuilds tests/data/printing from its src/ folder. The objects hold parts of ROCm's device library,
# which is AMD's, under the University of Illinois/NCSA licence.
# Needs Debian's clang-22, clang-tools-22 and lld-22, and `pip install triton==3.9.0`.
set -euo pipefail
rocm=$("$(dirname "$0")/clients/rocm7.sh")
cd "$(dirname "$0")/../tests/data/printing"

common=(-O2 "--rocm-device-lib-path=$rocm/usr/lib/llvm-22/lib/clang/22/amdgcn/bitcode" "-ffile-prefix-map=$PWD=.")
hip() {
  clang-22 -x hip "--sysroot=$rocm" "--rocm-path=$rocm/usr" --cuda-device-only --offload-compress -cuid=1 \
    --offload-arch=gfx1100,gfx1201 "${common[@]}" "$@"
}

hip src/kernels.hip -o hip.hipfb
hip -mwavefrontsize64 src/kernels.hip -o hip-wave64.hipfb
hip -mprintf-kind=buffered src/buffered.hip -o buffered.hipfb
# Triton writes its source's whole path into the object, so it is given a short one.
work=$(mktemp -d /tmp/triton.XXX)
trap 'rm -r "$work"' EXIT
cp src/kernel.py "$work"
for chip in gfx1100 gfx1201; do
  clang-22 -cl-std=CL2.0 -target amdgcn-amd-amdhsa "-mcpu=$chip" -gline-tables-only "${common[@]}" \
    -Xclang -mlink-builtin-bitcode-postopt src/kernels.cl -o "opencl-$chip.hsaco"
  TRITON_CACHE_DIR=$work TRITON_DISABLE_LINE_INFO=1 TRITON_DEFAULT_FP_FUSION=1 \
    python3 "$work/kernel.py" $chip "triton-$chip.hsaco"
done
chmod a-x ./*.*
