// The register tiles of multiply.h: up to 8 rows by 2 vectors of halves.
//
// void tiles(const HalfProduct* x0, const Offset* a_rows x1, const Offset* c_rows x2, Int count x3)
//
// v0-v7    a chunk of each row of A     x4-x11   each row's address, in A and then in C
// v8-v15   B, for four terms            x12      B's current chunk
// v16-v31  the sums                     x13, x15 the next entry of `chunks`, and the end
//                                       x14      the next chunk's offset
//
// A tile of up to four rows is nested: it sums each run but the first in v24-v31, and adds that to
// the sums. x15 is then the run's end, x8 a run's length, and x9 the span's end.
//
// Every load comes two terms before its use. A Cortex-A55 stops multiplying during a 128-bit
// load, so there a vector comes as two 64-bit loads and an insert, each paired with a multiply.
#include "common/arm_function.inc"

.macro each_row action, arguments:vararg
  \action 0, 16, 17, 4, \arguments
  \action 1, 18, 19, 5, \arguments
  \action 2, 20, 21, 6, \arguments
  \action 3, 22, 23, 7, \arguments
  \action 4, 24, 25, 8, \arguments
  \action 5, 26, 27, 9, \arguments
  \action 6, 28, 29, 10, \arguments
  \action 7, 30, 31, 11, \arguments
.endm

.macro each_row_of_run action, arguments:vararg
  \action 0, 24, 25, 4, \arguments
  \action 1, 26, 27, 5, \arguments
  \action 2, 28, 29, 6, \arguments
  \action 3, 30, 31, 7, \arguments
  .irp row, 4, 5, 6, 7
    \action \row, 0, 0, 0, \arguments
  .endr
.endm

// Makes the row registers `base` plus the table's next offsets.
.macro locate_rows table, base
  ldpsw x4, x5, [\table]
  .if ROWS > 2
    ldpsw x6, x7, [\table, #8]
  .endif
  .if ROWS > 4
    ldpsw x8, x9, [\table, #16]
  .endif
  .if ROWS > 6
    ldpsw x10, x11, [\table, #24]
  .endif
  add \table, \table, #4 * ROWS
  each_row add_base, \base
.endm

.macro add_base row, left, right, at, base
  .if \row < ROWS
    add x\at, x\at, \base
  .endif
.endm

.macro load_chunk row, left, right, at, unused:vararg
  .if \row < ROWS
    ldr d\row, [x\at, x14]
  .endif
.endm

// Piece `slot` of loading B for the term after the next, into vectors `first` and `second`.
.macro load_b slot, term, first, second
  .set AHEAD, 32 * (\term + 2)
  .if !SPLIT
    .if \slot == 0
      ldr q\first, [x12, #AHEAD]
    .elseif \slot == 2 && VECTORS == 2
      ldr q\second, [x12, #AHEAD + 16]
    .endif
  .elseif \slot == 0
    ldr x16, [x12, #AHEAD + 8]
  .elseif \slot == 1
    ldr d\first, [x12, #AHEAD]
  .elseif \slot == 2 && VECTORS == 2
    ldr x17, [x12, #AHEAD + 24]
  .elseif \slot == 3 && VECTORS == 2
    ldr d\second, [x12, #AHEAD + 16]
  .elseif \slot == 5
    mov v\first\().d[1], x16
  .elseif \slot == 7 && VECTORS == 2
    mov v\second\().d[1], x17
  .endif
.endm

.macro keep_books term
  .if \term == 0
    ldr w14, [x13], #4
  .else
    .if \term < 3
      prfm pldl2keep, [x12, #8192 + 64 * \term]  // as far on as the longest run
    .endif
    .if \term == TERMS - 1
      add x12, x12, #32 * TERMS
    .endif
  .endif
.endm

.macro multiply_row row, left, right, at, op, term, b0, b1, next0, next1
  .if \row < ROWS
    \op v\left\().8h, v\b0\().8h, v\row\().h[\term]
  .endif
  load_b \row, \term, \next0, \next1
  .if \row == 4
    keep_books \term
  .endif
  .if \row < ROWS && VECTORS == 2
    \op v\right\().8h, v\b1\().8h, v\row\().h[\term]
  .endif
  .if \term == TERMS - 1
    load_chunk \row, \left, \right, \at
  .endif
.endm

.macro multiply_chunk each, first_op
  \each multiply_row, \first_op, 0, 8, 9, 12, 13
  .if TERMS == 4
    \each multiply_row, fmla, 1, 10, 11, 14, 15
    \each multiply_row, fmla, 2, 12, 13, 8, 9
    \each multiply_row, fmla, 3, 14, 15, 10, 11
  .else
    \each multiply_row, fmla, 1, 10, 11, 8, 9
    \each multiply_row, fmla, 2, 12, 13, 10, 11
  .endif
  cmp x13, x15
.endm

.macro multiply_run each
  .if ROWS <= 4
    add x15, x13, w8, uxtw #2
    cmp x15, x9
    csel x15, x15, x9, lo
  .endif
  multiply_chunk \each, fmul
  b.eq 2f
1:
  multiply_chunk \each, fmla
  b.ne 1b
2:
.endm

.macro add_later_runs
  cmp x13, x9
  b.eq 6f
5:
  multiply_run each_row_of_run
  cmp x13, x9
  combine 0, 16, 17, 4, fadd, 24, 25
  combine 1, 18, 19, 5, fadd, 26, 27
  combine 2, 20, 21, 6, fadd, 28, 29
  combine 3, 22, 23, 7, fadd, 30, 31
  b.ne 5b
6:
.endm

.macro combine row, left, right, at, op, with0, with1
  .if \row < ROWS
    \op v\left\().8h, v\left\().8h, v\with0\().8h
    .if VECTORS == 2
      \op v\right\().8h, v\right\().8h, v\with1\().8h
    .endif
  .endif
.endm

// x14 and x15 lead from C to the two vectors of a matrix that is laid out like it.
.macro load_addend row, at, first, second
  .if \row < ROWS
    ldr q\first, [x\at, x14]
    .if VECTORS == 2
      ldr q\second, [x\at, x15]
    .endif
  .endif
.endm

.macro add_matrix address
  cbz \address, 3f
  sub x14, \address, x12
  add x15, x14, #16
  load_addend 0, 4, 0, 1
  load_addend 1, 5, 2, 3
  load_addend 2, 6, 4, 5
  load_addend 3, 7, 6, 7
  load_addend 4, 8, 8, 9
  load_addend 5, 9, 10, 11
  load_addend 6, 10, 12, 13
  load_addend 7, 11, 14, 15
  combine 0, 16, 17, 4, fadd, 0, 1
  combine 1, 18, 19, 5, fadd, 2, 3
  combine 2, 20, 21, 6, fadd, 4, 5
  combine 3, 22, 23, 7, fadd, 6, 7
  combine 4, 24, 25, 8, fadd, 8, 9
  combine 5, 26, 27, 9, fadd, 10, 11
  combine 6, 28, 29, 10, fadd, 12, 13
  combine 7, 30, 31, 11, fadd, 14, 15
3:
.endm

.macro store_row row, left, right, at, unused:vararg
  .if \row < ROWS && VECTORS == 2 && SPLIT
    stp q\left, q\right, [x\at]
  .elseif \row < ROWS && VECTORS == 2
    st1 {v\left\().8h, v\right\().8h}, [x\at]
  .elseif \row < ROWS
    str q\left, [x\at]
  .endif
.endm

.macro define_tiles name
  begin_function \name
0:
  ldp x16, x13, [x0]  // a, chunks
  ldp x15, x12, [x0, #16]  // chunks_end, b
  locate_rows x1, x16
  ldr w14, [x13], #4
  .if ROWS <= 4
    add x9, x15, #4
    ldr w8, [x0, #76]  // run_chunks
  .else
    add x15, x15, #4
  .endif
  ldr q8, [x12]
  ldr q9, [x12, #16]
  each_row load_chunk
  ldr q10, [x12, #32]
  ldr q11, [x12, #48]
  multiply_run each_row
  .if ROWS <= 4
    add_later_runs
  .endif
  ldp x12, x13, [x0, #32]  // c, earlier
  ldp x16, x17, [x0, #48]  // bias, residual
  locate_rows x2, x12
  add_matrix x13
  cbz x16, 4f  // only the last span has a bias, and so a residual or a clip
  ldr q0, [x16]
  ldr q1, [x16, #16]
  ldr x13, [x0, #64]  // sides
  each_row combine, fadd, 0, 1
  add_matrix x17
  cbz x13, 4f
  add x14, x0, #72
  ld2r {v0.8h, v1.8h}, [x14]  // low, high
  each_row combine, fmax, 0, 0
  tbnz x13, #0, 4f
  each_row combine, fmin, 1, 1
4:
  each_row store_row
  subs x3, x3, #1
  b.ne 0b
  end_function \name
  .section .data.rel.ro
  .quad \name
.endm

.macro define_shape core, terms, vectors, rows
  .set TERMS, \terms
  .set VECTORS, \vectors
  .set ROWS, \rows
  define_tiles convserve_half_tiles_\core\()_\rows\()x\vectors\()x\terms
.endm

.macro define_core core, split
  .set SPLIT, \split
  .irp terms, 3, 4
    .irp vectors, 1, 2
      .irp rows, 1, 2, 3, 4, 5, 6, 7, 8
        define_shape \core, \terms, \vectors, \rows
      .endr
    .endr
  .endr
.endm

  .section .data.rel.ro, "aw"
  .p2align 3
  .globl convserve_half_tiles
  .hidden convserve_half_tiles
convserve_half_tiles:
  define_core other, 0
  define_core a55, 1
