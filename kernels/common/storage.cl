// Storage types. Whatever a buffer holds, kernels see floats.
//
// A type is FLOAT32, FLOAT16, UINT8, UINT16 or INT16, or an option that names one. `at` counts items.
//   STORED(type)                      the element type, for pointers
//   LOAD(type, p, at)                 STORE(type, value, p, at)
//   LOAD4(type, p, at)                STORE4(type, value, p, at)      `at` is a multiple of four
//   LOAD4_ANY(type, p, at)            STORE4_ANY(type, value, p, at)  any `at`
// Half storage needs no extension. Integers round to nearest even and saturate; NaN becomes 0.
// Buffers are aligned to 16 bytes and no more, so never cast one to a wider vector.

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")

#define STORED(type) PASTE(STORED_, type)
#define LOAD(type, p, at) PASTE(LOAD_, type)((p) + (at))
#define LOAD4(type, p, at) PASTE(LOAD4_, type)((p) + (at))
#define LOAD4_ANY(type, p, at) PASTE(LOAD4_ANY_, type)((p) + (at))
#define STORE(type, value, p, at) PASTE(STORE_, type)(value, (p) + (at))
#define STORE4(type, value, p, at) PASTE(STORE4_, type)(value, (p) + (at))
#define STORE4_ANY(type, value, p, at) PASTE(STORE4_ANY_, type)(value, (p) + (at))

#define STORED_FLOAT32 float
#define LOAD_FLOAT32(p) (*(p))
#define LOAD4_FLOAT32(p) (*(global const float4*)(p))
#define LOAD4_ANY_FLOAT32(p) vload4(0, p)
#define STORE_FLOAT32(value, p) (*(p) = (value))
#define STORE4_FLOAT32(value, p) (*(global float4*)(p) = (value))
#define STORE4_ANY_FLOAT32(value, p) vstore4(value, 0, p)

#define STORED_FLOAT16 half
#define LOAD_FLOAT16(p) vload_half(0, p)
#define LOAD4_ANY_FLOAT16(p) vload_half4(0, p)
#define STORE_FLOAT16(value, p) vstore_half(value, 0, p)
#define STORE4_ANY_FLOAT16(value, p) vstore_half4(value, 0, p)
#ifdef __NV_CL_C_VERSION
// NVIDIA's vloada_half4 and vstorea_half4 move one value at a time.
INLINE float2 from_halves(uint both) {
  float low, high;
  __asm__("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
          : "=f"(low), "=f"(high)
          : "r"(both));
  return (float2)(low, high);
}
INLINE uint into_halves(float2 values) {
  uint both;
  __asm__("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
          : "=r"(both)
          : "f"(values.x), "f"(values.y));
  return both;
}
INLINE float4 from_four_halves(uint2 v) { return (float4)(from_halves(v.x), from_halves(v.y)); }
INLINE uint2 into_four_halves(float4 v) { return (uint2)(into_halves(v.lo), into_halves(v.hi)); }
#define LOAD4_FLOAT16(p) from_four_halves(*(global const uint2*)(p))
#define STORE4_FLOAT16(value, p) (*(global uint2*)(p) = into_four_halves(value))
#else
#define LOAD4_FLOAT16(p) vloada_half4(0, p)
#define STORE4_FLOAT16(value, p) vstorea_half4(value, 0, p)
#endif

// fmax returns its other operand for a NaN, which drivers' saturating conversions do not all do.
#define WHOLE(value, largest) rint(fmin(fmax(value, 0.0f), largest))

#define STORED_UINT8 uchar
#define LOAD_UINT8(p) ((float)*(p))
#define LOAD4_UINT8(p) convert_float4(*(global const uchar4*)(p))
#define LOAD4_ANY_UINT8(p) convert_float4(vload4(0, p))
#define STORE_UINT8(value, p) (*(p) = (uchar)WHOLE(value, 255.0f))
#define STORE4_UINT8(value, p) (*(global uchar4*)(p) = convert_uchar4(WHOLE(value, 255.0f)))
#define STORE4_ANY_UINT8(value, p) vstore4(convert_uchar4(WHOLE(value, 255.0f)), 0, p)

#define STORED_UINT16 ushort
#define LOAD_UINT16(p) ((float)*(p))
#define LOAD4_UINT16(p) convert_float4(*(global const ushort4*)(p))
#define LOAD4_ANY_UINT16(p) convert_float4(vload4(0, p))
#define STORE_UINT16(value, p) (*(p) = (ushort)WHOLE(value, 65535.0f))
#define STORE4_UINT16(value, p) (*(global ushort4*)(p) = convert_ushort4(WHOLE(value, 65535.0f)))
#define STORE4_ANY_UINT16(value, p) vstore4(convert_ushort4(WHOLE(value, 65535.0f)), 0, p)

#define SIGNED_WHOLE(value) \
  rint(fmin(fmax(value, 0.0f), 32767.0f) + fmax(fmin(value, 0.0f), -32768.0f))

#define STORED_INT16 short
#define LOAD_INT16(p) ((float)*(p))
#define LOAD4_INT16(p) convert_float4(*(global const short4*)(p))
#define LOAD4_ANY_INT16(p) convert_float4(vload4(0, p))
#define STORE_INT16(value, p) (*(p) = (short)SIGNED_WHOLE(value))
#define STORE4_INT16(value, p) (*(global short4*)(p) = convert_short4(SIGNED_WHOLE(value)))
#define STORE4_ANY_INT16(value, p) vstore4(convert_short4(SIGNED_WHOLE(value)), 0, p)

INLINE int ceil_div(int count, int block) { return (count + block - 1) / block; }
