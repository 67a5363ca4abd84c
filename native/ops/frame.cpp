// The image stage: colour conversion, crop, bilinear resize and normalisation in one pass.
// Only the pixels that the resize reads are converted.
//
// dst   float NCHW
// task  a band of one image's output rows
#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {
namespace {

enum class Format { triples, grey, nv12 };

struct Box {
  std::int32_t x, y, width, height;
};

struct Arguments {
  const std::uint8_t* src;
  Int rows, pitch;
  const Box* boxes;  // the source in the frame, then the target in dst
  float* dst;
  Int channels, height, width, band, reversed;
  double fill, mean[3], scale[3];
  CONVSERVE_FIELDS(src, rows, pitch, boxes, dst, channels, height, width, band, reversed, fill,
                   mean, scale)
};

constexpr Int kChunk = 512;  // columns whose sources are worked out once for the whole band

// The two source pixels around a target pixel's centre, and the second one's share.
CONVSERVE_INLINE float neighbours(Int index, Int start, Int have, Int want, Int (&pair)[2]) {
  const double at = (index + 0.5) * have / want - 0.5;
  const Int first = at < 0 ? 0 : static_cast<Int>(at);
  pair[0] = start + first;
  pair[1] = start + min(first + 1, have - 1);
  return at < 0 ? 0.f : static_cast<float>(at - first);
}

// Two words of four bytes hold all that a target pixel needs of a source row: one pixel each, or
// for NV12 both pixels' luma and both pixels' chroma. Near the row's end a word starts early.
struct Columns {
  Int count;
  Int in_a_run;  // all of them if they are neighbouring NV12 pixels from an even one on, else 0
  bool blends;   // false if every target pixel lies right on a source pixel
  std::int32_t starts[kChunk][2];
  std::int32_t shifts[2][2][kChunk];  // [pixel][word]: the bit at which the pixel begins
  float shares[kChunk];
};

template <Format F>
void locate(const Arguments& a, Int first, Columns& columns) {
  const Box source = a.boxes[0], target = a.boxes[1];
  const Int last_word = max(a.pitch - 4, 0);
  columns.count = min(kChunk, target.width - first);
  const bool is_run = F == Format::nv12 && source.width == target.width && source.x % 2 == 0;
  columns.in_a_run = is_run ? columns.count : 0;
  columns.blends = false;
  for (Int x = 0; x < round_up(columns.count, kLanes); ++x) {
    Int pair[2];
    const Int index = min(first + x, target.width - 1);
    columns.shares[x] = neighbours(index, source.x, source.width, target.width, pair);
    columns.blends |= columns.shares[x] != 0;
    unroll<2>([&](int word) CONVSERVE_LAMBDA {
      const auto byte = [&](int pixel) {
        if (F == Format::triples) return 3 * pair[word];
        return word ? pair[pixel] & ~1 : pair[pixel];
      };
      const Int start = min(byte(0), last_word);
      columns.starts[x][word] = static_cast<std::int32_t>(start);
      for (int pixel = 0; pixel < 2; ++pixel) {
        columns.shifts[pixel][word][x] = static_cast<std::int32_t>(8 * (byte(pixel) - start));
      }
    });
  }
}

// The one or two lines of bytes that make up a row of pixels.
template <Format F>
struct SourceRow {
  SourceRow(const Arguments& a, const std::uint8_t* frame, Int row)
      : lines{frame + row * a.pitch,
              frame + (F == Format::nv12 ? a.rows / 3 * 2 + row / 2 : row) * a.pitch} {
    for (int i = 0; i < 2 && a.pitch < 4; ++i) {
      for (Int x = 0; x < a.pitch; ++x) widened[i][x] = lines[i][x];
      lines[i] = widened[i];
    }
  }

  template <int... Lane>
  CONVSERVE_INLINE IntVec gather(const Columns& columns, int word, Int x,
                                 std::integer_sequence<int, Lane...>) const {
    const auto at = [&](int lane) CONVSERVE_LAMBDA {
      std::int32_t bits;
      __builtin_memcpy(&bits, lines[word] + columns.starts[x + lane][word], sizeof bits);
      return bits;
    };
    return IntVec{at(Lane)...};
  }

  const std::uint8_t* lines[2];
  std::uint8_t widened[2][4] = {};  // for rows shorter than a word
};

// BT.601 in limited range.
CONVSERVE_INLINE void from_yuv(Vec y, Vec u, Vec v, Vec (&rgb)[3]) {
  const Vec luma = at_least(mul_add(y, splat(1.164f), splat(-16 * 1.164f)), zero());
  u -= 128.f;
  v -= 128.f;
  rgb[0] = mul_add(v, splat(1.596f), luma);
  rgb[1] = mul_add(u, splat(-0.391f), mul_add(v, splat(-0.813f), luma));
  rgb[2] = mul_add(u, splat(2.018f), luma);
  unroll<3>([&](auto c) CONVSERVE_LAMBDA { rgb[c] = clamp(rgb[c], zero(), splat(255.f)); });
}

// In the frame's own channel order, or RGB for NV12.
template <Format F>
CONVSERVE_INLINE void colours(const IntVec (&words)[2], const Columns& columns, int pixel, Int x,
                              Vec (&rgb)[3]) {
  const auto byte = [&](int word, int index) CONVSERVE_LAMBDA {
    IntVec shift;
    __builtin_memcpy(&shift, columns.shifts[pixel][word] + x, sizeof shift);
    return __builtin_convertvector(words[word] >> shift >> (8 * index) & 255, Vec);
  };
  if constexpr (F == Format::nv12) {
    from_yuv(byte(0, 0), byte(1, 0), byte(1, 1), rgb);
  } else {
    unroll<3>([&](int c)
                  CONVSERVE_LAMBDA { rgb[c] = F == Format::grey ? byte(0, 0) : byte(pixel, c); });
  }
}

CONVSERVE_INLINE void blend(Vec (&from)[3], const Vec (&onto)[3], Vec share) {
  unroll<3>([&](auto c) CONVSERVE_LAMBDA { from[c] = mul_add(onto[c] - from[c], share, from[c]); });
}

template <Format F>
void resample_row(const Arguments& a, const std::uint8_t* frame, const Int (&rows)[2], float down,
                  const Columns& columns, float* to) {
  const SourceRow<F> upper(a, frame, rows[0]), lower(a, frame, rows[1]);
  const Int step = a.boxes[0].height / a.boxes[1].height;  // to the next target row's sources
  const Int ahead[2] = {step * a.pitch, (F == Format::nv12 ? (step + 1) / 2 : step) * a.pitch};
  Vec mean[3], scale[3];
  float* planes[3];
  for (Int c = 0; c < 3; ++c) {
    const Int channel = min(a.reversed ? 2 - c : c, a.channels - 1);
    mean[c] = splat(static_cast<float>(a.mean[channel]));
    scale[c] = splat(static_cast<float>(a.scale[channel]));
    planes[c] = to + channel * a.height * a.width;
  }
  for (Int x = 0; x < columns.count; x += kLanes) {
    const auto across = [&](const SourceRow<F>& row, Vec(&rgb)[3]) CONVSERVE_LAMBDA {
      if (x + kLanes <= columns.in_a_run) {
        const Int at = columns.starts[x][0];
        const Vec chroma = load(row.lines[1] + at), u = evens(chroma, chroma),
                  v = odds(chroma, chroma);
        return from_yuv(load(row.lines[0] + at), zip_low(u, u), zip_low(v, v), rgb);
      }
      unroll<2>([&](int i) CONVSERVE_LAMBDA {
        __builtin_prefetch(row.lines[i] + columns.starts[x][i] + ahead[i]);
      });
      constexpr std::make_integer_sequence<int, kLanes> kEach;
      const IntVec words[2] = {row.gather(columns, 0, x, kEach), row.gather(columns, 1, x, kEach)};
      colours<F>(words, columns, 0, x, rgb);
      if (!columns.blends) return;
      Vec right[3];
      colours<F>(words, columns, 1, x, right);
      blend(rgb, right, load(columns.shares + x));
    };
    Vec rgb[3], below[3];
    across(upper, rgb);
    if (down != 0) {
      across(lower, below);
      blend(rgb, below, splat(down));
    }
    unroll<3>([&](auto c) CONVSERVE_LAMBDA {
      store(planes[c] + x, (rgb[c] - mean[c]) * scale[c], lanes_of(columns.count - x));
    });
  }
}

void fill_margins(const Arguments& a, float* image, Int first_row, Int end_row) {
  const Box& target = a.boxes[1];
  for (Int c = 0; c < a.channels; ++c) {
    const Vec fill = splat(static_cast<float>((a.fill - a.mean[c]) * a.scale[c]));
    for (Int y = first_row; y < end_row; ++y) {
      float* line = image + (c * a.height + y) * a.width;
      const auto paint = [&](Int x, Int end) {
        for (; x < end; x += kLanes) store(line + x, fill, lanes_of(end - x));
      };
      const bool crosses = y >= target.y && y < target.y + target.height;
      paint(0, target.x);
      paint(target.x + crosses * target.width, a.width);
    }
  }
}

template <Format F>
void frame(const Arguments& a, Task task) {
  const Box source = a.boxes[0], target = a.boxes[1];
  const Int bands = ceil_div(a.height, a.band), image = task.index / bands;
  const Int first_row = task.index % bands * a.band, end_row = min(first_row + a.band, a.height);
  float* dst = a.dst + image * a.channels * a.height * a.width;
  fill_margins(a, dst, first_row, end_row);

  const Int top = max(first_row, target.y), bottom = min(end_row, target.y + target.height);
  Columns columns;
  for (Int left = 0; left < target.width && top < bottom; left += kChunk) {
    locate<F>(a, left, columns);
    for (Int y = top; y < bottom; ++y) {
      Int rows[2];
      const float down = neighbours(y - target.y, source.y, source.height, target.height, rows);
      resample_row<F>(a, a.src + image * a.rows * a.pitch, rows, down, columns,
                      dst + y * a.width + target.x + left);
    }
  }
}

CONVSERVE_KERNEL("frame_triples", frame<Format::triples>);
CONVSERVE_KERNEL("frame_grey", frame<Format::grey>);
CONVSERVE_KERNEL("frame_nv12", frame<Format::nv12>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
