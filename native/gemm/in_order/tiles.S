// The fp32 register tiles of multiply.cpp: 4 rows by 4 vectors.
//
// void tiles(const InOrderProduct* x0)
//
// v0-v7    A, eight terms of each row     x1, x2, x3  this tile's A, its C, and tiles to go
// v8-v15   B, for two terms               x4-x7       each row of A, and then of C
// v16-v31  the sums, row by row           x8          B
//                                         x12         rounds of eight terms to go
//
// Neither core multiplies during a 128-bit load. So a vector comes as two 64-bit loads, the upper
// one to an integer register, and an insert joins them. B is loaded a term ahead, and A four.
#include "common/arm_function.inc"

.macro fmla_numbered sum_, vector_, scalars_, lane_
  fmla v\sum_\().4s, v\vector_\().4s, v\scalars_\().s[\lane_]
.endm

// Multiply STEP of a round's 128. It goes down a column, so that B's last vector is needed late.
// The scalars of row r are in register r * row_step_ + half_step_ * (0 or 1).
.macro multiply row_step_, half_step_
  .set TERM, STEP / 16
  .set COLUMN, STEP / 4 - 4 * TERM
  .set ROW, STEP - STEP / 4 * 4
  .set SUM, 16 + 4 * ROW + COLUMN
  .set VECTOR, 8 + 4 * (TERM - TERM / 2 * 2) + COLUMN
  .set SCALARS, \row_step_ * ROW + \half_step_ * (TERM / 4)
  .set LANE, TERM - TERM / 4 * 4
  fmla_numbered %SUM, %VECTOR, %SCALARS, %LANE
  .set STEP, STEP + 1
.endm

.set LOWER, 0
.set UPPER, 1
.set INSERT, 2

.macro piece_numbered piece_, vector_, base_, spare_
  .if \piece_ == INSERT
    mov v\vector_\().d[1], x\spare_
  .elseif WHICH == 0 && \piece_ == LOWER
    ldr d\vector_, [x\base_, x10]
  .elseif WHICH == 0
    ldr x\spare_, [x\base_, x11]
  .elseif \piece_ == LOWER
    ldr d\vector_, [x\base_, #AT]
  .else
    ldr x\spare_, [x\base_, #AT + 8]
  .endif
.endm

// A piece of load LOAD of a round's 40. Each term has five: a row of A, then the next term's B.
// x10 and x11 are the offsets of A's two halves, and x9 is the next round's B.
.macro load piece_
  .set OWNER, LOAD / 5
  .set WHICH, LOAD - 5 * OWNER
  .set SPARE, 14 + LOAD - LOAD / 4 * 4
  .if WHICH == 0
    .set VECTOR, OWNER + 4 - OWNER / 4 * 8
    .set BASE, 4 + OWNER - OWNER / 4 * 4
  .else
    .set VECTOR, 11 + WHICH - 4 * (OWNER - OWNER / 2 * 2)
    .set BASE, 8 + OWNER / 7
    .set AT, 64 * (OWNER + 1) - 512 * (OWNER / 7) + 16 * (WHICH - 1)
  .endif
  piece_numbered \piece_, %VECTOR, %BASE, %SPARE
.endm

// The integer work, in two slots of each term after its load of A. The last round must not read
// past the end, so its step, x13, is zero and it loads again what it has.
.macro keep_books slot_
  .set ENTRY, STEP / 16 * 2 + \slot_
  .if ENTRY == 0
    subs x12, x12, #1
  .elseif ENTRY == 1
    mov x13, #16
  .elseif ENTRY == 2
    csel x13, xzr, x13, eq
  .elseif ENTRY == 3
    add x9, x8, x13, lsl #5
  .elseif ENTRY == 6
    add x10, x10, x13
  .elseif ENTRY == 14
    add x10, x10, #16
  .elseif ENTRY == 7 || ENTRY == 15
    add x11, x10, #8
  .endif
.endm

.macro prefetch
  .if STEP / 16 == 7
    mov x8, x9
  .else
    prfm pldl1keep, [x8, #512 + STEP / 16 * 72]
  .endif
.endm

.macro start_split_loads
  ldr q0, [x4]
  ldr q1, [x5]
  ldr q2, [x6]
  ldr q3, [x7]
  ld1 {v8.4s-v11.4s}, [x8]
  ldr x17, [x8, #56]
  mov x10, #16
  mov x11, #24
.endm

// Any one of a load's three pieces pairs with a multiply, so the A55 multiplies in every cycle.
.macro rounds_a55
  start_split_loads
1:
  .set STEP, 0
  .rept 128
    .set PLACE, STEP - STEP / 16 * 16
    .set FIRST, STEP / 16 * 5
    .if PLACE < 8
      .set LOAD, FIRST + PLACE / 2
      .set PIECE, 1 - (PLACE - PLACE / 2 * 2)
      load %PIECE
    .elseif PLACE == 9 || PLACE == 10
      .set LOAD, FIRST + 4
      .set PIECE, 10 - PLACE
      load %PIECE
    .elseif PLACE == 8
      .set LOAD, FIRST
      load INSERT
    .elseif PLACE < 15
      .set LOAD, FIRST + PLACE - 10
      load INSERT
    .else
      keep_books 0
      keep_books 1
      prefetch
    .endif
    multiply 1, 4
  .endr
  b.ne 1b
.endm

// On the A53 a vector load pairs only with an insert, and cannot start four cycles after a
// multiply. So every fourth cycle loads, and the three between multiply and carry the rest.
.macro rounds_a53_rhythm
  start_split_loads
1:
  .set STEP, 0
  .set PENDING, 39
  .rept 43
    .set PLACE, (STEP - STEP / 16 * 16) / 3
    .set NEXT, STEP / 16 * 5 + PLACE
    .set LOAD, NEXT
    .if PLACE < 5
      load LOWER
    .else
      nop
    .endif
    .if PENDING < 0
      nop
    .else
      .set LOAD, PENDING
      load INSERT
    .endif
    .set PENDING, -1
    .if PLACE < 5
      .set LOAD, NEXT
      .set PENDING, NEXT
      load UPPER
    .endif
    multiply 1, 4
    .if PLACE == 1
      keep_books 0
    .elseif PLACE == 2
      keep_books 1
    .elseif PLACE == 3
      prefetch
    .endif
    multiply 1, 4
    .if STEP < 128
      multiply 1, 4
    .endif
  .endr
  b.ne 1b
.endm

// Whole vectors in few bursts, which is what LLVM's model of the A53 rewards.
.macro term_and_burst first_, last_, from_
  ld1 {v\first_\().4s-v\last_\().4s}, [\from_]
  .rept 16
    multiply 2, 1
  .endr
.endm

.macro rounds_a53_bursts
  .irp row, x4, x5, x6, x7
    sub \row, \row, #32
  .endr
  sub x8, x8, #512
1:
  .set STEP, 0
  add x8, x8, #512
  subs x12, x12, #1
  .irp row, x4, x5, x6, x7
    add \row, \row, #32
  .endr
  add x9, x8, #64
  add x10, x8, #128
  add x11, x8, #192
  add x13, x8, #256
  add x14, x8, #320
  add x15, x8, #384
  add x16, x8, #448
  ld1 {v8.4s-v11.4s}, [x8]
  ld1 {v0.4s, v1.4s}, [x4]
  ld1 {v2.4s, v3.4s}, [x5]
  ld1 {v4.4s, v5.4s}, [x6]
  ld1 {v6.4s, v7.4s}, [x7]
  term_and_burst 12, 15, x9
  term_and_burst 8, 11, x10
  term_and_burst 12, 15, x11
  term_and_burst 8, 11, x13
  term_and_burst 12, 15, x14
  term_and_burst 8, 11, x15
  term_and_burst 12, 15, x16
  .rept 16
    multiply 2, 1
  .endr
  b.ne 1b
.endm

.macro locate_rows first, stride
  mov x4, \first
  add x5, \first, \stride
  add x6, \first, \stride, lsl #1
  add x7, x5, \stride, lsl #1
  add \first, \first, \stride, lsl #2
.endm

.macro combine op, sum, with
  \op v\sum\().4s, v\sum\().4s, v\with\().4s
.endm

.macro combine_all op, with
  .irp sum, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    combine \op, \sum, \with
  .endr
.endm

.macro add_row s0, s1, s2, s3, m0, m1, m2, m3
  fadd v\s0\().4s, v\s0\().4s, v\m0\().4s
  fadd v\s1\().4s, v\s1\().4s, v\m1\().4s
  fadd v\s2\().4s, v\s2\().4s, v\m2\().4s
  fadd v\s3\().4s, v\s3\().4s, v\m3\().4s
.endm

// Adds a matrix that is laid out as C, whose start is in x8.
.macro add_matrix address
  cbz \address, 6f
  sub \address, \address, x8
  add x14, x4, \address
  add x15, x5, \address
  add x16, x6, \address
  add x17, x7, \address
  ld1 {v0.4s-v3.4s}, [x14]
  ld1 {v4.4s-v7.4s}, [x15]
  ld1 {v8.4s-v11.4s}, [x16]
  ld1 {v12.4s-v15.4s}, [x17]
  add_row 16, 17, 18, 19, 0, 1, 2, 3
  add_row 20, 21, 22, 23, 4, 5, 6, 7
  add_row 24, 25, 26, 27, 8, 9, 10, 11
  add_row 28, 29, 30, 31, 12, 13, 14, 15
6:
.endm

.macro multiply_row s0, s1, s2, s3, row
  fmla v\s0\().4s, v8.4s, v\row\().s[0]
  fmla v\s1\().4s, v9.4s, v\row\().s[0]
  fmla v\s2\().4s, v10.4s, v\row\().s[0]
  fmla v\s3\().4s, v11.4s, v\row\().s[0]
.endm

.macro begin_tiles name
  begin_function \name
  ldp x1, x2, [x0]  // a, c
  ldr x3, [x0, #16]  // tiles
0:
  ldp x8, x9, [x0, #24]  // b, bias
  ldp x10, x12, [x0, #40]  // a_stride, depth
  locate_rows x1, x10
  ld1 {v16.4s-v19.4s}, [x9]
  ld1 {v20.4s-v23.4s}, [x9]
  ld1 {v24.4s-v27.4s}, [x9]
  ld1 {v28.4s-v31.4s}, [x9]
  tst x12, #7
  b.eq 3f
2:  // single terms, until whole rounds are left
  sub x12, x12, #1
  tst x12, #7
  ld1 {v8.4s-v11.4s}, [x8], #64
  ldr s0, [x4], #4
  ldr s1, [x5], #4
  ldr s2, [x6], #4
  ldr s3, [x7], #4
  multiply_row 16, 17, 18, 19, 0
  multiply_row 20, 21, 22, 23, 1
  multiply_row 24, 25, 26, 27, 2
  multiply_row 28, 29, 30, 31, 3
  b.ne 2b
3:
  lsr x12, x12, #3
.endm

.macro end_tiles name
  ldp x10, x11, [x0, #56]  // c_stride, earlier
  ldp x12, x13, [x0, #72]  // residual, clips
  ldr x8, [x0, #8]
  locate_rows x2, x10
  add_matrix x11
  add_matrix x12
  cbz x13, 5f
  add x13, x0, #88
  ld2r {v0.4s, v1.4s}, [x13]  // low, high
  combine_all fmax, 0
  combine_all fmin, 1
5:
  subs x3, x3, #1
  st1 {v16.4s-v19.4s}, [x4]
  st1 {v20.4s-v23.4s}, [x5]
  st1 {v24.4s-v27.4s}, [x6]
  st1 {v28.4s-v31.4s}, [x7]
  b.ne 0b
  end_function \name
.endm

.macro define_tiles schedule
  begin_tiles convserve_float_tiles_\schedule
  .altmacro  // so that %SYMBOL passes its value
  rounds_\schedule
  .noaltmacro
  end_tiles convserve_float_tiles_\schedule
.endm

  define_tiles a55
  define_tiles a53_rhythm
  define_tiles a53_bursts
