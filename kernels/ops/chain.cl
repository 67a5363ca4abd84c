// A chain of elementwise functions on operands of any type; ops/chain.py writes these options.
//
// options  INPUTS(each): each(number, type, layout, repeats) for every input, which loads r<number>
//          CHAIN: STEP(register, function, x, y, z) for every step. RESULT: the last register
//          LITERALS: the parameters that the steps' numbers arrive in, each after a comma
//          INTEGER: 1 to compute in long. WIDTH: 1, or 4 to compute on float4
#include "common/functions.cl"
#include "common/overflow.cl"

#if INTEGER
typedef long Value;
#elif WIDTH == 4
typedef float4 Value;
#else
typedef float Value;
#endif

#define STEP(result, name, first, second, third)  \
  Value result;                                   \
  {                                               \
    const Value x = first, y = second, z = third; \
    result = name(Value, x, y, z);                \
  }

#define STORED_INT32 int
#define STORED_INT64 long
#define STORED_BOOL uchar
#define LOAD_INT32(p) (*(p))
#define LOAD_INT64(p) (*(p))
#define LOAD_BOOL(p) (*(p))
#define STORE_INT32(value, p) (*(p) = (int)as_whole(value))
#define STORE_INT64(value, p) (*(p) = as_whole(value))
#define STORE_BOOL(value, p) (*(p) = (value) != 0)

#if INTEGER
#define as_whole(x) (x)
#else
// A real number that no integer type holds becomes 0.
INLINE long as_whole(float x) { return fabs(x) < 0x1p63f ? (long)x : 0; }
#endif
