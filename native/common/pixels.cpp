#include "common/pixels.h"

#include "common/window.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// `pixels` pixels of `channels` channels, at these distances in the tensor and in scratch.
struct Run {
  Int pixels, channels;
  Int pixel_step, channel_step, staged_step;
};

// Winograd moves a cache line of channels at a time. Such a short loop pays only if unrolled.
template <class Body>
CONVSERVE_INLINE void with_usual_channels(Run run, Body body) {
  if (run.channels != kLine) return body(run);
  run.channels = kLine;  // now a constant
  body(run);
}

template <class Item>
CONVSERVE_INLINE void copy_interleaved(const Item* from, float* to, Run run) {
  const Int whole = run.channels / kLanes * kLanes;
  for (Int x = 0; x < run.pixels; ++x, from += run.pixel_step, to += run.staged_step) {
#pragma GCC unroll 4
    for (Int c = 0; c < whole; c += kLanes) store(to + c, load(from + c));
    if (whole < run.channels) store(to + whole, load(from + whole, run.channels % kLanes));
  }
}

// Up to kLanes pixels of up to kLanes channels.
template <class Load>
CONVSERVE_INLINE void transpose_in(float* to, Int step, int pixels, int channels, Load load_row) {
  Vec block[kLanes];
  unroll<kLanes>([&](auto c) CONVSERVE_LAMBDA { block[c] = c < channels ? load_row(c) : zero(); });
  transpose(block);
  unroll<kLanes>([&](auto x) CONVSERVE_LAMBDA {
    if (x < pixels) store(to + x * step, block[x]);
  });
}

// Floats at a small stride: the usual case, so it is unrolled.
template <int Stride>
CONVSERVE_INLINE void copy_planes(const float* from, float* to, Run run, int channels) {
  const Int step = run.staged_step, plane = run.channel_step;
  Int left = run.pixels;
  for (; left >= kLanes; left -= kLanes, from += kLanes * Stride, to += kLanes * step) {
    transpose_in(to, step, kLanes, channels, [&](int c) CONVSERVE_LAMBDA {
      return load_every(from + c * plane, Stride, kLanes);
    });
  }
  if (const int rest = lanes_of(left)) {
    transpose_in(to, step, rest, channels, [&](int c) CONVSERVE_LAMBDA {
      return load_every(from + c * plane, Stride, rest);
    });
  }
}

template <class Item>
__attribute__((noinline)) void copy_any_planes(const Item* from, float* to, Run run, int channels) {
  for (Int x = 0; x < run.pixels; x += kLanes) {
    const int pixels = lanes_of(run.pixels - x);
    Vec rows[kLanes] = {};
    for (int c = 0; c < channels; ++c) {
      rows[c] =
          load_every(from + c * run.channel_step + x * run.pixel_step, run.pixel_step, pixels);
    }
    transpose(rows);
    for (int i = 0; i < pixels; ++i) store(to + (x + i) * run.staged_step, rows[i]);
  }
}

template <class Item>
CONVSERVE_INLINE void copy_run(const Item* from, float* to, Run run) {
  if (run.channel_step == 1) {
    return with_usual_channels(run,
                               [&](Run it) CONVSERVE_LAMBDA { copy_interleaved(from, to, it); });
  }
  for (Int c = 0; c < run.channels; c += kLanes) {
    const Item* planes = from + c * run.channel_step;
    const int channels = lanes_of(run.channels - c);
    if constexpr (std::is_same_v<Item, float>) {
      if (run.pixel_step == 1) {
        channels == kLanes ? copy_planes<1>(planes, to + c, run, kLanes)
                           : copy_planes<1>(planes, to + c, run, channels);
        continue;
      }
      if (run.pixel_step == 2 && channels == kLanes) {
        copy_planes<2>(planes, to + c, run, kLanes);
        continue;
      }
    }
    copy_any_planes(planes, to + c, run, channels);
  }
}

template <class Item>
__attribute__((noinline)) void copy_pixel(const Item* from, float* to, Int channels, Int step) {
  for (Int c = 0; c < channels; c += kLanes) {
    store(to + c, load_every(from + c * step, step, lanes_of(channels - c)));
  }
}

template <class Item>
void gather(const Item* items, const View& src, const Geometry& g, const Patch& patch, Staged to) {
  const Span columns = patch.columns;
  const Int channels = patch.channels.count;
  const Inside inside(columns, g.x.size);
  const Run run{inside.end - inside.begin, channels, columns.step * src.column, src.channel,
                to.pixel};
  items += patch.image * src.image + patch.channels.first * src.channel;
  for (Int i = 0; i < patch.rows.count; ++i, to.data += to.row) {
    const Int y = padded_index(patch.rows.first + i * patch.rows.step, g.y.size, g.padding);
    const auto pad = [&](Int j, Int end) CONVSERVE_LAMBDA {
      for (; j < end; ++j) {
        const Int x = padded_index(columns.first + j * columns.step, g.x.size, g.padding);
        if (x < 0 || y < 0) {
          write_zeros(to.data + j * to.pixel, channels);
        } else {
          copy_pixel(items + y * src.row + x * src.column, to.data + j * to.pixel, channels,
                     src.channel);
        }
      }
    };
    if (y < 0 || run.pixels == 0) {
      pad(0, columns.count);
      continue;
    }
    pad(0, inside.begin);
    const Int x = columns.first + inside.begin * columns.step;
    copy_run(items + y * src.row + x * src.column, to.data + inside.begin * to.pixel, run);
    pad(inside.end, columns.count);
  }
}

template <class Finish>
CONVSERVE_INLINE void finish_interleaved(const Finish& finish, Int offset, const float* from,
                                         const float* bias, Run run) {
  const Int whole = run.channels / kLanes * kLanes;
  for (Int x = 0; x < run.pixels; ++x, offset += run.pixel_step, from += run.staged_step) {
    const auto sum = [&](Int c) { return bias ? load(from + c) + load(bias + c) : load(from + c); };
#pragma GCC unroll 4
    for (Int c = 0; c < whole; c += kLanes) finish(offset + c, sum(c));
    if (whole < run.channels) finish(offset + whole, sum(whole), run.channels % kLanes);
  }
}

template <class Finish>
CONVSERVE_INLINE void transpose_out(const Finish& finish, Int offset, const float* from, Vec bias,
                                    Run run, int pixels, int channels) {
  Vec block[kLanes];
  unroll<kLanes>([&](auto x) CONVSERVE_LAMBDA {
    block[x] = x < pixels ? load(from + x * run.staged_step) + bias : zero();
  });
  transpose(block);
  unroll<kLanes>([&](auto c) CONVSERVE_LAMBDA {
    if (c < channels) finish(offset + c * run.channel_step, block[c], pixels);
  });
}

template <class Finish>
CONVSERVE_INLINE void finish_planes(const Finish& finish, Int offset, const float* from,
                                    const float* bias, Run run) {
  for (Int c = 0; c < run.channels; c += kLanes, offset += kLanes * run.channel_step) {
    const int channels = lanes_of(run.channels - c);
    const Vec shift = bias ? load(bias + c) : splat(-0.f);
    Int x = 0;
    if (channels == kLanes && run.pixels >= kLanes) {
      for (; x < run.pixels; x += kLanes) {
        const Int at = min(x, run.pixels - kLanes);  // a ragged end does some pixels again
        transpose_out(finish, offset + at, from + at * run.staged_step + c, shift, run, kLanes,
                      kLanes);
      }
    }
    for (; x < run.pixels; x += kLanes) {
      transpose_out(finish, offset + x, from + x * run.staged_step + c, shift, run,
                    lanes_of(run.pixels - x), channels);
    }
  }
}

}  // namespace

void gather_pixels(const View& src, const Geometry& geometry, const Patch& patch, Staged to) {
  with_items(src.data, src.dtype,
             [&](const auto* items) { gather(items, src, geometry, patch, to); });
}

void finish_pixels(const Epilogue& epilogue, const float* bias, const Patch& patch, Staged from) {
  const View dst = epilogue.dst;
  const Span rows = patch.rows;
  const Run run{patch.columns.count, patch.channels.count, dst.column, dst.channel, from.pixel};
  Int offset = patch.image * dst.image + patch.channels.first * dst.channel + rows.first * dst.row +
               patch.columns.first * dst.column;
  with_finish(epilogue, [&](const auto finish) {
    for (Int i = 0; i < rows.count; ++i, offset += rows.step * dst.row) {
      if (dst.channel == 1) {
        with_usual_channels(run, [&](Run it) CONVSERVE_LAMBDA {
          finish_interleaved(finish, offset, from.data + i * from.row, bias, it);
        });
        epilogue.map(offset, dst.column, run.pixels, run.channels);
      } else {
        finish_planes(finish, offset, from.data + i * from.row, bias, run);
        epilogue.map(offset, dst.channel, run.channels, run.pixels);
      }
    }
  });
}

}  // namespace convserve::CONVSERVE_ISA
