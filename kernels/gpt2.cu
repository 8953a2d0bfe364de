// The kernels of examples/gpt2, for AMD and NVIDIA GPUs. They take one token through the model.
//
// Every group has GROUP work-items. Rows are read four floats at a time, so their lengths must be
// multiples of four. Matrices are stored as Hugging Face stores them, with a row for each input.

#include "portable.h"

// examples/gpt2/decoder.rs shapes its grids by these three.
constexpr u32 GROUP = 256;
constexpr u32 WAVES = GROUP / WAVE;
// The columns of a matrix that one group multiplies. A narrow tile gives a large GPU enough groups.
constexpr u32 TILE = 16;

// A team is the neighbouring work-items that read a tile's worth of one row together.
constexpr u32 TEAM = TILE / 4;
constexpr u32 TEAMS = GROUP / TEAM;
// The rows that a team asks for before it uses any, so that their latencies overlap.
constexpr u32 BATCH = 12;

// What the host changes for each token.
struct Step {
  u32 token, position;
};

DEVICE float4 load4(const float *from) { return *(const float4 *)from; }

DEVICE float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

struct Sum {
  __attribute__((device)) float operator()(float a, float b) { return a + b; }
};

struct Max {
  __attribute__((device)) float operator()(float a, float b) { return __builtin_fmaxf(a, b); }
};

struct Min {
  __attribute__((device)) u32 operator()(u32 a, u32 b) { return a < b ? a : b; }
};

// Combines the values of the lanes whose numbers differ only in the bits from `low` up to `high`.
template <class T, class Op> DEVICE T across_lanes(T value, Op op, u32 low = 1, u32 high = WAVE) {
#pragma unroll
  for (u32 mask = low; mask < high; mask *= 2) value = op(value, shuffle_xor(value, mask));
  return value;
}

// Combines the values of the whole group, and gives the result to all of it.
template <class T, class Op> DEVICE T across_group(T value, Op op) {
  SHARED T of_wave[WAVES];
  value = across_lanes(value, op);
  if (item_id() % WAVE == 0) of_wave[item_id() / WAVE] = value;
  barrier();
  value = across_lanes(of_wave[item_id() % WAVES], op, 1, WAVES);
  // The next call writes `of_wave` again.
  barrier();
  return value;
}

// Multiplies the vector `x` by one tile of a matrix whose rows lie `stride` floats apart, and calls
// `finish(column, product)` for each column of the tile. The teams share out the rows.
template <class Finish>
DEVICE void multiply(const float *x, const float *matrix, u32 rows, u32 columns, u32 stride,
                     u32 tile, Finish finish) {
  SHARED float of_wave[WAVES][TILE];
  u32 item = item_id(), in_tile = item % TEAM * 4, first = tile * TILE;
  float4 sums = 0;
  for (u32 start = item / TEAM; start < rows && first + in_tile < columns; start += BATCH * TEAMS) {
    float factors[BATCH] = {};
    float4 parts[BATCH] = {};
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) {
      u32 row = start + i * TEAMS;
      if (row < rows) factors[i] = x[row], parts[i] = load4(matrix + row * stride + first + in_tile);
    }
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) sums += factors[i] * parts[i];
  }
#pragma unroll
  for (u32 i = 0; i < 4; i++) sums[i] = across_lanes<float>(sums[i], Sum(), TEAM);
  if (item % WAVE < TEAM) {
    for (u32 i = 0; i < 4; i++) of_wave[item / WAVE][in_tile + i] = sums[i];
  }
  barrier();
  if (item >= TILE || first + item >= columns) return;
  float product = 0;
  for (u32 wave = 0; wave < WAVES; wave++) product += of_wave[wave][item];
  finish(first + item, product);
}

// A work-item for each float of `out`.
KERNEL embed(float *out, const Step *step, const float *tokens, const float *positions, u32 width) {
  u32 i = global_id();
  if (i < width) out[i] = tokens[step->token * width + i] + positions[step->position * width + i];
}

// One group.
KERNEL layer_norm(float *out, const float *x, const float *weight, const float *bias, u32 width,
                  float epsilon) {
  float sum = 0, squares = 0;
  for (u32 i = item_id(); i < width; i += GROUP) sum += x[i];
  float mean = across_group(sum, Sum()) / width;
  for (u32 i = item_id(); i < width; i += GROUP) squares += (x[i] - mean) * (x[i] - mean);
  float scale = fast_rsqrt(across_group(squares, Sum()) / width + epsilon);
  for (u32 i = item_id(); i < width; i += GROUP)
    out[i] = (x[i] - mean) * scale * weight[i] + bias[i];
}

// The three linear kernels take a group for each tile of the outputs.

// The first `inputs` outputs are the query. The rest are the key and the value: a row of the cache.
KERNEL linear_qkv(float *query, float *key_value, const float *x, const float *weight,
                  const float *bias, u32 inputs, u32 outputs) {
  multiply(x, weight, inputs, outputs, outputs, group_id(), [&](u32 i, float product) {
    *(i < inputs ? query + i : key_value + (i - inputs)) = product + bias[i];
  });
}

KERNEL linear_gelu(float *out, const float *x, const float *weight, const float *bias, u32 inputs,
                   u32 outputs) {
  multiply(x, weight, inputs, outputs, outputs, group_id(), [&](u32 i, float product) {
    // GPT-2's GELU is y (1 + tanh u) / 2, which equals y / (1 + exp(-2u)).
    float y = product + bias[i], u = 0.79788456f * (y + 0.044715f * y * y * y);
    out[i] = y / (1 + fast_exp(-2 * u));
  });
}

KERNEL linear_add(float *out, const float *x, const float *weight, const float *bias, u32 inputs,
                  u32 outputs) {
  multiply(x, weight, inputs, outputs, outputs, group_id(),
           [&](u32 i, float product) { out[i] += product + bias[i]; });
}

// A group for each tile of each head, with a float of dynamic shared memory for each position.
KERNEL attend(float *out, const Step *step, const float *query, const float *cache, u32 width,
              u32 head_size, float scale) {
  extern SHARED float scores[];
  u32 item = item_id(), length = step->position + 1, stride = 2 * width;
  u32 tiles = (head_size + TILE - 1) / TILE, head = group_id() / tiles * head_size;

  // A team to a key. Teams beyond the last key stay in the loop, since a shuffle needs every lane.
  float highest = -__builtin_inff();
  for (u32 first = 0; first < length; first += TEAMS) {
    u32 row = first + item / TEAM;
    float sum = 0;
    if (row < length) {
#pragma unroll 4
      for (u32 i = item % TEAM * 4; i < head_size; i += TILE)
        sum += dot(load4(query + head + i), load4(cache + row * stride + head + i));
    }
    float score = across_lanes(sum, Sum(), 1, TEAM) * scale;
    if (row < length && item % TEAM == 0) {
      scores[row] = score;
      highest = Max()(highest, score);
    }
  }

  // Softmax. The barriers in `across_group` also publish the scores.
  highest = across_group(highest, Max());
  float total = 0;
  for (u32 row = item; row < length; row += GROUP)
    total += scores[row] = fast_exp(scores[row] - highest);
  total = across_group(total, Sum());

  multiply(scores, cache + width + head, length, head_size, stride, group_id() % tiles,
           [&](u32 i, float product) { out[head + i] = product / total; });
}

// A wave for each token of the vocabulary. This matrix alone has a row for each output.
KERNEL unembed(float *logits, const float *x, const float *tokens, u32 width, u32 vocabulary) {
  u32 token = group_id() * WAVES + item_id() / WAVE, lane = item_id() % WAVE;
  if (token >= vocabulary) return;
  float sum = 0;
#pragma unroll 2
  for (u32 i = lane * 4; i < width; i += WAVE * 4)
    sum += dot(load4(x + i), load4(tokens + token * width + i));
  sum = across_lanes(sum, Sum());
  if (lane == 0) logits[token] = sum;
}

// One group. It gives the first of the highest logits.
KERNEL argmax(u32 *out, const float *logits, u32 count) {
  float best = -__builtin_inff();
  u32 index = 0;
#pragma unroll 16
  for (u32 i = item_id(); i < count; i += GROUP) {
    if (logits[i] > best) best = logits[i], index = i;
  }
  index = across_group(best == across_group(best, Max()) ? index : ~0u, Min());
  if (item_id() == 0) *out = index;
}
