// The kernels of `hcq check`, for check.cl and check.cu. Each of those first defines KERNEL, GLOBAL,
// FUNCTION, global_id, global_size and add_atomically.

typedef u64 u64x2 __attribute__((ext_vector_type(2)));

// As in src/probe/pattern.rs.
#define STRIDE 0x9E3779B97F4A7C15
#define CHAINS 8
#define LANES 64

FUNCTION u32 wrong_bytes(u64 difference) {
  difference |= difference >> 4;
  difference |= difference >> 2;
  difference |= difference >> 1;
  return __builtin_popcountl(difference & 0x0101010101010101);
}

// One sweep of a memory test over `pairs` pairs of words, whose pattern starts with word `first`.
// If `checks`, they must hold the pattern XOR `flip`. If `writes`, they get the inverse of that.
// The report starts as zeros. It gets the count of wrong bytes, and for one wrong word its offset,
// the expected value and the value found.
KERNEL march(GLOBAL u64x2 *words, u64 pairs, u64 first, u64 flip, u32 checks, u32 writes,
             GLOBAL u64 *report) {
  u64 product = (first + 2 * global_id()) * STRIDE;
  u64 step = 2 * global_size() * STRIDE;
  u64 offset = 0, wanted = 0, seen = 0;
  u32 wrong = 0;
  for (u64 i = global_id(); i < pairs; i += global_size(), product += step) {
    u64x2 expected = {product, product + STRIDE};
    expected ^= (expected >> 32) ^ flip;
    if (checks) {
      u64x2 found = words[i];
      u64x2 difference = found ^ expected;
      if (__builtin_expect((difference.x | difference.y) != 0, 0)) {
        if (wrong == 0) {
          offset = 16 * i + (difference.x ? 0 : 8);
          wanted = difference.x ? expected.x : expected.y;
          seen = difference.x ? found.x : found.y;
        }
        wrong += wrong_bytes(difference.x) + wrong_bytes(difference.y);
      }
    }
    if (writes) {
      words[i] = ~expected;
    }
  }
  if (wrong != 0 && add_atomically((GLOBAL u32 *)report, wrong) == 0) {
    report[1] = offset;
    report[2] = wanted;
    report[3] = seen;
  }
}

// Keeps the multipliers busy with x = x * x - 1.9, for a multiple of 16 steps. That is chaotic, so
// the bits keep changing and one wrong result spoils all later ones. Counts the work-items whose
// results, XORed together, are not those in `expected`.
KERNEL heat(GLOBAL const u32 *expected, u32 steps, GLOBAL u32 *wrong) {
  u32 lane = global_id() % LANES;
  float x[CHAINS];
  _Pragma("unroll") for (u32 chain = 0; chain < CHAINS; chain++) {
    x[chain] = (float)(lane * CHAINS + chain) * (1.0f / 512);
  }
  _Pragma("nounroll") for (u32 step = 0; step < steps; step += 16) {
    _Pragma("unroll") for (u32 k = 0; k < 16 * CHAINS; k++) {
      x[k % CHAINS] = __builtin_fmaf(x[k % CHAINS], x[k % CHAINS], -1.9f);
    }
  }
  u32 bits = 0;
  _Pragma("unroll") for (u32 chain = 0; chain < CHAINS; chain++) {
    bits ^= __builtin_bit_cast(u32, x[chain]);
  }
  if (bits != expected[lane]) {
    add_atomically(wrong, 1);
  }
}
