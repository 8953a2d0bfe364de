// Built with UNIT set to 1 and 2, as two translation units that each have a constructor.
static volatile int table[3];

__attribute__((constructor)) static void fill() {
  for (int i = 0; i < 3; i++) table[i] += 10 * UNIT + i;
}

extern "C" __attribute__((amdgpu_kernel, visibility("protected"))) void NAME(int *out) {
  for (int i = 0; i < 3; i++) out[i] = table[i];
}
