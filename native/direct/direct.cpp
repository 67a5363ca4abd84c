// Direct convolution for groups of few input channels and several outputs: stems, ResNeXt.
//
// A box of the input is staged once, padded and with its columns sorted by their phase in the
// stride. Every tap then is a fixed offset into it, whatever the stride and dilation.
//
// weight  [group][panel][tap][channel][output in panel]; spare outputs are zero
#include "direct/direct.h"

namespace convserve::CONVSERVE_ISA {
namespace {

class PlainBox {
 public:
  PlainBox(const DirectArguments& a, const Box& box, Scratch& scratch)
      : a_(a),
        g_(a.geometry),
        box_(box),
        window_(a.src, g_, input_box(g_.y, g_.x, box), scratch),
        row_step_(g_.y.stride * window_.pitch),
        taps_(g_.y.taps * g_.x.taps * g_.channels),
        offsets_(scratch.take<std::int32_t>(taps_)) {}

  void start() const {
    std::int32_t* offset = offsets_;
    for (Int y = 0; y < g_.y.taps * g_.y.dilation; y += g_.y.dilation) {
      for (Int x = 0; x < g_.x.taps * g_.x.dilation; x += g_.x.dilation) {
        const Int first =
            x % g_.x.stride * window_.phase_step + y * window_.pitch + x / g_.x.stride;
        for (Int c = 0; c < g_.channels; ++c) *offset++ = first + c * window_.channel_step;
      }
    }
  }

  Int weights_per_output() const { return taps_; }

  bool read(Int image, Int group) const {
    window_.read(image, group);
    return true;
  }

  template <class Finish>
  void compute(const Panel& panel, const Finish& finish) const {
    a_.planar ? planar(panel, finish) : interleaved(panel, finish);
  }

 private:
  template <class Finish>
  __attribute__((noinline)) void planar(const Panel panel, const Finish& finish) const {
    const Int channel = a_.epilogue.dst.channel, out_row = a_.epilogue.dst.row;
    float bias[kPlanarOutputs];
    for (int o = 0; o < kPlanarOutputs; ++o) bias[o] = o < panel.outputs ? panel.bias[o] : 0;
    for (Int row = 0, x = 0; row < box_.rows;) {
      // A tile's vectors follow each other round the ends of rows.
      const float* pixels[kPlanarVectors];
      Int targets[kPlanarVectors];
      int counts[kPlanarVectors];
      unroll<kPlanarVectors>([&](int v) CONVSERVE_LAMBDA {
        const bool real = row < box_.rows;
        pixels[v] = window_.items + (real ? row * row_step_ + x : 0);
        targets[v] = panel.corner + row * out_row + x;
        counts[v] = real ? lanes_of(box_.columns - x) : 0;
        if ((x += kLanes) >= box_.columns) x = 0, ++row;
      });
      Vec sums[kPlanarOutputs][kPlanarVectors];
      for_each_sum(sums, [&](int o, int, Vec& sum) CONVSERVE_LAMBDA { sum = splat(bias[o]); });
      multiply_planar(sums, taps_, offsets_, pixels, panel.weight);
      finish_tile(sums, panel.outputs, channel, targets, counts, finish);
    }
  }

  template <class Finish>
  __attribute__((noinline)) void interleaved(const Panel panel, const Finish& finish) const {
    const Int column = a_.epilogue.dst.column, out_row = a_.epilogue.dst.row;
    int counts[kInterleavedVectors];
    float bias[kInterleavedOutputs];
    unroll<kInterleavedVectors>([&](int v) CONVSERVE_LAMBDA {
      counts[v] = lanes_of(max(panel.outputs - v * kLanes, 0));
      store(bias + v * kLanes, counts[v] ? load(panel.bias + v * kLanes, counts[v]) : zero());
    });
    for (Int row = 0; row < box_.rows; ++row) {
      for (Int x = 0; x < box_.columns; x += kInterleavedPixels) {
        Vec sums[kInterleavedPixels][kInterleavedVectors];
        for_each_sum(sums,
                     [&](int, int v, Vec& sum) CONVSERVE_LAMBDA { sum = load(bias + v * kLanes); });
        multiply_interleaved(sums, taps_, offsets_, window_.items + row * row_step_ + x,
                             panel.weight);
        Int targets[kInterleavedVectors];
        unroll<kInterleavedVectors>([&](int v) CONVSERVE_LAMBDA {
          targets[v] = panel.corner + row * out_row + x * column + v * kLanes;
        });
        finish_tile(sums, box_.columns - x, column, targets, counts, finish);
      }
    }
  }

  // Completes a tile's first `rows` rows, which lie `step` items apart.
  template <int Rows, int Vectors, class Finish>
  static CONVSERVE_INLINE void finish_tile(Vec (&sums)[Rows][Vectors], Int rows, Int step,
                                           const Int (&targets)[Vectors],
                                           const int (&counts)[Vectors],
                                           const Finish& shared_finish) {
#if defined(CONVSERVE_AVX2)
    // With no register to spare, GCC would keep the sums in memory all through the product.
    for_each_sum(sums, [](int, int, Vec& sum) CONVSERVE_LAMBDA { asm volatile("" : "+x"(sum)); });
#endif
    const Finish finish = shared_finish;  // a copy, which the stores cannot alias
    bool whole = rows >= Rows;
    unroll<Vectors>([&](int v) CONVSERVE_LAMBDA { whole &= counts[v] == kLanes; });
    if (whole) {
      for_each_sum(sums, [&](int r, int v, Vec sum)
                             CONVSERVE_LAMBDA { finish(targets[v] + r * step, sum); });
      return;
    }
    Vec ragged[Vectors][Rows];
    for_each_sum(sums, [&](int r, int v, Vec sum) CONVSERVE_LAMBDA { ragged[v][r] = sum; });
    for (int v = 0; v < Vectors && counts[v]; ++v) {
      for (Int r = 0; r < min(rows, Rows); ++r)
        finish(targets[v] + r * step, ragged[v][r], counts[v]);
    }
  }

  const DirectArguments& a_;
  const Geometry& g_;
  Box box_;
  PhasedWindow window_;
  Int row_step_, taps_;
  std::int32_t* offsets_;
};

}  // namespace

void direct(const DirectArguments& a, Task task) { run_share<PlainBox>(a, task); }
Workspace direct_workspace(const DirectArguments& a) { return share_workspace<PlainBox>(a); }

CONVSERVE_KERNEL("direct", direct, direct_workspace);
CONVSERVE_FIGURES("direct_planar_tile", kPlanarOutputs, kPlanarVectors);
CONVSERVE_FIGURES("direct_interleaved_tile", kInterleavedPixels, kInterleavedVectors);

}  // namespace convserve::CONVSERVE_ISA
