// Lets one source, in the dialect that CUDA and HIP share, build for AMD and NVIDIA GPUs with clang
// alone. It stands in for the vendors' headers and libraries. docs/kernels.md has the commands.

#pragma once

#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE static inline __attribute__((device, always_inline))
#define SHARED __attribute__((shared))

typedef unsigned int u32;
typedef float float4 __attribute__((ext_vector_type(4)));

// Every NVIDIA GPU has waves of 32, and so has RDNA unless it is built with -mwavefrontsize64.
constexpr u32 WAVE = 32;

#ifdef __AMDGCN__

DEVICE u32 item_id() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 group_id() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE u32 group_size() { return __builtin_amdgcn_workgroup_size_x(); }

// The instruction only makes waves meet. The fences make their stores visible to each other.
DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE u32 shuffle_xor(u32 value, u32 mask) {
  u32 lane = __builtin_amdgcn_mbcnt_lo(~0u, 0);
  return __builtin_amdgcn_ds_bpermute((lane ^ mask) * sizeof(u32), value);
}

DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }

#else

DEVICE u32 item_id() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE u32 group_id() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE u32 group_size() { return __nvvm_read_ptx_sreg_ntid_x(); }

DEVICE void barrier() { __syncthreads(); }

DEVICE u32 shuffle_xor(u32 value, u32 mask) {
  return __nvvm_shfl_sync_bfly_i32(~0u, value, mask, WAVE - 1);
}

DEVICE float fast_exp2(float x) { return __nvvm_ex2_approx_f(x); }
DEVICE float fast_rsqrt(float x) { return __nvvm_rsqrt_approx_f(x); }

#endif

DEVICE u32 global_id() { return group_id() * group_size() + item_id(); }

DEVICE float shuffle_xor(float value, u32 mask) {
  return __builtin_bit_cast(float, shuffle_xor(__builtin_bit_cast(u32, value), mask));
}

DEVICE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }
