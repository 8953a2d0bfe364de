// The kernels of suite.cl, which describes them, for NVIDIA GPUs.
// They use compiler builtins alone, so that they build without the CUDA toolkit.

#define kernel extern "C" __attribute__((global)) void
#define device static __attribute__((device))

typedef unsigned int u32;
typedef unsigned long u64;
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

#define ITEM(axis) (u32) __nvvm_read_ptx_sreg_tid_##axis()
#define GROUP(axis) (u32) __nvvm_read_ptx_sreg_ctaid_##axis()
#define GROUP_SIZE(axis) (u32) __nvvm_read_ptx_sreg_ntid_##axis()
#define GROUP_COUNT(axis) (u32) __nvvm_read_ptx_sreg_nctaid_##axis()

device u64 global_id() { return (u64)GROUP(x) * GROUP_SIZE(x) + ITEM(x); }

device u64 global_size() { return (u64)GROUP_COUNT(x) * GROUP_SIZE(x); }

kernel add_one(float *out, const float *in) {
  u64 i = global_id();
  out[i] = in[i] + 1.0f;
}

kernel multiply_add(u32 *out, const u32 *in, u32 factor, u32 addend) {
  u64 i = global_id();
  out[i] = in[i] * factor + addend;
}

kernel describe_grid(u32 *places, u32 *shape) {
  u32 x = GROUP(x) * GROUP_SIZE(x) + ITEM(x);
  u32 y = GROUP(y) * GROUP_SIZE(y) + ITEM(y);
  u32 z = GROUP(z) * GROUP_SIZE(z) + ITEM(z);
  u32 width = GROUP_COUNT(x) * GROUP_SIZE(x), height = GROUP_COUNT(y) * GROUP_SIZE(y);
  u32 place = x | y << 10 | z << 20;
  places[(z * height + y) * width + x] = place;
  if (place == 0) {
    u32 found[6] = {GROUP_COUNT(x), GROUP_COUNT(y), GROUP_COUNT(z),
                    GROUP_SIZE(x),  GROUP_SIZE(y),  GROUP_SIZE(z)};
    for (u32 i = 0; i < 6; i++) {
      shape[i] = found[i];
    }
  }
}

kernel reverse_in_groups(u32 *out, const u32 *in) {
  __attribute__((shared)) u32 words[256];
  words[ITEM(x)] = in[global_id()];
  __syncthreads();
  out[global_id()] = words[GROUP_SIZE(x) - 1 - ITEM(x)];
}

template <u32 WORDS> device void look_up(u32 *out, const u32 *in) {
  volatile u32 table[WORDS];
  u32 value = in[global_id()];
#pragma nounroll
  for (u32 k = 0; k < WORDS; k++) {
    table[k] = value * (k + 1);
  }
  out[global_id()] = table[value % WORDS];
}

kernel look_up_16(u32 *out, const u32 *in) { look_up<16>(out, in); }

kernel look_up_256(u32 *out, const u32 *in) { look_up<256>(out, in); }

kernel churn(u32 *state, u32 steps) {
  u32 value = state[global_id()];
#pragma nounroll
  for (u32 step = 0; step < steps; step++) {
    value = value * 1664525 + 1013904223;
  }
  state[global_id()] = value;
}

kernel copy_bytes(u32x4 *to, const u32x4 *from, u64 bytes) {
  for (u64 i = global_id(); i < bytes / 16; i += global_size()) {
    to[i] = from[i];
  }
  u64 last = bytes / 16 * 16 + global_id();
  if (last < bytes) {
    ((char *)to)[last] = ((const char *)from)[last];
  }
}

kernel trap() { __builtin_trap(); }

// CUDA cannot cancel a kernel, so this one also gives up by itself, after some seconds.
kernel spin(volatile const u32 *word) {
  const u64 CYCLES = 20000000000;
  u64 start = __nvvm_read_ptx_sreg_clock64();
  while (*word == 0 && __nvvm_read_ptx_sreg_clock64() - start < CYCLES) {
  }
}
