// Resizing from the four pixels around each target pixel, which is OpenCV's INTER_LINEAR.
// Only those pixels are read and converted.
#pragma once

#include "ops/frame.h"

namespace convserve::CONVSERVE_ISA::image_stage {

// The two source pixels around a target pixel's centre, and the second one's share.
CONVSERVE_INLINE float neighbours(Int index, Int start, Int have, Int want, Int (&pair)[2]) {
  const double at = (index + 0.5) * have / want - 0.5;
  const Int first = at < 0 ? 0 : static_cast<Int>(at);
  pair[0] = start + first;
  pair[1] = start + min(first + 1, have - 1);
  return at < 0 ? 0.f : static_cast<float>(at - first);
}

// Target columns whose sources are worked out once for the whole band.
//
// A few words of four bytes hold all that a target pixel needs of a source row: one for each of
// its two pixels or, if a pixel is one byte, one for each plane. Near a line's end a word starts
// early.
template <Family F>
struct Columns {
  static constexpr Int kMost = 1024;
  static constexpr bool kByPixel = pixel_bytes(F) > 1;
  static constexpr int kWords = kByPixel ? 2 : plane_count(F);

  Columns(const Source<F>& source, Int target_width, Int first)
      : count(min(kMost, target_width - first)), left(source.box.x + first) {
    in_a_run = source.box.width == target_width && !(is_yuv(F) && left % 2);
    for (Int x = 0; x < round_up(count, kLanes); ++x) {
      Int pair[2];
      const Int index = min(first + x, target_width - 1);
      shares[x] = neighbours(index, source.box.x, source.box.width, target_width, pair);
      blends |= shares[x] != 0;
      unroll<kWords>([&](int word) CONVSERVE_LAMBDA {
        const int plane = kByPixel ? 0 : word;
        const bool paired = plane || F == Family::yuyv;
        const auto byte = [&](int pixel) {
          return source.bytes(plane, pair[kByPixel ? word : pixel] & ~Int{paired});
        };
        const Int start = min(byte(0), max(source.length(plane) - 4, 0));
        starts[x][word] = static_cast<std::int32_t>(start);
        for (int pixel = 0; pixel < 2; ++pixel) {
          const Int bit = F == Family::yuyv ? 16 * (pair[pixel] & 1) : 8 * (byte(pixel) - start);
          shifts[pixel][word][x] = static_cast<std::int32_t>(bit);
        }
      });
    }
  }

  Int count, left;
  bool in_a_run;        // whether they are neighbouring pixels, from an even one on if YUV
  bool blends = false;  // whether any target pixel lies between source pixels
  std::int32_t starts[kMost][kWords];
  std::int32_t shifts[2][kWords][kMost];  // [pixel][word]: the bit at which the pixel begins
  float shares[kMost];
};

template <Family F>
struct SourceRow {
  static constexpr int kWords = Columns<F>::kWords;

  // `step` rows on lie the next target row's sources.
  SourceRow(const Source<F>& source, Int row, Int step) {
    for (int plane = 0; plane < plane_count(F); ++plane) {
      lines[plane] = source.line(plane, row);
      ahead[plane] = (plane ? (step + 1) / 2 : step) * source.length(plane);
      if (source.length(plane) >= 4) continue;
      for (Int x = 0; x < source.length(plane); ++x) widened[plane][x] = lines[plane][x];
      lines[plane] = widened[plane];
    }
  }

  template <int... Lane>
  CONVSERVE_INLINE IntVec gather(const Columns<F>& columns, int word, Int x,
                                 std::integer_sequence<int, Lane...>) const {
    const int plane = Columns<F>::kByPixel ? 0 : word;
    __builtin_prefetch(lines[plane] + columns.starts[x][word] + ahead[plane]);
    const auto at = [&](int lane) CONVSERVE_LAMBDA {
      std::int32_t bits;
      __builtin_memcpy(&bits, lines[plane] + columns.starts[x + lane][word], sizeof bits);
      return bits;
    };
    return IntVec{at(Lane)...};
  }

  // The row's colours at kLanes target columns.
  CONVSERVE_INLINE void across(const Source<F>& source, const Columns<F>& columns, Int x,
                               Vec (&rgb)[3]) const {
    IntVec words[kWords];
    const auto fetch = [&](int word) CONVSERVE_LAMBDA {
      words[word] = gather(columns, word, x, std::make_integer_sequence<int, kLanes>{});
    };
    unroll<Columns<F>::kByPixel ? 1 : kWords>(fetch);
    colours(source, columns, words, 0, x, rgb);
    if (!columns.blends) return;
    if constexpr (Columns<F>::kByPixel) fetch(1);
    Vec right[3];
    colours(source, columns, words, 1, x, right);
    blend(rgb, right, load(columns.shares + x));
  }

  static CONVSERVE_INLINE void colours(const Source<F>& source, const Columns<F>& columns,
                                       const IntVec (&words)[kWords], int pixel, Int x,
                                       Vec (&rgb)[3]) {
    const auto byte = [&](int word, int bit) CONVSERVE_LAMBDA {
      IntVec shift;
      __builtin_memcpy(&shift, columns.shifts[pixel][word] + x, sizeof shift);
      return byte_at(words[word] >> shift, bit);
    };
    const auto& bits = source.bits;
    if constexpr (F == Family::yuyv) {
      const IntVec pair = words[pixel];
      source.from_yuv(byte(pixel, bits[0]), byte_at(pair, bits[1]), byte_at(pair, bits[2]), rgb);
    } else if constexpr (F == Family::nv12) {
      source.from_yuv(byte(0, 0), byte(1, bits[1]), byte(1, bits[2]), rgb);
    } else if constexpr (F == Family::i420) {
      source.from_yuv(byte(0, 0), byte(1, 0), byte(2, 0), rgb);
    } else {
      unroll<3>([&](int c) CONVSERVE_LAMBDA {
        rgb[c] = F == Family::grey ? byte(0, 0) : byte(pixel, 8 * c);
      });
    }
  }

  static CONVSERVE_INLINE void blend(Vec (&from)[3], const Vec (&onto)[3], Vec share) {
    unroll<3>([&](auto c)
                  CONVSERVE_LAMBDA { from[c] = mul_add(onto[c] - from[c], share, from[c]); });
  }

  typename Source<F>::Lines lines;
  Int ahead[plane_count(F)];
  std::uint8_t widened[plane_count(F)][4] = {};  // for lines shorter than a word
};

// A word for each of kLanes three-byte pixels. It reads 4 * kLanes bytes.
template <int... Lane>
CONVSERVE_INLINE IntVec spread_triples(const std::uint8_t* from,
                                       std::integer_sequence<int, Lane...>) {
  std::uint8_t __attribute__((vector_size(4 * kLanes))) bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return (IntVec) decltype(bytes){bytes[Lane / 4 * 3 + Lane % 4]...};
}

// Converts as many whole vectors as a run has, and returns how many pixels that was.
template <Family F>
Int convert_run(const Source<F>& source, const Columns<F>& columns, const SourceRow<F>& row,
                const Planes& planes, Int y, Int left) {
  Int x = 0;
  if constexpr (is_yuv(F)) {
    for (; x + 2 * kLanes <= columns.count; x += 2 * kLanes) {
      typename Source<F>::Lines at;
      unroll<plane_count(F)>([&](auto plane) CONVSERVE_LAMBDA {
        at[plane] = row.lines[plane] + source.bytes(plane, columns.left + x);
      });
      Vec even[3], low[3], high[3];
      source.read_pairs(at, [&](auto odd, const Vec(&rgb)[3]) CONVSERVE_LAMBDA {
        unroll<3>([&](auto c) CONVSERVE_LAMBDA {
          if constexpr (decltype(odd)::value) {
            low[c] = zip_low(even[c], rgb[c]), high[c] = zip_high(even[c], rgb[c]);
          } else {
            even[c] = rgb[c];
          }
        });
      });
      planes.write(y, left + x, low, kLanes);
      planes.write(y, left + x + kLanes, high, kLanes);
    }
  } else {
    for (; x + (F == Family::triples ? 2 : 1) * kLanes <= columns.count; x += kLanes) {
      const std::uint8_t* at = row.lines[0] + source.bytes(0, columns.left + x);
      IntVec words = {};
      if constexpr (F == Family::quads) __builtin_memcpy(&words, at, sizeof words);
      if constexpr (F == Family::triples) {
        words = spread_triples(at, std::make_integer_sequence<int, 4 * kLanes>{});
      }
      Vec rgb[3];
      unroll<3>([&](int c) CONVSERVE_LAMBDA {
        rgb[c] = F == Family::grey ? load(at) : byte_at(words, 8 * c);
      });
      planes.write(y, left + x, rgb, kLanes);
    }
  }
  return x;
}

// Rows `top` to `bottom` of the target box. Both structs are copies, which no store can change.
template <Family F>
void bilinear(const Source<F> source, Box target, Int top, Int bottom, const Planes planes) {
  const Int step = source.box.height / target.height;
  for (Int left = 0; left < target.width; left += Columns<F>::kMost) {
    const Columns<F> columns(source, target.width, left);
    for (Int y = top; y < bottom; ++y) {
      Int rows[2];
      const float down = neighbours(y, source.box.y, source.box.height, target.height, rows);
      const SourceRow<F> upper(source, rows[0], step), lower(source, rows[1], step);
      const bool plain = columns.in_a_run && down == 0;
      for (Int x = plain ? convert_run(source, columns, upper, planes, y, left) : 0;
           x < columns.count; x += kLanes) {
        Vec rgb[3], below[3];
        upper.across(source, columns, x, rgb);
        if (down != 0) {
          lower.across(source, columns, x, below);
          SourceRow<F>::blend(rgb, below, splat(down));
        }
        planes.write(y, left + x, rgb, lanes_of(columns.count - x));
      }
    }
  }
}

}  // namespace convserve::CONVSERVE_ISA::image_stage
