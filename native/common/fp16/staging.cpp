#include "common/fp16/staging.h"

namespace convserve::CONVSERVE_ISA {
namespace {

void write_zeros(Half* to, Int count) { __builtin_memset(to, 0, count * sizeof(Half)); }

// Copies runs of pixels that lie inside the input.
class Copier {
 public:
  Copier(const View& src, const Geometry& g, const Patch& patch, Int pixel)
      : src_(src),
        g_(g),
        patch_(patch),
        pixel_(pixel),
        origin_(patch.image * src.image + patch.channels.first * src.channel) {}

  void operator()(Int y, Span columns, Half* to) const {
    const Int at = origin_ + y * src_.row + columns.first * src_.column;
    const Int step = columns.step * src_.column, channels = patch_.channels.count;
    if (is_nhwc_halves(src_)) return copy_halves(halves_of(src_) + at, step, columns.count, to);
    if (src_.dtype == Dtype::float32 && channels == pixel_) {
      const float* from = src_.floats() + at;
      if (src_.channel == 1 && step == pixel_) return narrow_run(from, columns.count * pixel_, to);
      if (step == 1 && channels == 3 && columns.count >= kHalfLanes) {
        return join_planes(from, columns.count, to);
      }
    }
    through_floats(y, columns, to);
  }

 private:
  void copy_halves(const Half* from, Int step, Int pixels, Half* to) const {
    const Int channels = patch_.channels.count;
    if (step == channels && pixel_ == channels) {
      __builtin_memcpy(to, from, pixels * channels * sizeof(Half));
      return;
    }
    const Int whole = channels / kHalfLanes * kHalfLanes;
    const int rest = static_cast<int>(channels - whole), room = static_cast<int>(pixel_ - whole);
    for (Int x = 0; x < pixels; ++x, from += step, to += pixel_) {
      for (Int c = 0; c < whole; c += kHalfLanes) store_halves(to + c, load_halves(from + c));
      if (room) store_halves(to + whole, load_halves(from + whole, rest), room);
    }
  }

  // The colour planes at the start of a network.
  void join_planes(const float* from, Int pixels, Half* to) const {
    const Int plane = src_.channel;
    for (Int x = 0; x < pixels; x += kHalfLanes) {
      const Int at = min(x, pixels - kHalfLanes);  // a ragged end does some pixels again
      float16x8x3_t colours;
      unroll<3>([&](auto c) CONVSERVE_LAMBDA {
        colours.val[c] = narrow(load(from + c * plane + at), load(from + c * plane + at + kLanes));
      });
      vst3q_f16(reinterpret_cast<float16_t*>(to + 3 * at), colours);
    }
  }

  void through_floats(Int y, Span columns, Half* to) const {
    constexpr Int kPixels = 32, kChannels = 32;
    float wide[kPixels * kChannels];
    for (Int c = 0; c < patch_.channels.count; c += kChannels) {
      const Span channels{patch_.channels.first + c, min(kChannels, patch_.channels.count - c)};
      const Int room = min(kChannels, pixel_ - c);
      for (Int x = 0; x < columns.count; x += kPixels) {
        const Span run{columns.first + x * columns.step, min(kPixels, columns.count - x),
                       columns.step};
        gather_pixels(src_, g_, {patch_.image, {y, 1}, run, channels}, {wide, 0, kChannels});
        for (Int i = 0; i < run.count; ++i) {
          const float* from = wide + i * kChannels;
          each_half_vector(room, [&](Int at, auto... lanes) CONVSERVE_LAMBDA {
            const Vec high = at + kLanes < channels.count ? load(from + at + kLanes) : zero();
            store_halves(to + (x + i) * pixel_ + c + at, narrow(load(from + at), high), lanes...);
          });
        }
      }
    }
  }

  const View& src_;
  const Geometry& g_;
  const Patch& patch_;
  Int pixel_, origin_;
};

}  // namespace

void narrow_run(const float* from, Int count, Half* to) {
  each_half_vector(count, [&](Int at, int left = kHalfLanes) CONVSERVE_LAMBDA {
    const Vec high = left > kLanes ? load(from + at + kLanes, left - kLanes) : zero();
    store_halves(to + at, narrow(load(from + at, lanes_of(left)), high), left);
  });
}

void stage_halves(const View& src, const Geometry& g, const Patch& patch, StagedHalves to) {
  CONVSERVE_EXPECT(to.pixel >= patch.channels.count &&
                   to.pixel <= round_up(patch.channels.count, kHalfLanes));
  const Span columns = patch.columns;
  const Inside inside(columns, g.x.size);
  const Copier copy(src, g, patch, to.pixel);
  for (Int i = 0; i < patch.rows.count; ++i, to.data += to.row) {
    const Int y = padded_index(patch.rows.first + i * patch.rows.step, g.y.size, g.padding);
    const auto pad = [&](Int j, Int end) {
      if (j == end) return;
      if (g.padding == PaddingMode::zeros) {
        return write_zeros(to.data + j * to.pixel, (end - j) * to.pixel);
      }
      for (; j < end; ++j) {
        const Int x = padded_index(columns.first + j * columns.step, g.x.size, g.padding);
        copy(y, {x, 1}, to.data + j * to.pixel);
      }
    };
    if (y < 0 || inside.begin == inside.end) {
      pad(0, columns.count);
      continue;
    }
    pad(0, inside.begin);
    copy(y, inside.of(columns), to.data + inside.begin * to.pixel);
    pad(inside.end, columns.count);
  }
}

}  // namespace convserve::CONVSERVE_ISA
