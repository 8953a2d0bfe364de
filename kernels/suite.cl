// The kernels of the conformance suite, the benchmarks and `hcq doctor`.
// They use compiler builtins alone, so that they build without a device library.

typedef unsigned int u32;
typedef unsigned long u64;
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

// From code object v5 on, these come from hidden arguments, which the driver fills in (L13, L14).
static u32 group_count(u32 axis) {
  return ((constant u32 *)__builtin_amdgcn_implicitarg_ptr())[axis];
}

static u32 group_size(u32 axis) {
  return ((constant unsigned short *)__builtin_amdgcn_implicitarg_ptr())[6 + axis];
}

static u64 global_id(void) {
  return (u64)__builtin_amdgcn_workgroup_id_x() * group_size(0) + __builtin_amdgcn_workitem_id_x();
}

static u64 global_size(void) { return (u64)group_count(0) * group_size(0); }

kernel void add_one(global float *out, global const float *in) {
  u64 i = global_id();
  out[i] = in[i] + 1.0f;
}

kernel void multiply_add(global u32 *out, global const u32 *in, u32 factor, u32 addend) {
  u64 i = global_id();
  out[i] = in[i] * factor + addend;
}

// Each work-item stores its own place in a three-dimensional grid, as x | y << 10 | z << 20.
// The first also stores the numbers of groups and the group's size.
kernel void describe_grid(global u32 *places, global u32 *shape) {
  u32 x = __builtin_amdgcn_workgroup_id_x() * group_size(0) + __builtin_amdgcn_workitem_id_x();
  u32 y = __builtin_amdgcn_workgroup_id_y() * group_size(1) + __builtin_amdgcn_workitem_id_y();
  u32 z = __builtin_amdgcn_workgroup_id_z() * group_size(2) + __builtin_amdgcn_workitem_id_z();
  u32 width = group_count(0) * group_size(0), height = group_count(1) * group_size(1);
  u32 place = x | y << 10 | z << 20;
  places[(z * height + y) * width + x] = place;
  if (place == 0) {
    for (u32 axis = 0; axis < 3; axis++) {
      shape[axis] = group_count(axis);
      shape[3 + axis] = group_size(axis);
    }
  }
}

// Reverses each group's words through LDS.
kernel void reverse_in_groups(global u32 *out, global const u32 *in) {
  local u32 shared[256];
  u32 item = __builtin_amdgcn_workitem_id_x();
  shared[item] = in[global_id()];
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  out[global_id()] = shared[group_size(0) - 1 - item];
}

// Stores in[i] * (in[i] % WORDS + 1), by way of a private table that must live in scratch.
#define LOOK_UP(name, WORDS)                                    \
  kernel void name(global u32 *out, global const u32 *in) {     \
    volatile u32 table[WORDS];                                  \
    u32 value = in[global_id()];                                \
    _Pragma("nounroll") for (u32 k = 0; k < WORDS; k++) {       \
      table[k] = value * (k + 1);                               \
    }                                                           \
    out[global_id()] = table[value % WORDS];                    \
  }

LOOK_UP(look_up_16, 16)
LOOK_UP(look_up_256, 256)

// Takes its time: `steps` steps of a linear congruential generator.
kernel void churn(global u32 *state, u32 steps) {
  u32 value = state[global_id()];
  _Pragma("nounroll") for (u32 step = 0; step < steps; step++) {
    value = value * 1664525 + 1013904223;
  }
  state[global_id()] = value;
}

// Copies any number of bytes between 16-aligned buffers, with a grid of at least 16 work-items.
kernel void copy_bytes(global u32x4 *to, global const u32x4 *from, u64 bytes) {
  for (u64 i = global_id(); i < bytes / 16; i += global_size()) {
    to[i] = from[i];
  }
  u64 last = bytes / 16 * 16 + global_id();
  if (last < bytes) {
    ((global char *)to)[last] = ((global const char *)from)[last];
  }
}

// The two below are for the destructive tests.

kernel void trap(void) {
#ifdef __GFX12__
  // Linux's handler steps over the trap on RDNA4 (N12). The compiler puts no s_endpgm after
  // __builtin_trap(), so the wave would run on into the next kernel.
  __asm__ volatile("s_trap 2");
#else
  __builtin_trap();
#endif
}

// Runs for as long as the word is 0.
kernel void spin(global volatile const u32 *word) {
  while (*word == 0) {
    __builtin_amdgcn_s_sleep(64);
  }
}
