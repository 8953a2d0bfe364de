#include <hip/hip_runtime.h>

extern "C" __global__ void greet(int which) {
  printf("hashed: %d %s %.1f\n", -7, "word", 2.5);
  printf(which ? "inline %u\n" : "other %u\n", 8u);
}
