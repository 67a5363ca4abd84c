// Resizing with a triangle filter as wide as the shrink, which is Pillow's bilinear.
//
// Rows are filtered first, kLanes target rows at a time, and each source pixel is converted once.
// The sums are then transposed so that a vector's lanes are those rows. That makes the filter
// across a row plain multiply-adds, whatever its width and the frame's format.
#pragma once

#include "ops/frame.h"

namespace convserve::CONVSERVE_ISA::image_stage {

// One axis. Distances are whole numbers: a source pixel is 2 * want long, a target pixel 2 * have.
struct Triangle {
  Triangle(Int source, Int target) : have(source), want(target), reach(2 * max(source, target)) {}

  // The first source pixel that lies more than `offset` past a target pixel's centre.
  Int past(Int target, Int offset) const {
    return min(max((2 * target + 1) * have + offset + want, 0) / (2 * want), have);
  }
  Int first(Int target) const { return past(target, -reach); }
  Int end(Int target) const { return past(target, reach - 1); }

  // From a target pixel's centre to a source pixel's, in reaches. The weight is 1 - |distance|.
  float distance(Int target, Int source) const {
    return static_cast<float>((2 * source + 1) * want - (2 * target + 1) * have) / reach;
  }
  float step() const { return 2.f * want / reach; }

  Int have, want, reach;
};

// A block is the run of a row's pixels whose colours fill kBlock vectors. A family says how to
// read one, and which of the block's colours (pixel * kColours + colour) each lane then holds.
constexpr int kBlock = 6;

template <Family F>
struct Block {
  static constexpr int kColours = F == Family::grey ? 1 : 3, kPixels = kBlock * kLanes / kColours;

  static constexpr int colour_in(int vector, int lane) {
    if (is_yuv(F)) return 6 * lane + vector;
    if (F == Family::quads) return 3 * (vector / 3 * kLanes + lane) + vector % 3;
    return vector * kLanes + lane;
  }

  template <class Take>
  static CONVSERVE_INLINE void read(const Source<F>& source, const typename Source<F>::Lines& at,
                                    Take&& take) {
    if constexpr (is_yuv(F)) {
      source.read_pairs(at, [&](int odd, const Vec(&rgb)[3]) CONVSERVE_LAMBDA {
        unroll<3>([&](auto c) CONVSERVE_LAMBDA { take(3 * odd + c, rgb[c]); });
      });
    } else if constexpr (F == Family::quads) {
      unroll<kBlock>([&](int v) CONVSERVE_LAMBDA {
        IntVec words;
        __builtin_memcpy(&words, at[0] + v / 3 * sizeof words, sizeof words);
        take(v, byte_at(words, v % 3 * 8));
      });
    } else {
      unroll<kBlock>([&](auto v) CONVSERVE_LAMBDA { take(v, load(at[0] + v * kLanes)); });
    }
  }
};

// The source rows of up to kLanes target rows. Where rows shrink, a source row lies between two
// target rows and is shared out to both, so span i ends row i - 1 and begins row i. Otherwise
// span i is all of row i - 1.
struct Spans {
  Spans(const Triangle& down, Int top, Int rows)
      : count(rows), step(down.step()), carried(down.have >= down.want) {
    for (Int i = 0; i <= count; ++i) {
      const Int row = top + i - 1;
      first[i] = carried ? down.past(row, -1) : down.first(row);
      end[i] = carried || i ? down.end(row) : first[i];
      distance[i] = down.distance(row, first[i]);
    }
    float totals[kLanes + 2] = {};
    for (Int i = 0; i <= count; ++i) {
      for (Int row = 0; row < end[i] - first[i]; ++row) {
        const float t = distance[i] + row * step;
        totals[i] += 1 - __builtin_fabsf(t);
        totals[i + 1] += t * carried;
      }
    }
    total = at_least(load(totals + 1), splat(0x1p-20f));  // lanes past `count` stay finite
  }

  Int count, first[kLanes + 1], end[kLanes + 1];
  float distance[kLanes + 1], step, carried;
  Vec total;  // of each target row's weights
};

// Filters the block that starts at column x of the frame. Its colours' lanes are target rows.
template <Family F, bool kAtRowEnd>
CONVSERVE_INLINE void filter_down(const Source<F>& source, const Spans& spans, Int x,
                                  Vec* colours) {
  using B = Block<F>;
  constexpr Int kAhead = 192;  // bytes; the processor cannot follow so many rows by itself
  Vec rows[kBlock][kLanes], next[kBlock] = {};
  for (Int i = 0; i <= kLanes; ++i) {
    Vec sums[kBlock];
    unroll<kBlock>([&](auto v) CONVSERVE_LAMBDA { sums[v] = std::exchange(next[v], zero()); });
    for (Int row = 0; i <= spans.count && row < spans.end[i] - spans.first[i]; ++row) {
      typename Source<F>::Lines at;
      [[maybe_unused]] std::uint8_t padded[plane_count(F)][B::kPixels * pixel_bytes(F)];
      unroll<plane_count(F)>([&](auto plane) CONVSERVE_LAMBDA {
        const Int skipped = source.bytes(plane, x);
        at[plane] = source.line(plane, source.box.y + spans.first[i] + row) + skipped;
        if constexpr (kAtRowEnd) {
          __builtin_memset(padded[plane], 0, sizeof padded[plane]);
          __builtin_memcpy(padded[plane], at[plane], source.length(plane) - skipped);
          at[plane] = padded[plane];
        } else {
          __builtin_prefetch(at[plane] + kAhead);
        }
      });
      const float t = spans.distance[i] + row * spans.step;
      const Vec own = splat(1 - __builtin_fabsf(t)), onward = splat(t * spans.carried);
      B::read(source, at, [&](int v, Vec values) CONVSERVE_LAMBDA {
        sums[v] = mul_add(values, own, sums[v]);
        next[v] = mul_add(values, onward, next[v]);
      });
    }
    if (i) unroll<kBlock>([&](auto v) CONVSERVE_LAMBDA { rows[v][i - 1] = sums[v]; });
  }
  for (int v = 0; v < kBlock; ++v) {
    transpose(rows[v]);
    unroll<kLanes>([&](auto lane)
                       CONVSERVE_LAMBDA { colours[B::colour_in(v, lane)] = rows[v][lane]; });
  }
}

// Target columns whose sources are worked out once for the whole band.
struct Windows {
  static constexpr Int kMost = 128;

  Windows(const Triangle& across, Int left)
      : count(min(kMost, across.want - left)), step(across.step()) {
    for (Int i = 0; i < count; ++i) {
      first[i] = across.first(left + i);
      end[i] = across.end(left + i);
      distance[i] = across.distance(left + i, first[i]);
    }
  }

  Int count, first[kMost], end[kMost];
  float distance[kMost], step;
};

// Makes `windows` columns of `spans` rows. A source row of any length goes through in pieces.
template <Family F>
void filter_tile(const Source<F> source, const Spans& spans, const Windows& windows,
                 const Planes& planes, Int top, Int left) {
  using B = Block<F>;
  constexpr int kColours = B::kColours;
  constexpr Int kPiece = 384 / kColours / B::kPixels * B::kPixels;  // source pixels
  const Int origin = source.box.x, last = windows.end[windows.count - 1];
  Vec colours[kPiece * kColours];
  Vec sums[kColours + 1][Windows::kMost];  // the last is of the weights
  Int unfinished = 0;
  // A YUV block starts on an even column of the frame.
  for (Int start = ((origin + windows.first[0]) & ~1) - origin; start < last; start += kPiece) {
    const Int stop = min(start + kPiece, last);
    for (Int x = start; x < stop; x += B::kPixels) {
      Vec* to = colours + (x - start) * kColours;
      if ((origin + x + B::kPixels) * pixel_bytes(F) <= source.pitch) {
        filter_down<F, false>(source, spans, origin + x, to);
      } else {
        filter_down<F, true>(source, spans, origin + x, to);
      }
    }
    for (Int i = unfinished; i < windows.count && windows.first[i] < stop; ++i) {
      const Int done = max(start - windows.first[i], 0), end = min(windows.end[i], stop);
      Vec sum[kColours + 1];
      unroll<kColours + 1>([&](auto c) CONVSERVE_LAMBDA { sum[c] = done ? sums[c][i] : zero(); });
      Vec t = splat(windows.distance[i] + done * windows.step);
      for (Int x = windows.first[i] + done; x < end; ++x, t += windows.step) {
        const Vec weight = 1.f - (Vec)((IntVec)t & 0x7fffffff);
        unroll<kColours>([&](auto c) CONVSERVE_LAMBDA {
          sum[c] = mul_add(colours[(x - start) * kColours + c], weight, sum[c]);
        });
        sum[kColours] += weight;
      }
      unroll<kColours + 1>([&](auto c) CONVSERVE_LAMBDA { sums[c][i] = sum[c]; });
      unfinished += windows.end[i] <= stop;
    }
  }
  for (Int x = 0; x < windows.count; x += kLanes) {
    const int count = lanes_of(windows.count - x);
    Vec shares[kLanes], tiles[kColours][kLanes];
    unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
      shares[i] = 1.f / (sums[kColours][x + min(i, count - 1)] * spans.total);
    });
    for (int c = 0; c < kColours; ++c) {
      unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
        tiles[c][i] = sums[c][x + min(i, count - 1)] * shares[i];
      });
      transpose(tiles[c]);
    }
    for (Int y = 0; y < spans.count; ++y) {
      const Vec row[3] = {tiles[0][y], tiles[kColours / 2][y], tiles[kColours - 1][y]};
      planes.write(top + y, left + x, row, count);
    }
  }
}

// Rows `top` to `bottom` of the target box.
template <Family F>
void antialias(const Source<F>& source, Box target, Int top, Int bottom, const Planes& planes) {
  const Triangle across(source.box.width, target.width), down(source.box.height, target.height);
  for (Int left = 0; left < target.width; left += Windows::kMost) {
    const Windows windows(across, left);
    for (Int y = top; y < bottom; y += kLanes) {
      filter_tile(source, Spans(down, y, min(kLanes, bottom - y)), windows, planes, y, left);
    }
  }
}

}  // namespace convserve::CONVSERVE_ISA::image_stage
