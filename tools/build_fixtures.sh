#!/bin/sh
# Rebuilds tests/data/code-objects and tests/data/launches from their src/ folders.
# Needs Debian's clang-19, clang-tools-19, lld-19 and llvm-19.
set -eu
cd "$(dirname "$0")/../tests/data/code-objects"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

opencl() { clang-19 -cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -O2 "$@"; }
hip() { clang-19 -x hip -nogpulib -nogpuinc -O2 "$@" src/unit.hip; }
host() { hip --target=x86_64-linux-gnu -fPIC -c "$@"; }
pie() { ld.lld-19 --pie --entry=0 "$@"; }
assemble() { llvm-mc-19 -triple=amdgcn-amd-amdhsa -mcpu=gfx1100 -filetype=obj "$@"; }

for version in 4 5 6; do
    opencl -w -cl-kernel-arg-info -mcode-object-version=$version src/pair.cl -o pair-v$version.hsaco
done
opencl -c -g -fdebug-compilation-dir=. -ffunction-sections src/pair.cl -o pair.o
pie --emit-relocs pair.o -o pair-pie.hsaco
pie --gc-sections pair.o -o pair-collected.hsaco
opencl -mcpu=gfx900 src/pair.cl -o pair-gfx900.hsaco
opencl -c -emit-llvm src/callee.cl -o callee.bc

opencl -c src/caller.cl -o caller.o
opencl -c src/callee.cl -o "$work/callee.o"
ld.lld-19 -shared caller.o "$work/callee.o" -o joined.hsaco

assemble --defsym UNLINKED=1 src/relocations.s -o relocations.o
assemble src/relocations.s -o "$work/relocations.o"
ld.lld-19 -shared "$work/relocations.o" -o relocations-shared.hsaco
pie "$work/relocations.o" -o relocations-pie.hsaco
pie --pack-dyn-relocs=relr "$work/relocations.o" -o relocations-packed.hsaco
assemble src/by_hand.s -o by-hand.o

hip -DUNIT=1 -cuid=1 --cuda-device-only -w -mcode-object-version=6 --offload-compress \
    --offload-arch=gfx11-generic,gfx1101 -o generic-and-gfx1101.hipfb
hip -DUNIT=1 -cuid=1 --cuda-device-only -fgpu-rdc -c --gpu-bundle-output --offload-compress \
    --offload-arch=gfx1100 -o bitcode.hipfb

host -DUNIT=1 -cuid=1 --offload-arch=gfx1030,gfx1100 -o host.o
host -DUNIT=2 -cuid=2 --offload-arch=gfx1100 --offload-compress -o "$work/host2.o"
ld.lld-19 -shared "$work/host2.o" host.o -o host.so
host -DUNIT=1 -cuid=1 --offload-arch=gfx1100 -fgpu-rdc -o host-rdc.o
echo 'int answer = 42;' | clang-19 -x c --target=x86_64-linux-gnu -c - -o host-plain.o

for unit in 1 2; do
    clang-19 -target amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -O2 -DUNIT=$unit -DNAME=read$unit \
        src/constructed.cpp -o "$work/constructed.hsaco"
    clang-offload-bundler-19 --type=o \
        --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx1100 \
        --input=/dev/null --input="$work/constructed.hsaco" --output="$work/constructed$unit"
done
cat "$work/constructed1" "$work/constructed2" > constructed.hipfb
llvm-mc-19 -triple=x86_64-linux-gnu -filetype=obj src/kpack.s -o host-kpack.o
llvm-objcopy-19 --only-keep-debug host.so host-debug.so

chmod a-x ./*.*

hip -DUNIT=1 -cuid=1 --cuda-device-only --offload-compress --offload-arch=gfx1030,gfx1201 \
    -o ../launches/other-chips.hipfb

cd ../launches
opencl -cl-kernel-arg-info src/kernels.cl -o linked.hsaco
opencl -c src/kernels.cl -o unlinked.o
opencl -O0 -mcode-object-version=4 -DV4 src/kernels.cl -o unoptimised.hsaco
opencl -mwavefrontsize64 src/kernels.cl -o wave64.hsaco
opencl src/lds.cl -o lds.hsaco
opencl -mwavefrontsize64 src/lds.cl -o lds-wave64.hsaco
opencl src/endless.cl -o endless.hsaco
opencl src/numbers.cl -o numbers.hsaco
assemble src/bare.s -o bare.o

chmod a-x ./*.*
