// The sum, max or min of each window, in a time that does not depend on the window's size.
//
// Each axis is cut into blocks as long as the window, as van Herk, Gil and Werman do. A window is
// then the end of one block and the start of the next, and both are running totals. No float is
// ever subtracted, so sums do not drift, and a NaN or a huge value stays in its windows.
//
// A band is a vector's worth of rows. It is transposed, so that the pass across has vectors too.
//
// weight, bias  of a sum: one for each channel, or with `alike` one for all
// in_words      whether the pass down is `down_bytes`
#include "filter/strip.h"

namespace convserve::CONVSERVE_ISA::filter {
namespace {

constexpr int kVectors = 4;
constexpr Int kBlock = kVectors * kLanes;

CONVSERVE_ENUM(Reduction, sum, max, min)

struct Arguments {
  Boxes boxes;
  Reduction reduction;
  const float *weight, *bias;
  Int alike, in_words;
  CONVSERVE_FIELDS(boxes, reduction, weight, bias, alike, in_words)
};

struct Sum {
  static constexpr float kNeutral = 0;
  CONVSERVE_INLINE static Vec join(Vec a, Vec b) { return a + b; }
  CONVSERVE_INLINE static Vec add(Vec total, Vec x, Vec factor) {
    return mul_add(x, factor, total);
  }
};

// Also serves a min, with a factor of -1 before and after.
struct Max {
  static constexpr float kNeutral = -kInfinity;
  CONVSERVE_INLINE static Vec join(Vec a, Vec b) { return max(a, b); }
  CONVSERVE_INLINE static Vec add(Vec total, Vec x, Vec factor) { return max(total, x * factor); }
};

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch, Int task = 0)
      : box(a.boxes.box(task)),
        strip(a.boxes, box, 2 * kLanes, scratch),
        length(strip.length + a.boxes.geometry.x.taps * a.boxes.pixel),
        pitch(max(round_up(a.boxes.columns * a.boxes.pixel, kLanes), kBlock)),
        totals(scratch.take<Vec>(strip.length / kLanes *
                                 (a.in_words ? 1 : a.boxes.geometry.y.taps + 1))),
        line(scratch.take<Vec>(length)),
        starts(scratch.take<Vec>(length)),
        sums(take_with_slack<float>(scratch, kLanes * pitch)) {}

  Box box;
  Strip strip;
  Int length, pitch;
  Vec* totals;  // for each block of columns: the start of a block of rows, and each end of the last
  Vec *line, *starts;
  float* sums;
};

// Turns a band's rows of one block, which row(r, v) gives, into a vector for each item.
template <class Row>
CONVSERVE_INLINE void transpose_into(Vec* line, Row row) {
  for (int v = 0; v < kVectors; ++v) {
    Vec columns[kLanes];
    unroll<kLanes>([&](auto r) CONVSERVE_LAMBDA { columns[r] = row(r, v); });
    transpose(columns);
    unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA { line[v * kLanes + i] = columns[i]; });
  }
}

// Returns the totals of the next run.
template <class Op, class Item>
__attribute__((noinline)) Vec* down(const Run& run, Int top, Int taps, Vec factor, Vec* totals,
                                    Vec* line) {
  const void* const* rows = run.rows + top;
  const Int phase = top % taps;
  line += run.place;
  each_block<Floats, kVectors, Item>(run, [&](Int at, auto read) CONVSERVE_LAMBDA {
    const auto each = [](auto body) CONVSERVE_LAMBDA { unroll<kVectors>(body); };
    Vec start[kVectors], tile[kVectors][kLanes];
    Vec* const ends = totals + kVectors;
    if (phase) each([&](int v) CONVSERVE_LAMBDA { start[v] = totals[v]; });
    if (!phase) each([&](int v) CONVSERVE_LAMBDA { start[v] = splat(Op::kNeutral); });
    for (Int j = 0; !top && j < taps - 1; ++j) {
      prefetch_items(static_cast<const Item*>(rows[j]), at + 2 * kBlock, kBlock);
      each([&, row = rows[j]](int v) CONVSERVE_LAMBDA { ends[j * kVectors + v] = read(row, v); });
    }
    for (Int r = 0, i = phase; r < kLanes; ++r, i = i + 1 == taps ? 0 : i + 1) {
      // A row waits in the slot of an end that has been used, so the image is read only once.
      Vec* const slot = ends + ((i ? i : taps) - 1) * kVectors;
      each([&, row = rows[r + taps - 1]](int v) CONVSERVE_LAMBDA {
        const Vec x = slot[v] = read(row, v);
        start[v] = Op::add(start[v], x, factor);
      });
      if (i == 0) {
        Vec end[kVectors];
        each([&](int v) CONVSERVE_LAMBDA { end[v] = start[v] = splat(Op::kNeutral); });
        for (Vec* it = slot + kVectors; it != ends;) {
          it -= kVectors;
          each([&](int v) CONVSERVE_LAMBDA { it[v] = end[v] = Op::add(end[v], it[v], factor); });
        }
      }
      prefetch_items(static_cast<const Item*>(rows[r + taps - 1 + kLanes]), at, kBlock);
      each([&](int v)
               CONVSERVE_LAMBDA { tile[v][r] = Op::join(ends[i * kVectors + v], start[v]); });
    }
    each([&](int v) CONVSERVE_LAMBDA { totals[v] = start[v]; });
    totals += kVectors * (taps + 1);
    transpose_into(line + at, [&](int r, int v) CONVSERVE_LAMBDA { return tile[v][r]; });
  });
  return totals;
}

// The same for sums of bytes that fit 16 bits. Those are exact, so a row can be taken out again.
__attribute__((noinline)) Vec* down_bytes(const Run& run, Int top, Int taps, Vec, Vec* totals,
                                          Vec* line) {
  const void* const* rows = run.rows + top;
  line += run.place;
  each_block<Wholes, 2, std::uint8_t>(run, [&](Int at, auto read) CONVSERVE_LAMBDA {
    Shorts sums[2] = {};
    const auto each = [](auto body) CONVSERVE_LAMBDA { unroll<2>(body); };
    if (top) each([&](int v) CONVSERVE_LAMBDA { sums[v] = Shorts(totals[v]); });
    for (Int r = 0; !top && r < taps - 1; ++r) {
      each([&](int v) CONVSERVE_LAMBDA { sums[v] += read(rows[r], v); });
    }
    std::uint16_t tile[kLanes][kBlock];
    unroll<kLanes>([&](auto r) CONVSERVE_LAMBDA {
      prefetch_items(static_cast<const std::uint8_t*>(rows[r + taps - 1 + kLanes]), at, kBlock);
      each([&, entering = rows[r + taps - 1], leaving = rows[r]](int v) CONVSERVE_LAMBDA {
        sums[v] += read(entering, v);
        store_as(tile[r] + v * Wholes::kCount, sums[v]);
        sums[v] -= read(leaving, v);
      });
    });
    each([&](int v) CONVSERVE_LAMBDA { *totals++ = Vec(sums[v]); });
    asm("" : "+m"(tile));  // a load widens them more cheaply than shuffles do
    transpose_into(line + at,
                   [&](int r, int v) CONVSERVE_LAMBDA { return load(tile[r] + v * kLanes); });
  });
  return totals;
}

// Leaves in `line` each window's part of its first block, and in `starts` its part of the next.
template <class Op>
__attribute__((noinline)) void across(Vec* line, Vec* starts, Int columns, Int taps, Int pixel) {
  const Int block = taps * pixel;
  for (Int first = 0; first < columns * pixel; first += block) {
    for (Int c = first; c < first + pixel; ++c) {
      Vec end = splat(Op::kNeutral), start = end;
      for (Int up = c, back = c + block - pixel; back >= c; up += pixel, back -= pixel) {
        starts[up] = start;
        start = Op::join(start, line[up + block]);
        line[back] = end = Op::join(end, line[back]);
      }
    }
  }
}

struct Rows {
  Int count, step;  // count is at least a block
  Int rows;
  Vec factor, bias;
};

template <class Op, class Item>
__attribute__((noinline)) void write(const Vec* ends, const Vec* starts, const Rows& shared,
                                     Item* out) {
  const Rows to = shared;
  for (Int next = 0; next < to.count; next += kBlock) {
    const Int at = min(next, to.count - kBlock);
    Vec tile[kLanes][kVectors];
    for (int v = 0; v < kVectors; ++v) {
      Vec rows[kLanes];
      unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
        const Int item = at + v * kLanes + i;
        rows[i] = mul_add(Op::join(ends[item], starts[item]), to.factor, to.bias);
      });
      transpose(rows);
      unroll<kLanes>([&](auto r) CONVSERVE_LAMBDA { tile[r][v] = rows[r]; });
    }
    for (Int r = 0; r < to.rows; ++r) {
      Item* row = out + r * to.step + at;
      prefetch_items<true>(row, kLanes * to.step, kBlock);
      store_four(row, tile[r]);
    }
  }
}

template <class Op>
void filter_plane(const Arguments& a, Buffers& b, Int image, Int channel) {
  const Boxes& boxes = a.boxes;
  const Geometry& g = boxes.geometry;
  const View& dst = boxes.epilogue.dst;
  const Int own = a.alike ? 0 : channel, count = b.box.columns * boxes.pixel;
  float before = a.reduction == Reduction::min ? -1 : 1, after = before, bias = -0.f;
  if (a.reduction == Reduction::sum) {
    // Whole numbers add up exactly. Others are weighted first, or their sum might overflow.
    (boxes.src.dtype == Dtype::float32 ? before : after) = a.weight[own];
    bias = a.bias[own];
  }
  b.strip.select(image, channel, a.reduction == Reduction::sum ? 0 : Op::kNeutral * before);
  Vec* const line = b.line + b.strip.origin;
  for (Int top = 0; top < b.box.rows; top += kLanes) {
    with_items(boxes.src.data, boxes.src.dtype, [&]<class Item>(Item*) {
      const auto pass = a.in_words ? down_bytes : down<Op, Item>;
      Vec* totals = b.totals;
      for (const Run& run : b.strip) {
        totals = pass(run, top, g.y.taps, splat(before), totals, b.line);
      }
    });
    b.strip.fill_margins(b.line, splat(Op::kNeutral));
    across<Op>(line, b.starts, b.box.columns, g.x.taps, boxes.pixel);

    Rows to{max(count, kBlock), dst.row, min(kLanes, b.box.rows - top), splat(after), splat(bias)};
    const Int offset = boxes.corner(image, channel, b.box) + top * dst.row;
    if (boxes.stores_sums() && count >= kBlock) {
      with_items(dst.data, dst.dtype,
                 [&](auto* items) { write<Op>(line, b.starts, to, items + offset); });
      continue;
    }
    to.step = b.pitch;
    write<Op>(line, b.starts, to, b.sums);
    for (Int r = 0; r < to.rows; ++r) {
      finish_run(boxes.epilogue, b.sums + r * b.pitch, offset + r * dst.row, 1, count);
    }
  }
}

void running(const Arguments& a, Task task) {
  CONVSERVE_EXPECT(a.alike || a.boxes.pixel == 1);
  Scratch scratch(task);
  Buffers b(a, scratch, task.index);
  b.strip.cut();
  // The last block of a line is worked out whole, and must not raise the flag of an overflow.
  for (Int i = 0; i < b.length; ++i) b.line[i] = b.starts[i] = zero();
  const auto plane = a.reduction == Reduction::sum ? filter_plane<Sum> : filter_plane<Max>;
  a.boxes.each_plane(task.index, [&](Int image, Int channel) { plane(a, b, image, channel); });
}

CONVSERVE_KERNEL("running", running, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::filter
