#include "winograd/redo.h"

#include "gemm/multiply.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr Int kChunk = 512;  // of a window's values, gathered at a time
// No larger filter is transformed: the matrix that packs one grows with the square of its taps.
constexpr Int kMostTaps = 256;
CONVSERVE_FIGURES("winograd_most_taps", kMostTaps);

// A pixel's window, in the order of a filter's weights.
template <class Item>
class Window {
 public:
  Window(const Item* image, const View& src, const Geometry& g, Int row, Int column)
      : image_(image), channel_step_(src.channel), taps_(g.y.taps * g.x.taps) {
    CONVSERVE_EXPECT(taps_ <= kMostTaps);
    for (Int tap = 0; tap < taps_; ++tap) {
      const Int y =
          padded_index(tap_span(g.y, {row, 1}, tap / g.x.taps).first, g.y.size, g.padding);
      const Int x =
          padded_index(tap_span(g.x, {column, 1}, tap % g.x.taps).first, g.x.size, g.padding);
      offsets_[tap] = y < 0 || x < 0 ? -1 : y * src.row + x * src.column;
    }
  }

  // Fills whole vectors, the last with zeros after the values.
  void read(Span channels, Item* to) const {
    for (Int c = channels.first; c < channels.first + channels.count; ++c) {
      const Item* plane = image_ + c * channel_step_;
      for (Int tap = 0; tap < taps_; ++tap)
        *to++ = offsets_[tap] < 0 ? Item{} : plane[offsets_[tap]];
    }
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = Item{};
  }

 private:
  const Item* image_;
  Int channel_step_, taps_;
  Int offsets_[kMostTaps];
};

template <class Item>
float dot(const Item* values, const float* weights, Int count) {
  Vec sums[4] = {};
  Int i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    unroll<4>([&](auto v) CONVSERVE_LAMBDA {
      sums[v] = mul_add(load(values + i + v * kLanes), load(weights + i + v * kLanes), sums[v]);
    });
  }
  for (; i < count; i += kLanes) {
    sums[0] = mul_add(load(values + i), load(weights + i, lanes_of(count - i)), sums[0]);
  }
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <class Item>
void redo_pixel(const Window<Item>& window, const Geometry& g, const float* filters, Int outputs,
                float* sums) {
  const Int taps = g.y.taps * g.x.taps, step = kChunk / taps;
  float direct[kPanel] = {};
  Item values[kChunk + kLanes];
  for (Int first = 0; first < g.channels; first += step) {
    const Int channels = min(step, g.channels - first);
    window.read({first, channels}, values);
    for (Int o = 0; o < outputs; ++o) {
      direct[o] += dot(values, filters + (o * g.channels + first) * taps, channels * taps);
    }
  }
  for (Int o = 0; o < outputs; ++o) sums[o] = __builtin_isfinite(sums[o]) ? sums[o] : direct[o];
}

}  // namespace

void redo_directly(const View& src, const Geometry& g, const float* weight, const Patch& patch,
                   Staged sums) {
  const Span outputs = patch.channels;
  CONVSERVE_EXPECT(outputs.count <= kPanel);
  const float* filters = weight + outputs.first * g.channels * g.y.taps * g.x.taps;
  const Int image =
      patch.image * src.image + outputs.first / g.out_channels * g.channels * src.channel;
  with_items(src.data, src.dtype, [&](const auto* items) {
    for (Int i = 0; i < patch.rows.count; ++i) {
      for (Int j = 0; j < patch.columns.count; ++j) {
        float* pixel = sums.data + i * sums.row + j * sums.pixel;
        bool finite = true;
        for (Int o = 0; o < outputs.count; ++o) finite &= __builtin_isfinite(pixel[o]);
        if (finite) continue;
        const Window window(items + image, src, g, patch.rows.first + i * patch.rows.step,
                            patch.columns.first + j);
        redo_pixel(window, g, filters, outputs.count, pixel);
      }
    }
  });
}

}  // namespace convserve::CONVSERVE_ISA
