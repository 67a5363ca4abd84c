// Looks codes up, or adds or multiplies two tensors of them. A work item makes WIDTH codes.
//
// options  KIND: LOOKUP, ADD or MULTIPLY. WIDTH: 1, or 4 if every operand has aligned words
#include "int8/coding.cl"
#include "ops/loops.cl"

enum { LOOKUP, ADD, MULTIPLY };

INLINE uchar4 load_codes(global const uchar* p) {
  return WIDTH == 4 ? *(global const uchar4*)p : (uchar4)*p;
}

kernel void combine(AXES(size), global const Coding* coding, global uchar* dst, AXES(to),
                    global const uchar* first, AXES(one), global const uchar* second, AXES(other)) {
  const Axes index = position(get_global_id(0) * WIDTH, AXES_OF(size));
  if (index.of[0] >= size0) return;
  uchar4 codes = load_codes(first + offset(index, AXES_OF(one)));
  if (KIND == LOOKUP) {
    codes = looked_up(codes, coding);
  } else {
    const uchar4 others = load_codes(second + offset(index, AXES_OF(other)));
    const float4 a = convert_float4(convert_int4(codes) - coding->zeros[0]);
    const float4 b = convert_float4(convert_int4(others) - coding->zeros[1]);
    const float scale = coding->factors[0];
    codes = to_codes(KIND == ADD ? a * scale + b * coding->factors[1] : a * b * scale, coding);
  }
  dst += offset(index, AXES_OF(to));
  if (WIDTH == 4) {
    *(global uchar4*)dst = codes;
  } else {
    *dst = codes.x;
  }
}
