// Softmax and normalisation along the middle axis of [outer][length][inner], a team to a line.
//
// options  SRC_TYPE, DST_TYPE
#include "common/overflow.cl"
#include "ops/team.cl"

DEFINE_COMBINE(team_sum, float, F_add)
DEFINE_COMBINE(team_max, float, F_max)

#define LINE_PARAMETERS                                                                     \
  global const STORED(SRC_TYPE) * src, global STORED(DST_TYPE) * dst, int lines, int size, \
      int inner, int lanes

// A team past the last line has no values, but still meets the barriers.
#define FIND_LINE                                                              \
  local float board[GROUP];                                                    \
  const Team team = join_team(lanes, inner == 1);                              \
  const int first = team.line / inner * size * inner + team.line % inner;      \
  const int end = team.line < lines ? size : 0;
#define EACH for (int i = team.lane; i < end; i += lanes)
#define X LOAD(SRC_TYPE, src, first + i * inner)

// In blocks, since a line may be millions long.
#define SUM(name, term)                                                \
  float name = 0.0f;                                                   \
  for (int i = team.lane; i < end;) {                                  \
    float part = 0.0f;                                                 \
    for (int left = 256; left && i < end; --left, i += lanes) part += term; \
    name += part;                                                      \
  }                                                                    \
  name = team_sum(name, team, lanes, board);

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void softmax(LINE_PARAMETERS) {
  FIND_LINE
  float largest = -INFINITY;
  EACH largest = fmax(largest, X);
  largest = team_max(largest, team, lanes, board);
  SUM(total, exp(X - largest))
  EACH STORE(DST_TYPE, exp(X - largest) / total, dst, first + i * inner);
}

// `gain` and `shift` may be null.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void normalise(
    LINE_PARAMETERS, global const float* gain, global const float* shift, float epsilon,
    int centred OVERFLOW_PARAMETER) {
  FIND_LINE
  SUM(total, X)
  const float mean = centred ? total / size : 0.0f;
  SUM(squares, (X - mean) * (X - mean))
  const float scale = rsqrt(squares / size + epsilon);
  EACH {
    float y = (X - mean) * scale * (gain ? gain[i] : 1.0f);
    if (shift) y += shift[i];
    WATCH_RESULT(y);
    STORE(DST_TYPE, y, dst, first + i * inner);
  }
}
