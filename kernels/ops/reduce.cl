// Combines a chain's results, a team to an output. The outputs' loops are the outer ones.
//
// Each output's terms are cut into `parts`, whose results lie `part_step` items apart in dst.
// options  DST_TYPE; COMBINE: a macro of functions.cl; NEUTRAL: what changes nothing under it
#include "ops/chain.cl"
#include "ops/loops.cl"
#include "ops/team.cl"

DEFINE_COMBINE(team_result, Value, COMBINE)

#define PARAMETERS(i, type, layout, repeats) \
  , global const STORED(type) * in##i, int first##i, AXES(from##i##_)
#define READ(i, type, layout, repeats) \
  const Value r##i = LOAD(type, in##i, first##i + offset(index, AXES_OF(from##i##_)));

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void reduce(
    AXES(size), global STORED(DST_TYPE) * dst, AXES(to), int outputs, int terms, int parts,
    int part_step, int lanes, int along_memory, float scale INPUTS(PARAMETERS) LITERALS
        OVERFLOW_PARAMETER) {
  local Value board[GROUP];
  const Team team = join_team(lanes, along_memory);
  const int output = team.line % outputs, part = team.line / outputs, each = ceil_div(terms, parts);
  const int end = part < parts ? min(terms, (part + 1) * each) : 0;
  Value total = NEUTRAL;
  for (int term = part * each + team.lane; term < end;) {
    Value block = NEUTRAL;  // so that no running sum is long
    for (int left = 256; left && term < end; --left, term += lanes) {
      const Axes index = position((uint)output * terms + term, AXES_OF(size));
      INPUTS(READ)
      CHAIN
      block = COMBINE(Value, block, RESULT, 0);
    }
    total = COMBINE(Value, total, block, 0);
  }
  total = team_result(total, team, lanes, board);
  if (part >= parts || team.lane) return;
  const int at = offset(position((uint)output * terms, AXES_OF(size)), AXES_OF(to));
  WATCH_RESULT(total * (Value)scale);
  STORE(DST_TYPE, total * (Value)scale, dst, part * part_step + at);
}
