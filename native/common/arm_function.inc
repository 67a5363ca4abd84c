// The start and the end of a function in aarch64 assembly.

.macro name_function name
  .text
  .p2align 4
  .globl \name
  .hidden \name
  .type \name, %function
\name:
.endm

// Of one that C++ calls, and that uses every vector register.
.macro begin_function name
  name_function \name
  hint #34  // a landing place for indirect calls
  stp d8, d9, [sp, #-64]!
  stp d10, d11, [sp, #16]
  stp d12, d13, [sp, #32]
  stp d14, d15, [sp, #48]
.endm

.macro end_function name
  ldp d10, d11, [sp, #16]
  ldp d12, d13, [sp, #32]
  ldp d14, d15, [sp, #48]
  ldp d8, d9, [sp], #64
  ret
  .size \name, . - \name
.endm

  .section .note.GNU-stack, "", %progbits
