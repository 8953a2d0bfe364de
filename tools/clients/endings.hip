// HIP programs that are judged by what they say and how they end. Usage: endings print | assert | texture
#include <hip/hip_runtime.h>

#include <cassert>
#include <cstring>

__global__ void print() { printf("item %u\n", blockIdx.x * blockDim.x + threadIdx.x); }

__global__ void check(int limit) { assert(threadIdx.x < limit); }

__global__ void sample(float *out, hipTextureObject_t texture) { *out = tex2D<float>(texture, 1, 1); }

static void expect(hipError_t status) {
  if (status != hipSuccess) {
    fprintf(stderr, "HIP says: %s\n", hipGetErrorName(status));
    exit(1);
  }
}

static void sample_a_texture() {
  float *pixels;
  size_t pitch;
  expect(hipMallocPitch((void **)&pixels, &pitch, 256, 16));
  hipResourceDesc resource = {hipResourceTypePitch2D};
  resource.res.pitch2D = {pixels, hipCreateChannelDesc<float>(), 64, 16, pitch};
  hipTextureDesc sampling = {};
  hipTextureObject_t texture;
  expect(hipCreateTextureObject(&texture, &resource, &sampling, nullptr));
  sample<<<1, 1>>>(pixels, texture);
}

int main(int, char **words) {
  if (strcmp(words[1], "print") == 0) {
    print<<<16, 64>>>();
  } else if (strcmp(words[1], "assert") == 0) {
    check<<<1, 4>>>(3);
  } else {
    sample_a_texture();
  }
  expect(hipDeviceSynchronize());
}
