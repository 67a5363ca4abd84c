// A work group of GROUP items as teams, each of which combines one line's values.
//
// `lanes`, a power of two, is a team's size. A team's items are neighbours if a line's values
// are, and else neighbouring items belong to neighbouring lines.
#include "common/functions.cl"

#define GROUP 64

typedef struct {
  int line, lane;
  int spacing;  // between the team's items in the group
} Team;

INLINE Team join_team(int lanes, bool along_memory) {
  const int item = get_local_id(0), teams = GROUP / lanes;
  const Team team = {get_group_id(0) * teams + (along_memory ? item / lanes : item % teams),
                     along_memory ? item % lanes : item / teams, along_memory ? 1 : teams};
  return team;
}

// Defines name(x, team, lanes, board), which gives each item all its team's x combined. Every
// item of the group must call it. Eight are combined at a time, since barriers are what takes long.
#define DEFINE_COMBINE(name, T, function)                                          \
  INLINE T name(T x, Team team, int lanes, local T* board) {                       \
    const int item = get_local_id(0);                                              \
    for (int span = 1; span < lanes; span *= 8) {                                  \
      board[item] = x;                                                             \
      barrier(CLK_LOCAL_MEM_FENCE);                                                \
      local const T* first = board + item - (team.lane & 7 * span) * team.spacing; \
      x = *first;                                                                  \
      UNROLL for (int i = 1; i < 8; ++i) {                                         \
        const T y = first[(i * span & (lanes - 1)) * team.spacing];                \
        if (i * span < lanes) x = function(T, x, y, y);                            \
      }                                                                            \
      barrier(CLK_LOCAL_MEM_FENCE);                                                \
    }                                                                              \
    return x;                                                                      \
  }
