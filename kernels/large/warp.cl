// NVIDIA's warp-wide matrix instructions, through inline PTX; they need compute capability 8.0.
//
// A chunk is 16 bytes of one pixel: 16 codes, 8 halves or 4 tf32 values. Lane 4g + t holds 32-bit
// word t of the chunks in row g of each 8-row matrix.
// options  HALF: 1 for fp16 operands, 0 for tf32; INT8, if defined: codes times signed bytes
#include "common/storage.cl"

// Four matrices, whose rows lanes 0-7, 8-15, 16-23 and 24-31 point at. Adding a constant `slot`
// to the 32-bit address, and not to the pointer, lets it become part of the instruction.
INLINE uint4 load_matrices(local const uint4* row, int slot) {
  uint x, y, z, w;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
               : "r"((uint)(size_t)row + 16 * slot));
  return (uint4)(x, y, z, w);
}

#if HALF
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#else
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#endif

// Adds 16 pixels times 8 filters, two chunks deep. `pixels` holds rows g and g + 8 of the first
// chunk, then of the second; `sum` gets filters 2t and 2t + 1 of row g, then of row g + 8.
INLINE void multiply_matrices(float sum[4], uint4 pixels, uint2 filters) {
#ifdef INT8
  int a = as_int(sum[0]), b = as_int(sum[1]), c = as_int(sum[2]), d = as_int(sum[3]);
  __asm__ volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
                   " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(a), "+r"(b), "+r"(c), "+r"(d)
               : "r"(pixels.x), "r"(pixels.y), "r"(pixels.z), "r"(pixels.w), "r"(filters.x),
                 "r"(filters.y));
  sum[0] = as_float(a), sum[1] = as_float(b), sum[2] = as_float(c), sum[3] = as_float(d);
#else
  __asm__ volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(pixels.x), "r"(pixels.y), "r"(pixels.z), "r"(pixels.w), "r"(filters.x),
                 "r"(filters.y));
#endif
}

#define WARP_BARRIER() __asm__ volatile("bar.warp.sync -1;" ::: "memory")

INLINE uint to_halves(float low, float high) {
  uint both;
  __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

// Each digit of `choice` names one of the two words' eight bytes.
INLINE uint chosen_bytes(uint low, uint high, uint choice) {
  uint chosen;
  __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(chosen) : "r"(low), "r"(high), "r"(choice));
  return chosen;
}

INLINE uint to_tf32(float value) {
  uint rounded;
  __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

INLINE float half_of(uint both, bool second) {
  return second ? from_halves(both).y : from_halves(both).x;
}

// Unlike fmax and fmin, these keep a NaN.
INLINE float larger_or_nan(float a, float b) {
  __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

INLINE float smaller_or_nan(float a, float b) {
  __asm__("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// The next two take 2, 4, 8 or 16 aligned bytes, and do not branch. What is not loaded is zero.
#define IF_WANTED(instruction) "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p " instruction "; }"

INLINE uint4 load_words(global const void* from, int bytes, bool wanted) {
  uint x = 0, y = 0, z = 0, w = 0;
#define LOAD_WORDS(text)                                       \
  __asm__ volatile(IF_WANTED("ld.global.nc." text ", [%4]")    \
                   : "+r"(x), "+r"(y), "+r"(z), "+r"(w)        \
                   : "l"((ulong)from), "r"((uint)wanted))
  if (bytes == 16) LOAD_WORDS("v4.u32 {%0, %1, %2, %3}");
  else if (bytes == 8) LOAD_WORDS("v2.u32 {%0, %1}");
  else if (bytes == 4) LOAD_WORDS("u32 %0");
  else LOAD_WORDS("u16 %0");
  return (uint4)(x, y, z, w);
}

INLINE void store_words(global void* to, uint4 words, int bytes, bool wanted) {
#define STORE_WORDS(type, text)                                                           \
  __asm__ volatile(IF_WANTED("st.global." type " [%4], " text)::"r"(words.x), "r"(words.y), \
                   "r"(words.z), "r"(words.w), "l"((ulong)to), "r"((uint)wanted))
  if (bytes == 16) STORE_WORDS("v4.u32", "{%0, %1, %2, %3}");
  else if (bytes == 8) STORE_WORDS("v2.u32", "{%0, %1}");
  else if (bytes == 4) STORE_WORDS("u32", "%0");
  else STORE_WORDS("u16", "%0");
}

INLINE void prefetch_line(global const void* at) {
  __asm__ volatile("prefetch.global.L1 [%0];" ::"l"((ulong)at));
}
