#include <hip/hip_runtime.h>

#include <cassert>

extern "C" __global__ void greet(int *returned) {
  int item = blockIdx.x * blockDim.x + threadIdx.x;
  returned[item] = printf("%s %d: %.2f %c %lld\n", "a string of more than the seven words that fit in one piece",
                          item, item / 4.0f, 'x', -(1LL << 40));
}

extern "C" __global__ void chatter(int lines) {
  for (int line = 0; line < lines; line++) printf("%04000d\n", line);
}

extern "C" __global__ void check(int *out, int limit) {
  assert(threadIdx.x < limit);
  out[threadIdx.x] = 1;
}

extern "C" __global__ void allocate(void **out, int bytes) { *out = malloc(bytes); }
