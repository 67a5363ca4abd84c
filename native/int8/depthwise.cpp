// Depthwise convolution in 16-bit products. A task stages and sums one panel of channels at a time.
//
// geometry  as one group of all the channels
// weights   [panel][tap][kPanel], with an even number of taps
#include "int8/layer.h"

namespace convserve::CONVSERVE_ISA {
namespace {

using Item = std::int16_t;
constexpr int kRows = 4, kSpare = max(kRows, kLanes / 2);

// Adds the tap that lies `first` items into each window. x86 adds the one at `second` too.
CONVSERVE_INLINE void add_taps(Tile<kRows>& sums, const Item* const (&pixels)[kRows], Int first,
                               [[maybe_unused]] Int second, const Item* weights) {
#if defined(CONVSERVE_X86)
  const Shorts low = load_as<Shorts>(weights), high = load_as<Shorts>(weights + kPanel);
  unroll<kRows>([&](auto r) CONVSERVE_LAMBDA {
    Shorts a = load_as<Shorts>(pixels[r] + first), b = load_as<Shorts>(pixels[r] + second);
    asm("" : "+v"(a), "+v"(b));  // or each is loaded twice
    sums[r][0] += pair_products(unpack_low(a, b), low);
    sums[r][1] += pair_products(unpack_high(a, b), high);
  });
#elif defined(CONVSERVE_LANE_FMA)
  unroll<2>([&](auto half) CONVSERVE_LAMBDA {
    const int16x8_t w = vld1q_s16(weights + 8 * half);
    unroll<kRows>([&](auto r) CONVSERVE_LAMBDA {
      const int16x8_t x = vld1q_s16(pixels[r] + first + 8 * half);
      Sums &low = sums[r][2 * half], &high = sums[r][2 * half + 1];
      low = Sums(vmlal_s16(int32x4_t(low), vget_low_s16(x), vget_low_s16(w)));
      high = Sums(vmlal_high_s16(int32x4_t(high), x, w));
    });
  });
#else
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kPanelVectors; ++v) {
      sums[r][v] += load_converted<std::uint32_t, kLanes>(pixels[r] + first + v * kLanes) *
                    load_converted<std::uint32_t, kLanes>(weights + v * kLanes);
    }
  }
#endif
}

class Depthwise {
#if defined(CONVSERVE_X86)
  static constexpr int kTogether = 2;
#else
  static constexpr int kTogether = 1;
#endif

 public:
  Depthwise(const Layer& layer, Scratch& scratch)
      : a_(layer),
        g_(layer.geometry),
        results_(layer, scratch),
        list_(layer.rows * layer.columns + kSpare, scratch),
        taps_(g_.y.taps * g_.x.taps),
        offsets_(scratch.take<Int>(taps_ + 1)),
        paired_(scratch.take<Item>((taps_ + 1) * kPanel)),
        patch_(scratch.take<Item>(Patch(g_, {0, 0, a_.rows, a_.columns}).pixels() * kPanel +
                                  kStagingSlack)) {}

  static void run(const Layer& layer, Task task) {
    Scratch scratch(task);
    Depthwise(layer, scratch).make(Work(layer, task.index));
  }

 private:
  void make(const Work& work) const {
    const Patch patch(g_, work.box);
    const Int row = patch.x.count * kPanel;
    Int* offset = offsets_;
    for (Int i = 0; i < g_.y.taps; ++i) {
      for (Int j = 0; j < g_.x.taps; ++j) {
        *offset++ = i * g_.y.dilation * row + j * g_.x.dilation * kPanel;
      }
    }
    *offset = 0;
    list_.fill(work.box, patch.y.stride * row, patch.x.stride * kPanel, results_, kSpare);
    for (Int i = 0; i < work.panels; ++i) {
      const Int first = (work.first_panel + i) * kPanel;
      const Channels channels{work.image, first, min(kPanel, g_.channels - first)};
      stage(a_.src, g_, channels, patch, a_.coding->zeros[0], patch_, kPanel);
      const Item* weights = static_cast<const Item*>(a_.weights) + first * round_up(taps_, 2);
      sum(work.box.rows * work.box.columns, paired(weights), results_.finisher(work, i));
    }
    results_.flush(work);
  }

  const Item* paired(const Item* weights) const {
#if defined(CONVSERVE_X86)
    for (Int at = 0; at < taps_ * kPanel; at += 2 * kPanel) {
      const Shorts a = load_as<Shorts>(weights + at), b = load_as<Shorts>(weights + at + kPanel);
      store_as(paired_ + at, unpack_low(a, b));
      store_as(paired_ + at + kPanel, unpack_high(a, b));
    }
    return paired_;
#else
    return weights;
#endif
  }

  __attribute__((noinline)) void sum(Int count, const Item* weights,
                                     const Finisher finisher) const {
    const Int taps = taps_, *const offsets = offsets_;
    const PixelList list = list_;
    const Item* const patch = patch_;
    Tile<1> starts;
    finisher.start(starts);
#if defined(CONVSERVE_X86)
    mix_sums(starts[0][0], starts[0][1]);
#endif
    for (Int first = 0; first < count; first += kRows) {
      const Item* pixels[kRows];
      Tile<kRows> sums;
      unroll<kRows>([&](auto r) CONVSERVE_LAMBDA {
        pixels[r] = patch + list.sources[first + r];
        asm("" : "+r"(pixels[r]));  // or each tap adds the parts up again
        unroll<kPanelVectors>([&](auto v) CONVSERVE_LAMBDA { sums[r][v] = starts[0][v]; });
      });
      Int tap = 0;
      do {
        add_taps(sums, pixels, offsets[tap], offsets[tap + 1], weights + tap * kPanel);
      } while ((tap += kTogether) < taps);
#if defined(CONVSERVE_X86)
      unroll<kRows>([&](auto r) CONVSERVE_LAMBDA { unmix_sums(sums[r][0], sums[r][1]); });
#endif
      finisher.finish(sums, list.places + first);
    }
  }

  const Layer& a_;
  const Geometry& g_;
  Results results_;
  PixelList list_;
  Int taps_;
  Int* offsets_;
  Item *paired_, *patch_;
};

CONVSERVE_KERNEL("int8_depthwise_widened", Depthwise::run, scratch_of<Depthwise, Layer>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
