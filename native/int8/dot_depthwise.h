// Depthwise convolution for an instruction that adds four products of bytes to each lane.
//
// A lane holds one channel of four rows of the patch, so one instruction takes four taps of a
// column. Each output row has its own such words, for all of the patch's columns.
//
// geometry  as one group of all the channels
// weights   [panel][band of four rows][column][kPanel][4]
#pragma once

#include "int8/layer.h"

namespace convserve::CONVSERVE_ISA {

template <class Dot>
class DotDepthwise {
  using Item = typename Dot::Item;
  static constexpr int kRows = 4, kSpare = max(kRows, kLanes / 2);

 public:
  DotDepthwise(const Layer& layer, Scratch& scratch)
      : a_(layer),
        g_(layer.geometry),
        results_(layer, scratch),
        list_(layer.rows * layer.columns + kSpare, scratch),
        bands_(ceil_div(g_.y.taps, 4)) {
    const Patch patch(g_, {0, 0, a_.rows, a_.columns});
    offsets_ = scratch.take<Int>(bands_ * g_.x.taps);
    patch_ = scratch.take<Item>(patch.pixels() * kPanel + kStagingSlack);
    words_ = scratch.take<std::uint32_t>(a_.rows * bands_ * patch.x.count * kPanel + kBytes);
  }

  static void run(const Layer& layer, Task task) {
    Scratch scratch(task);
    DotDepthwise(layer, scratch).make(Work(layer, task.index));
  }

 private:
  void make(const Work& work) const {
    const Patch patch(g_, work.box);
    const Int row = patch.x.count * kPanel, steps = bands_ * g_.x.taps;
    for (Int i = 0; i < steps; ++i) {
      offsets_[i] = i / g_.x.taps * row + i % g_.x.taps * g_.x.dilation * kPanel;
    }
    list_.fill(work.box, bands_ * row, patch.x.stride * kPanel, results_, kSpare);
    for (Int i = 0; i < work.panels; ++i) {
      const Int first = (work.first_panel + i) * kPanel;
      const Channels channels{work.image, first, min(kPanel, g_.channels - first)};
      stage(a_.src, g_, channels, patch, a_.coding->zeros[0], patch_, kPanel);
      make_words(work.box.rows, patch.y.stride, row);
      const auto* weights = static_cast<const std::uint32_t*>(a_.weights) + first * steps;
      const Finisher finisher = results_.finisher(work, i);
      const Int count = work.box.rows * work.box.columns;
      const bool usual = bands_ == 1 && g_.x.taps == 3 && g_.x.dilation == 1;
      if (usual && finisher.multipliers && finisher.biased == kLaneFma) {
        sum<3, kLaneFma>(count, weights, finisher);
      } else {
        sum(count, weights, finisher);
      }
    }
    results_.flush(work);
  }

  __attribute__((noinline)) void make_words(Int rows, Int stride, Int row) const {
    std::uint32_t* to = words_;
    for (Int y = 0; y < rows; ++y) {
      for (Int tap = 0; tap < g_.y.taps; tap += 4, to += row) {
        const Item* from[4];
        unroll<4>([&](auto i) CONVSERVE_LAMBDA {
          from[i] = patch_ + (y * stride + min(tap + i, g_.y.taps - 1) * g_.y.dilation) * row;
        });
        for (Int at = 0; at < row; at += kBytes) {
          interleave(load_as<Bytes>(from[0] + at), load_as<Bytes>(from[1] + at),
                     load_as<Bytes>(from[2] + at), load_as<Bytes>(from[3] + at), to + at);
        }
      }
    }
  }

  // With `Steps`, the loop is unrolled and the finisher is known to requantise in this way.
  template <int Steps = 0, bool Biased = false>
  __attribute__((noinline)) void sum(Int count, const std::uint32_t* weights,
                                     const Finisher finisher) const {
    const Int steps = bands_ * g_.x.taps, *const offsets = offsets_;
    const PixelList list = list_;
    const std::uint32_t* const words = words_;
    for (Int first = 0; first < count; first += kRows) {
      const std::uint32_t* pixels[kRows];
      unroll<kRows>([&](auto r) CONVSERVE_LAMBDA { pixels[r] = words + list.sources[first + r]; });
      Tile<kRows> sums;
      finisher.start(sums);
      const auto add = [&](Int step, Int offset) CONVSERVE_LAMBDA {
        constexpr int together = kRegisters == 32 ? 2 : 1;
        unroll<kPanelVectors / together>([&](auto part) CONVSERVE_LAMBDA {
          Sums w[together], x[kRows * together];
          const auto load_word = [&](const std::uint32_t* p, int v) CONVSERVE_LAMBDA {
            return in_turn(load_as<Sums>(p + (part * together + v) * kLanes));
          };
          unroll<together>([&](auto v)
                               CONVSERVE_LAMBDA { w[v] = load_word(weights + step * kPanel, v); });
          unroll<kRows * together>([&](auto i) CONVSERVE_LAMBDA {
            x[i] = load_word(pixels[i % kRows] + offset, i / kRows);
          });
          unroll<kRows * together>([&](auto i) CONVSERVE_LAMBDA {
            Sums& sum = sums[i % kRows][part * together + i / kRows];
            sum = in_turn(Dot::dot(sum, x[i], w[i / kRows]));
          });
        });
      };
      if constexpr (Steps) {
        unroll<Steps>([&](auto step) CONVSERVE_LAMBDA { add(step, step * kPanel); });
        finisher.requantise<Biased>(sums, list.places + first);
      } else {
        Int step = 0;
        do add(step, offsets[step]);
        while (++step < steps);
        finisher.finish(sums, list.places + first);
      }
    }
  }

  const Layer& a_;
  const Geometry& g_;
  Results results_;
  PixelList list_;
  Int bands_;
  Int* offsets_;
  Item* patch_;
  std::uint32_t* words_;
};

}  // namespace convserve::CONVSERVE_ISA
