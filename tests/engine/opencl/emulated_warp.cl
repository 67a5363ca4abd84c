// kernels/large/warp.cl on Intel's subgroups, following the fragment layouts in the PTX manual.
#include "common/storage.cl"

#undef UNROLL
#define UNROLL _Pragma("unroll 1")  // unrolled, it takes minutes to build
#define reqd_work_group_size(...) reqd_work_group_size(__VA_ARGS__), intel_reqd_sub_group_size(32)
#define APART __attribute__((noinline))

APART uint word_of_row(uint4 row, uint first_lane) {
  const uint lane = get_sub_group_local_id(), t = lane % 4;
  const uint4 words = intel_sub_group_shuffle(row, first_lane + lane / 4);
  return t == 0 ? words.x : t == 1 ? words.y : t == 2 ? words.z : words.w;
}

INLINE uint4 load_matrices(local const uint4* row, int slot) {
  row += slot;
  return (uint4)(word_of_row(*row, 0), word_of_row(*row, 8), word_of_row(*row, 16),
                 word_of_row(*row, 24));
}

INLINE float product_of(uint a, uint b) {
#ifdef INT8
  return dot(convert_float4(as_uchar4(a)), convert_float4(as_char4(b)));
#endif
  if (!HALF) return as_float(a & 0xFFFFE000) * as_float(b & 0xFFFFE000);
  return dot(vload_half2(0, (const half*)&a), vload_half2(0, (const half*)&b));
}

APART float4 matrix_product(uint4 pixels, uint2 filters) {
  const uint g = get_sub_group_local_id() / 4, t = get_sub_group_local_id() % 4;
  float4 sum = 0.0f;
  for (uint word = 0; word < 4; ++word) {
    const uint4 a = intel_sub_group_shuffle(pixels, 4 * g + word);
    const uint2 even = intel_sub_group_shuffle(filters, 8 * t + word);
    const uint2 odd = intel_sub_group_shuffle(filters, 8 * t + 4 + word);
    sum.x += product_of(a.x, even.x) + product_of(a.z, even.y);
    sum.y += product_of(a.x, odd.x) + product_of(a.z, odd.y);
    sum.z += product_of(a.y, even.x) + product_of(a.w, even.y);
    sum.w += product_of(a.y, odd.x) + product_of(a.w, odd.y);
  }
  return sum;
}

INLINE void multiply_matrices(float sum[4], uint4 pixels, uint2 filters) {
#ifdef INT8
  const int4 product = convert_int4(matrix_product(pixels, filters));  // exact, being under 2^24
  for (int i = 0; i < 4; ++i) sum[i] = as_float(as_int(sum[i]) + ((const int*)&product)[i]);
#else
  vstore4(vload4(0, sum) + matrix_product(pixels, filters), 0, sum);
#endif
}

#define WARP_BARRIER() sub_group_barrier(CLK_LOCAL_MEM_FENCE)

INLINE uint to_halves(float low, float high) {
  uint both;
  vstore_half2((float2)(low, high), 0, (half*)&both);
  return both;
}

APART uint chosen_bytes(uint low, uint high, uint choice) {
  const uchar4 digits = convert_uchar4((uint4)choice >> (uint4)(0, 4, 8, 12) & 7);
  return as_uint(shuffle(as_uchar8((uint2)(low, high)), digits));
}

INLINE uint to_tf32(float value) { return isnan(value) ? 0x7FFFE000 : as_uint(value) + 0x1000; }

INLINE float half_of(uint both, bool second) { return vload_half(second, (const half*)&both); }
INLINE float larger_or_nan(float a, float b) { return isunordered(a, b) ? NAN : fmax(a, b); }
INLINE float smaller_or_nan(float a, float b) { return isunordered(a, b) ? NAN : fmin(a, b); }

// A card faults where an address is not aligned. Here the values come out wrong.
APART uint4 load_words(global const void* from, int bytes, bool wanted) {
  uint4 words = 0;
  for (int i = 0; wanted && i < bytes; ++i) ((uchar*)&words)[i] = ((global const uchar*)from)[i];
  return wanted && (size_t)from % bytes ? ~0u : words;
}

APART void store_words(global void* to, uint4 words, int bytes, bool wanted) {
  if ((size_t)to % bytes) words = ~0u;
  for (int i = 0; wanted && i < bytes; ++i) ((global uchar*)to)[i] = ((const uchar*)&words)[i];
}

#define prefetch_line(at)
