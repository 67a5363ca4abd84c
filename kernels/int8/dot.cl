// sum + the four products of two words of signed bytes, exactly.
//
// options  DOT: which instruction. Khronos's needs a feature that only the compiler can tell of.
#include "common/storage.cl"

#define PORTABLE 0
#define KHRONOS 1
#define ARM 2
#define ARM_ACCUMULATE 3
#define DP4A 4

#if DOT == ARM && defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#elif DOT == ARM_ACCUMULATE && defined(cl_arm_integer_dot_product_accumulate_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#endif

INLINE int add_dot(int sum, uint a, uint b) {
#if DOT == DP4A
  __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#elif DOT == ARM_ACCUMULATE
  return arm_dot_acc(as_char4(a), as_char4(b), sum);
#elif DOT == ARM
  return sum + arm_dot(as_char4(a), as_char4(b));
#elif DOT == KHRONOS && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
  return sum + dot_4x8packed_ss_int(a, b);
#else
  const int4 products = convert_int4(convert_short4(as_char4(a)) * convert_short4(as_char4(b)));
  return sum + (products.x + products.y) + (products.z + products.w);
#endif
}

// One word of inputs with four channels' words of weights.
INLINE int4 add_dots(int4 sum, uint x, uint4 w) {
  return (int4)(add_dot(sum.x, x, w.x), add_dot(sum.y, x, w.y), add_dot(sum.z, x, w.z),
                add_dot(sum.w, x, w.w));
}
