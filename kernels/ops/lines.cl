// Softmax and normalisation along the middle axis of [outer][length][inner], a team to a line.
//
// options  SRC_TYPE, DST_TYPE
//          HELD: how many of an item's values are loaded at once, and kept for every pass
#include "common/overflow.cl"
#include "ops/team.cl"

DEFINE_COMBINE(team_sum, float, F_add)
DEFINE_COMBINE(team_max, float, F_max)

#define LINE_PARAMETERS                                                                    \
  global const STORED(SRC_TYPE) * src, global STORED(DST_TYPE) * dst, int lines, int size, \
      int inner, int lanes

#define EACH_HELD UNROLL for (int k = 0, i = team.lane; k < HELD; ++k, i += lanes)
#define X(i) LOAD(SRC_TYPE, src, first + (i) * inner)

// A team past the last line has no values, but still meets the barriers.
#define FIND_LINE                                                      \
  local float board[GROUP];                                            \
  const Team team = join_team(lanes, inner == 1);                      \
  const int line = min(team.line, lines - 1);                          \
  const int first = line / inner * size * inner + line % inner;        \
  const int end = team.line < lines ? size : 0;                        \
  float held[HELD];                                                    \
  EACH_HELD held[k] = X(min(i, size - 1));

// `term` is of x. In blocks, since a line may be millions long.
#define COMBINED(name, function, neutral, team_function, term)         \
  float name = neutral;                                                \
  EACH_HELD {                                                          \
    const float x = held[k], y = term;                                 \
    if (i < end) name = function(float, name, y, y);                   \
  }                                                                    \
  for (int i = team.lane + HELD * lanes; i < end;) {                   \
    float part = neutral;                                              \
    for (int left = 256; left && i < end; --left, i += lanes) {        \
      const float x = X(i), y = term;                                  \
      part = function(float, part, y, y);                              \
    }                                                                  \
    name = function(float, name, part, part);                          \
  }                                                                    \
  name = team_function(name, team, lanes, board);
#define SUM(name, term) COMBINED(name, F_add, 0.0f, team_sum, term)
#define EACH_OTHER for (int i = team.lane + HELD * lanes; i < end; i += lanes)

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void softmax(LINE_PARAMETERS) {
  FIND_LINE
  COMBINED(largest, F_max, -INFINITY, team_max, x)
  SUM(total, exp(x - largest))
#define PUT_SHARE(x) STORE(DST_TYPE, exp(x - largest) / total, dst, first + i * inner)
  EACH_HELD if (i < end) PUT_SHARE(held[k]);
  EACH_OTHER PUT_SHARE(X(i));
}

// `gain` and `shift` may be null.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void normalise(
    LINE_PARAMETERS, global const float* gain, global const float* shift, float epsilon,
    int centred OVERFLOW_PARAMETER) {
  FIND_LINE
#define AFFINE(i) (float2)(gain ? gain[i] : 1.0f, shift ? shift[i] : 0.0f)
  float2 affines[HELD];
  EACH_HELD affines[k] = AFFINE(min(i, size - 1));
  SUM(total, x)
  const float mean = centred ? total / size : 0.0f;
  SUM(squares, (x - mean) * (x - mean))
  const float scale = rsqrt(squares / size + epsilon);
#define PUT_NORMALISED(value, affine)                                  \
  {                                                                    \
    const float result = (value - mean) * scale * affine.x + affine.y; \
    WATCH_RESULT(result);                                              \
    STORE(DST_TYPE, result, dst, first + i * inner);                   \
  }
  EACH_HELD if (i < end) PUT_NORMALISED(held[k], affines[k])
  EACH_OTHER PUT_NORMALISED(X(i), (AFFINE(i)))
}
