// The kernels behind a compute list's copy, fill and update, for any length and alignment.
//
// transfers.cl and transfers.cu define KERNEL, FUNCTION, MEMORY, work_item() and words_of(), and
// include this.
// Each launch has groups of 256, and `items` is its number of work-items.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long u64;
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

#define COPY_UNITS(Unit, to, from, count)                             \
  _Pragma("nounroll") for (u64 i = work_item(); i < count; i += items) { \
    ((MEMORY Unit *)(to))[i] = ((MEMORY const Unit *)(from))[i];      \
  }

// The bytes before the first 16-byte boundary.
FUNCTION u32 head_of(u64 to, u64 bytes) { return -to % 16 < bytes ? -to % 16 : bytes; }

// The middle goes in the widest units to which both addresses can be aligned at once.
KERNEL void copy(u64 to, u64 from, u64 bytes, u32 items) {
  u64 head = head_of(to, bytes), middle = (bytes - head) / 16 * 16, tail = head + middle;
  COPY_UNITS(u8, to, from, head)
  if ((to - from) % 16 == 0) {
    COPY_UNITS(u32x4, to + head, from + head, middle / 16)
  } else if ((to - from) % 4 == 0) {
    COPY_UNITS(u32, to + head, from + head, middle / 4)
  } else {
    COPY_UNITS(u8, to + head, from + head, middle)
  }
  COPY_UNITS(u8, to + tail, from + tail, bytes - tail)
}

// Byte i gets byte i % 4 of the pattern.
KERNEL void fill(u64 to, u64 bytes, u32 pattern, u32 items) {
  u64 head = head_of(to, bytes), vectors = (bytes - head) / 16, tail = head + vectors * 16;
  u32 word = __builtin_rotateright32(pattern, head % 4 * 8), item = work_item();
  u32x4 vector = {word, word, word, word};
  _Pragma("nounroll") for (u64 i = item; i < vectors; i += items) {
    ((MEMORY u32x4 *)(to + head))[i] = vector;
  }
  if (item < head) {
    ((MEMORY u8 *)to)[item] = pattern >> item % 4 * 8;
  }
  if (item < bytes - tail) {
    ((MEMORY u8 *)(to + tail))[item] = word >> item % 4 * 8;
  }
}

typedef struct {
  u32 words[64];
} Payload;

// The data comes with the arguments. One group stores it, a byte for each work-item.
KERNEL void update(u64 to, u32 bytes, Payload data) {
  u32 item = work_item();
  if (item < bytes) {
    ((MEMORY u8 *)to)[item] = words_of(data)[item / 4] >> item % 4 * 8;
  }
}
