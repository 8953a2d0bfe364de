// The kernels of check.h, for AMD GPUs.

#define KERNEL kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define GLOBAL global
#define FUNCTION static

typedef unsigned int u32;
typedef unsigned long u64;

static u64 global_id(void) {
  return (u64)__builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
}

// The first hidden argument is the number of groups.
static u64 global_size(void) { return *(constant u32 *)__builtin_amdgcn_implicitarg_ptr() * 256ul; }

static u32 add_atomically(global u32 *word, u32 addend) {
  return __scoped_atomic_fetch_add(word, addend, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

#include "check.h"
