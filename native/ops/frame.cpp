// The image stage: colour conversion, crop, bilinear resize and normalisation in one pass.
// Only the pixels that the resize reads are converted.
//
// dst   float NCHW
// task  a band of one image's output rows
#include "kernel.h"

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
};

constexpr Int kChunk = 256;  // columns whose sources are worked out once for the whole band

// The two source pixels around a target pixel's centre, and the second one's share.
CONVSERVE_INLINE float neighbours(Int index, Int start, Int have, Int want, Int (&pair)[2]) {
  const double at = (index + 0.5) * have / want - 0.5;
  const Int first = at < 0 ? 0 : static_cast<Int>(at);
  pair[0] = start + first;
  pair[1] = start + min(first + 1, have - 1);
  return at < 0 ? 0.f : static_cast<float>(at - first);
}

// A pixel's three bytes in one word: its colours, or luma and chroma.
template <Format F>
CONVSERVE_INLINE std::int32_t word(const std::uint8_t* line, const std::uint8_t* chroma, Int x) {
  if constexpr (F == Format::grey) return line[x];
  std::uint16_t pair;
  __builtin_memcpy(&pair, F == Format::nv12 ? chroma + (x & ~1) : line + 3 * x + 1, 2);
  return line[F == Format::nv12 ? x : 3 * x] | pair << 8;
}

// In the frame's own channel order; NV12 gives RGB by BT.601 in limited range.
template <Format F>
CONVSERVE_INLINE void colours(const std::int32_t* words, Vec (&rgb)[3]) {
  IntVec bits;
  __builtin_memcpy(&bits, words, sizeof bits);
  unroll<3>([&](auto c) CONVSERVE_LAMBDA {
    rgb[c] = __builtin_convertvector(F == Format::grey ? bits : bits >> (8 * c) & 255, Vec);
  });
  if constexpr (F == Format::nv12) {
    const Vec luma = at_least(rgb[0] - 16.f, zero()) * 1.164f, u = rgb[1] - 128.f,
              v = rgb[2] - 128.f;
    rgb[0] = mul_add(v, splat(1.596f), luma);
    rgb[1] = mul_add(u, splat(-0.391f), mul_add(v, splat(-0.813f), luma));
    rgb[2] = mul_add(u, splat(2.018f), luma);
    unroll<3>([&](auto c) CONVSERVE_LAMBDA { rgb[c] = clamp(rgb[c], zero(), splat(255.f)); });
  }
}

struct Columns {
  Int count, sources[kChunk][2];
  float shares[kChunk];
};

template <Format F>
void resample_row(const Arguments& a, const std::uint8_t* frame, const Int (&rows)[2], float down,
                  const Columns& columns, float* to) {
  std::int32_t words[4][kChunk];
  const Int padded = round_up(columns.count, kLanes);
  for (int i = 0; i < 2; ++i) {
    const std::uint8_t* line = frame + rows[i] * a.pitch;
    const std::uint8_t* chroma =
        frame + (a.rows / 3 * 2 + rows[i] / 2) * a.pitch * (F == Format::nv12);
    for (Int x = 0; x < padded; ++x) {
      words[2 * i][x] = word<F>(line, chroma, columns.sources[x][0]);
      words[2 * i + 1][x] = word<F>(line, chroma, columns.sources[x][1]);
    }
  }
  Vec mean[3], scale[3];
  float* planes[3];
  for (Int c = 0; c < 3; ++c) {
    const Int channel = min(a.reversed ? 2 - c : c, a.channels - 1);
    mean[c] = splat(static_cast<float>(a.mean[channel]));
    scale[c] = splat(static_cast<float>(a.scale[channel]));
    planes[c] = to + channel * a.height * a.width;
  }
  const auto blend = [](Vec from, Vec onto, Vec share) {
    return mul_add(onto - from, share, from);
  };
  for (Int x = 0; x < columns.count; x += kLanes) {
    Vec corners[4][3];
    unroll<4>([&](auto i) CONVSERVE_LAMBDA { colours<F>(words[i] + x, corners[i]); });
    const Vec across = load(columns.shares + x);
    unroll<3>([&](auto c) CONVSERVE_LAMBDA {
      const Vec value = blend(blend(corners[0][c], corners[1][c], across),
                              blend(corners[2][c], corners[3][c], across), splat(down));
      store(planes[c] + x, (value - mean[c]) * scale[c], lanes_of(columns.count - x));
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

  Columns columns;
  for (Int left = 0; left < target.width; left += kChunk) {
    columns.count = min(kChunk, target.width - left);
    for (Int x = 0; x < round_up(columns.count, kLanes); ++x) {
      const Int index = min(left + x, target.width - 1);
      columns.shares[x] =
          neighbours(index, source.x, source.width, target.width, columns.sources[x]);
    }
    for (Int y = max(first_row, target.y); y < min(end_row, target.y + target.height); ++y) {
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
