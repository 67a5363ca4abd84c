// A batch of matrices of any real type and strides, as ir/problems/matmul.py finds them.
//
// options  LOOPS and the rest of loops.cl, over the batch; <NAME>_TYPE for each operand
#include "common/overflow.cl"
#include "ops/loops.cl"

#define MATRICES(m, type) \
  global STORED(type) * m, int m##_first, int m##_row, int m##_column, AXES(m##_size), AXES(m##_step)

// Points `m` at one matrix of its batch.
#define SELECT(m, matrix) \
  m += m##_first + offset(position(matrix, AXES_OF(m##_size)), AXES_OF(m##_step))

#define PLACE(m, i, j) ((i) * m##_row + (j) * m##_column)
