// The indices of the best values along the middle axis of [outer][length][inner].
//
// task  a run of lines, counted with `inner` the faster
#include <algorithm>

#include "common/tensor.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  const void* src;
  Dtype dtype;
  Int* dst;
  Int length, inner, k, lines, per_task;
  Int largest, prefers_last;
  CONVSERVE_FIELDS(src, dtype, dst, length, inner, k, lines, per_task, largest, prefers_last)
};

// An integer that orders as the value does, with a NaN above all and both zeros alike.
CONVSERVE_INLINE Int rank_of(float x) {
  const auto bits = __builtin_bit_cast(std::int32_t, x);
  return x != x ? INT32_MAX : bits < 0 ? -(bits & INT32_MAX) : bits;
}
CONVSERVE_INLINE Int rank_of(std::integral auto x) { return x; }

struct Entry {
  Int rank, turn;  // the higher rank is better, and among equals the earlier turn

  bool operator<(const Entry& other) const {
    return rank != other.rank ? rank > other.rank : turn < other.turn;
  }
};

struct Buffers {
  // Room for more than k, so that the losers are sorted out only now and then.
  Buffers(const Arguments& a, Scratch& scratch)
      : room(min(2 * a.k, a.length)), entries(scratch.take<Entry>(room)) {}
  Int room;
  Entry* entries;
};

template <class Item>
void select(const Arguments& a, const Buffers& b, const Item* line, Int* to) {
  const Int flip = a.largest ? 0 : -1, step = a.prefers_last ? -a.inner : a.inner;
  const Item* item = a.prefers_last ? line + (a.length - 1) * a.inner : line;
  Entry worst{rank_of(*item) ^ flip, 0};
  Int count = 0;
  bool full = a.k == 1;
  for (Int turn = 0; turn < a.length; ++turn) {
    const Entry entry{rank_of(item[turn * step]) ^ flip, turn};
    if (full && entry.rank <= worst.rank) continue;
    if (a.k == 1) {
      worst = entry;
      continue;
    }
    if (count == b.room) {
      std::nth_element(b.entries, b.entries + a.k - 1, b.entries + count);
      worst = b.entries[a.k - 1], count = a.k, full = true;
    }
    b.entries[count++] = entry;
  }
  if (a.k == 1) b.entries[count++] = worst;
  std::sort(b.entries, b.entries + count);
  for (Int i = 0; i < a.k; ++i) {
    to[i * a.inner] = a.prefers_last ? a.length - 1 - b.entries[i].turn : b.entries[i].turn;
  }
}

// The best of each of a vector of neighbouring lines, such as a segmenter's classes.
void select_one(const Arguments& a, const float* lines, Int* to) {
  Vec best{};
  IntVec places{};
  for (Int turn = 0; turn < a.length; ++turn) {
    const auto place = static_cast<std::int32_t>(a.prefers_last ? a.length - 1 - turn : turn);
    const Vec x = load(lines + place * a.inner), high = a.largest ? x : best,
              low = a.largest ? best : x;
    const IntVec better = (high > low) | ((high != high) & (low == low)) | -int(turn == 0);
    best = better ? x : best;
    places = better ? IntVec{} + place : places;
  }
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = places[lane];
}

void top_k(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Buffers b(a, scratch);
  const Int end = min((task.index + 1) * a.per_task, a.lines);
  for (Int line = task.index * a.per_task; line < end; ++line) {
    const Int outer = line / a.inner, column = line % a.inner;
    const Int at = outer * a.length * a.inner + column;
    Int* to = a.dst + outer * a.k * a.inner + column;
    if (a.dtype == Dtype::int64) {
      select(a, b, static_cast<const Int*>(a.src) + at, to);
    } else if (a.dtype == Dtype::int32) {
      select(a, b, static_cast<const std::int32_t*>(a.src) + at, to);
    } else if (a.k == 1 && min(a.inner - column, end - line) >= kLanes) {
      select_one(a, static_cast<const float*>(a.src) + at, to);
      line += kLanes - 1;
    } else {
      select(a, b, static_cast<const float*>(a.src) + at, to);
    }
  }
}

CONVSERVE_KERNEL("top_k", top_k, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
