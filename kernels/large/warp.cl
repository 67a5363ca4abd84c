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

// The first halves of two words, or their second.
INLINE uint pair_halves(uint low, uint high, bool second) {
  uint both;
  __asm__("prmt.b32 %0, %1, %2, %3;"
          : "=r"(both)
          : "r"(low), "r"(high), "r"(second ? 0x7632 : 0x5410));
  return both;
}

INLINE uint to_tf32(float value) {
  uint rounded;
  __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}
