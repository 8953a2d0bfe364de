// Kernels that misuse LDS if `bug` is not 0, for a group of 128 work-items.
#define ITEM __builtin_amdgcn_workitem_id_x()

static void synchronize(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

kernel void reverse(global uint *out, uint bug) {
  local uint words[128];
  words[ITEM] = ITEM;
  if (!bug) synchronize();
  out[ITEM] = words[127 - ITEM];
}

kernel void histogram(global uint *out, uint bug) {
  local uint bins[128];
  if (!bug) bins[ITEM] = 0;
  synchronize();
  __atomic_fetch_add(&bins[ITEM % 7], 1, __ATOMIC_RELAXED);
  synchronize();
  out[ITEM] = 2 * bins[ITEM];
}
