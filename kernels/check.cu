// The kernels of check.h, for NVIDIA GPUs.

#define KERNEL extern "C" __attribute__((global)) void
#define GLOBAL
#define FUNCTION static __attribute__((device))

typedef unsigned int u32;
typedef unsigned long u64;

FUNCTION u64 global_id() {
  return (u64)__nvvm_read_ptx_sreg_ctaid_x() * 256 + __nvvm_read_ptx_sreg_tid_x();
}

FUNCTION u64 global_size() { return (u64)__nvvm_read_ptx_sreg_nctaid_x() * 256; }

FUNCTION u32 add_atomically(u32 *word, u32 addend) {
  return __nvvm_atom_add_gen_i((int *)word, addend);
}

#include "check.h"
