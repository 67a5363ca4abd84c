// Resizing, through the tables that ir/problems/resize.py describes.
#include "ops/pixels.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Table {
  const std::int32_t* sources;
  const float* weights;
  Int taps;
  CONVSERVE_FIELDS(sources, weights, taps)
};

struct Arguments {
  Pixels pixels;
  Table rows, columns;
  CONVSERVE_FIELDS(pixels, rows, columns)
};

// On nhwc. `Taps` is that of both axes, or 0 for any.
template <int Taps>
void resize_pixels(const Arguments& a, Task task) {
  const Pixels p = a.pixels;
  const Pixels::Row row = p.row(task.index);
  const Int down = Taps ? Taps : a.rows.taps, across = Taps ? Taps : a.columns.taps;
  const float* image = p.src + row.image * p.height * p.width * p.pitch;
  for (Int x = 0; x < p.out_width; ++x) {
    const auto pixel = [&](Int i, Int j) CONVSERVE_LAMBDA {
      const Int y = a.rows.sources[row.y * down + i];
      return image + (y * p.width + a.columns.sources[x * across + j]) * p.pitch;
    };
    const auto weight = [&](Int i, Int j) CONVSERVE_LAMBDA {
      return splat(a.rows.weights[row.y * down + i] * a.columns.weights[x * across + j]);
    };
    constexpr int kKept = Taps ? Taps * Taps : 1;
    const float* pixels[kKept];
    Vec weights[kKept];
    unroll<Taps * Taps>([&](int t) CONVSERVE_LAMBDA {
      pixels[t] = pixel(t / across, t % across), weights[t] = weight(t / across, t % across);
    });
    float* to = p.output(row, x);
    const auto write = [&](Int c, auto... lanes) CONVSERVE_LAMBDA {
      Vec sum = zero();
      unroll<Taps * Taps>([&](int t) CONVSERVE_LAMBDA {
        const Vec value = load(pixels[t] + c, lanes...);
        sum = Taps == 1 ? value : mul_add(value, weights[t], sum);
      });
      for (Int i = 0; !Taps && i < down; ++i) {
        for (Int j = 0; j < across; ++j)
          sum = mul_add(load(pixel(i, j) + c, lanes...), weight(i, j), sum);
      }
      store(to + c, sum, lanes...);
    };
    Int c = row.first_channel;
    for (; c + kLanes <= row.end_channel; c += kLanes) write(c);
    if (c < row.end_channel) write(c, lanes_of(row.end_channel - c));
  }
}

void resize_nhwc(const Arguments& a, Task task) {
  const Int taps = a.rows.taps == a.columns.taps ? a.rows.taps : 0;
  (taps == 1 ? resize_pixels<1> : taps == 2 ? resize_pixels<2> : resize_pixels<0>)(a, task);
}

struct PlaneArguments {
  const float* src;
  float* dst;
  Int height, width, out_height, out_width, band;
  Table rows, columns;
  CONVSERVE_FIELDS(src, dst, height, width, out_height, out_width, band, rows, columns)
};

// The source rows under an output row, resized across. They are neighbours, so each has a slot.
struct Ring {
  Ring(const PlaneArguments& a, Scratch& scratch)
      : stride(round_up(a.out_width, kLanes)),
        lines(scratch.take<float>(a.rows.taps * stride)),
        held(scratch.take<Int>(a.rows.taps)),
        under(scratch.take<const float*>(a.rows.taps)) {}
  Int stride;
  float* lines;
  Int* held;
  const float** under;
};

void resize_across(const Table table, const float* from, float* to, Int count) {
  const std::int32_t* at = table.sources;
  const float* by = table.weights;
  for (Int x = 0; table.taps == 1 && x < count; ++x) to[x] = from[at[x]];
  for (Int x = 0; table.taps > 1 && x < count; ++x, at += table.taps, by += table.taps) {
    float sum = from[at[0]] * by[0] + from[at[1]] * by[1];
    for (Int tap = 2; tap < table.taps; ++tap) sum += from[at[tap]] * by[tap];
    to[x] = sum;
  }
}

// A task is a band of one plane's rows.
void resize_nchw(const PlaneArguments& a, Task task) {
  Scratch scratch(task);
  const Ring ring(a, scratch);
  const Int taps = a.rows.taps, bands = ceil_div(a.out_height, a.band), width = a.out_width;
  const Int plane = task.index / bands, first = task.index % bands * a.band;
  for (Int tap = 0; tap < taps; ++tap) ring.held[tap] = -1;
  for (Int y = first; y < min(first + a.band, a.out_height); ++y) {
    for (Int tap = 0; tap < taps; ++tap) {
      const Int source = a.rows.sources[y * taps + tap], slot = source % taps;
      float* line = ring.lines + slot * ring.stride;
      if (std::exchange(ring.held[slot], source) != source) {
        resize_across(a.columns, a.src + (plane * a.height + source) * a.width, line, width);
      }
      ring.under[tap] = line;
    }
    float* to = a.dst + (plane * a.out_height + y) * width;
    const float* by = a.rows.weights + y * taps;
    const float *upper = ring.under[0], *lower = ring.under[taps > 1];
    const Vec above = splat(by[0]), below = splat(by[taps > 1]);
    for (Int x = 0; x < width; x += kLanes) {
      Vec sum = load(upper + x);
      if (taps > 1) sum = mul_add(load(lower + x), below, sum * above);
      for (Int tap = 2; tap < taps; ++tap)
        sum = mul_add(load(ring.under[tap] + x), splat(by[tap]), sum);
      store(to + x, sum, lanes_of(width - x));
    }
  }
}

CONVSERVE_KERNEL("resize_nhwc", resize_nhwc);
CONVSERVE_KERNEL("resize_nchw", resize_nchw, scratch_of<Ring, PlaneArguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
