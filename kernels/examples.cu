// The kernels of the small examples, for AMD and NVIDIA GPUs.

#include "portable.h"

KERNEL add(float *sum, const float *a, const float *b, u32 count) {
  u32 i = global_id();
  if (i < count) sum[i] = a[i] + b[i];
}

KERNEL scale(float *values, float factor, u32 count) {
  u32 i = global_id();
  if (i < count) values[i] *= factor;
}
