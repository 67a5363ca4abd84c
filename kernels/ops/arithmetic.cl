// The kinds of Binary, numbered as model.elementwise.BINARY_KINDS lists them.

enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, PRELU };

#define COMBINED(kind, a, b) \
  (kind == ADD        ? a + b \
   : kind == SUBTRACT ? a - b \
   : kind == MULTIPLY ? a * b \
   : kind == DIVIDE   ? a / b \
                      : (a < 0.0f ? a * b : a))
