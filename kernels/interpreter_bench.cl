// The kernels of benches/interpreter.rs. Matrices are square, and n is a multiple of 16.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef unsigned int u32;
typedef half f16x8 __attribute__((ext_vector_type(8)));
typedef half f16x16 __attribute__((ext_vector_type(16)));
typedef float f32x8 __attribute__((ext_vector_type(8)));

#define X __builtin_amdgcn_workitem_id_x()
#define Y __builtin_amdgcn_workitem_id_y()
#define GROUP_X __builtin_amdgcn_workgroup_id_x()
#define GROUP_Y __builtin_amdgcn_workgroup_id_y()

static void synchronize(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// In groups of 256.
kernel void vector_add(global float *c, global const float *a, global const float *b, u32 n) {
  u32 i = GROUP_X * 256 + X;
  if (i < n) {
    c[i] = a[i] + b[i];
  }
}

// In groups of 16 x 16, straight from global memory.
kernel void matrix_product(global float *c, global const float *a, global const float *b, u32 n) {
  u32 row = GROUP_Y * 16 + Y, column = GROUP_X * 16 + X;
  float sum = 0;
  for (u32 k = 0; k < n; k++) {
    sum += a[row * n + k] * b[k * n + column];
  }
  c[row * n + column] = sum;
}

// In groups of 16 x 16, through tiles in LDS.
kernel void tiled_product(global float *c, global const float *a, global const float *b, u32 n) {
  local float tile_a[16][16], tile_b[16][16];
  u32 row = GROUP_Y * 16 + Y, column = GROUP_X * 16 + X;
  float sum = 0;
  for (u32 first = 0; first < n; first += 16) {
    tile_a[Y][X] = a[row * n + first + X];
    tile_b[Y][X] = b[(first + Y) * n + column];
    synchronize();
    for (u32 k = 0; k < 16; k++) {
      sum += tile_a[Y][k] * tile_b[k][X];
    }
    synchronize();
  }
  c[row * n + column] = sum;
}

// In groups of 16 x 2: one wave to a tile, whose factors it narrows to f16.
#ifdef __GFX12__
// Each half of the wave holds half of the factors' elements, and eight rows of the result.
kernel void wmma_product(global float *c, global const float *a, global const float *b, u32 n) {
  f32x8 sums = 0;
  for (u32 tile = 0; tile < n; tile += 16) {
    u32 first = tile + 8 * Y;
    f16x8 row, column;
    for (u32 k = 0; k < 8; k++) {
      row[k] = a[(GROUP_Y * 16 + X) * n + first + k];
      column[k] = b[(first + k) * n + GROUP_X * 16 + X];
    }
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(row, column, sums);
  }
  for (u32 i = 0; i < 8; i++) {
    c[(GROUP_Y * 16 + 8 * Y + i) * n + GROUP_X * 16 + X] = sums[i];
  }
}
#else
kernel void wmma_product(global float *c, global const float *a, global const float *b, u32 n) {
  f32x8 sums = 0;
  for (u32 first = 0; first < n; first += 16) {
    f16x16 row, column;
    for (u32 k = 0; k < 16; k++) {
      row[k] = a[(GROUP_Y * 16 + X) * n + first + k];
      column[k] = b[(first + k) * n + GROUP_X * 16 + X];
    }
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(row, column, sums);
  }
  for (u32 i = 0; i < 8; i++) {
    c[(GROUP_Y * 16 + 2 * i + Y) * n + GROUP_X * 16 + X] = sums[i];
  }
}
#endif
