// The Cortex-A55's tile of 8 pixels by 8 channels. A load of 128 bits would hold up that core's
// multiplier, so weights come as two halves and are joined, and a narrow tile has the fewest joins.
//
// It has a convention of its own, which kernels.cpp spells out, to return the sums in registers.
//
// v0-v7    two words of each pixel        x0        the starts; then the weights' upper halves
// v8-v11   the weights of those words     x1        the pixels' offsets; then the next run's
// v16-v31  the sums                       x2        the Runs
// x4-x11   each pixel's offset            x3        the weights
// x12      what the offsets count from    x13, x14  the Prefetcher
// x15      that, plus the depth so far    x19, x25  where the run ends, and the runs
// x21, x22 the second word's weights      x26       where the run's last whole turn starts
#include "common/arm_function.inc"

ONE .req x24
EIGHT .req x23
SIXTEEN .req x20

// Two products, each followed by the instruction that pairs with it. Results are written in order,
// so those have the forms that take as long as an sdot: loads by an index, and sums by a multiply.
.macro row word, pixel, left, right, first, second
  .if \word == 0
    sdot v\left\().4s, v8.16b, v\pixel\().4b[0]
    \first
    sdot v\right\().4s, v9.16b, v\pixel\().4b[0]
  .else
    sdot v\left\().4s, v10.16b, v\pixel\().4b[1]
    \first
    sdot v\right\().4s, v11.16b, v\pixel\().4b[1]
  .endif
  \second
.endm

// It reads a word of weights and 8 bytes of each pixel too many.
.macro two_words spare
  row 0, 0, 16, 17, "ldr x16, [x0, x21]", "madd x15, EIGHT, ONE, x15"
  row 0, 1, 18, 19, "ldr d10, [x3, x21]", "ldr x17, [x0, x22]"
  row 0, 2, 20, 21, "ldr d11, [x3, x22]", "madd x0, EIGHT, SIXTEEN, x0"
  row 0, 3, 22, 23, "madd x3, EIGHT, SIXTEEN, x3", "mov v10.d[1], x16"
  row 0, 4, 24, 25, "mov v11.d[1], x17"
  row 0, 5, 26, 27, "\spare"
  row 0, 6, 28, 29
  row 0, 7, 30, 31
  row 1, 0, 16, 17, "ldr x16, [x0, xzr]", "ldr d0, [x15, x4]"
  row 1, 1, 18, 19, "ldr d8, [x3, xzr]", "ldr d1, [x15, x5]"
  row 1, 2, 20, 21, "ldr x17, [x0, SIXTEEN]", "ldr d2, [x15, x6]"
  row 1, 3, 22, 23, "ldr d9, [x3, SIXTEEN]", "ldr d3, [x15, x7]"
  row 1, 4, 24, 25, "mov v8.d[1], x16", "ldr d4, [x15, x8]"
  row 1, 5, 26, 27, "mov v9.d[1], x17", "ldr d5, [x15, x9]"
  row 1, 6, 28, 29, , "ldr d6, [x15, x10]"
  row 1, 7, 30, 31, , "ldr d7, [x15, x11]"
.endm

.macro turn
  two_words "madd x13, x14, ONE, x13"
  two_words
.endm

  name_function convserve_sdot_narrow_tile
  ldr x4, [x1]
  ldr x5, [x1, #8]
  ldr x6, [x1, #16]
  ldr x7, [x1, #24]
  ldr x8, [x1, #32]
  ldr x9, [x1, #40]
  ldr x10, [x1, #48]
  ldr x11, [x1, #56]
  ldp x1, x25, [x2]  // offsets, count
  mov ONE, #1
  mov EIGHT, #8
  mov SIXTEEN, #16
  mov x21, #64
  mov x22, #80
  .irp sum, 16, 18, 20, 22, 24, 26, 28, 30
    ldr q\sum, [x0]
  .endr
  .irp sum, 17, 19, 21, 23, 25, 27, 29, 31
    ldr q\sum, [x0, #16]
  .endr
  add x25, x1, x25, lsl #3
0:
  ldr x15, [x1]
  ldr x19, [x2, #16]  // length
  add x1, x1, #8
  add x0, x3, #8
  add x15, x15, x12
  and x16, x19, #~15
  subs x16, x16, #16
  add x19, x19, x15
  add x26, x16, x15
  ldr q8, [x3]
  ldr q9, [x3, #16]
  ldr d0, [x15, x4]
  ldr d1, [x15, x5]
  ldr d2, [x15, x6]
  ldr d3, [x15, x7]
  ldr d4, [x15, x8]
  ldr d5, [x15, x9]
  ldr d6, [x15, x10]
  ldr d7, [x15, x11]
  b.lt 2f
  b.eq 5f
1:
  turn
  turn
  cmp x15, x26
  prfm pldl2keep, [x13]
  b.lt 1b
  b.gt 2f
5:
  turn
  prfm pldl2keep, [x13]
2:
  cmp x15, x19
  b.eq 4f
3:  // single words
  add x15, x15, #4
  add x3, x3, #64
  cmp x15, x19
  row 0, 0, 16, 17, , "ldr d0, [x15, x4]"
  row 0, 1, 18, 19, , "ldr d1, [x15, x5]"
  row 0, 2, 20, 21, , "ldr d2, [x15, x6]"
  row 0, 3, 22, 23, , "ldr d3, [x15, x7]"
  row 0, 4, 24, 25, , "ldr d4, [x15, x8]"
  row 0, 5, 26, 27, , "ldr d5, [x15, x9]"
  row 0, 6, 28, 29, , "ldr d6, [x15, x10]"
  row 0, 7, 30, 31, , "ldr d7, [x15, x11]"
  ldr q8, [x3]
  ldr q9, [x3, #16]
  b.ne 3b
4:
  ldr x16, [x2, #24]  // gap
  cmp x1, x25
  add x3, x3, x16
  b.ne 0b
  ret
  .size convserve_sdot_narrow_tile, . - convserve_sdot_narrow_tile
