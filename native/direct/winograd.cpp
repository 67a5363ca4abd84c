// Winograd down the image and direct convolution across it, for groups of few input channels.
//
// Lanes are the pixels of a row, so the transforms need no shuffles and no spare channels. A band
// is the m output rows of one F(m, r); with a stride, each phase of rows counts as a channel.
//
// weight    [group][panel][point][row phase][tap across][channel][output in panel]
// spectra   [point][channel][column phase][row phase][band][column]
// products  [point][output][band][column] for nchw output, else [point][band][column][output]
// task      as in direct.cpp
#include "direct/direct.h"
#include "winograd/steps.h"

namespace convserve::CONVSERVE_ISA {
namespace {

template <int Points, int Height>
class BandedBox {
 public:
  BandedBox(const DirectArguments& a, const Box& box, Scratch& scratch)
      : a_(a),
        g_(a.geometry),
        box_(box),
        bands_(ceil_div(box.rows, Height)),
        window_(a.src, g_, whole_bands(), scratch),
        plane_(bands_ * window_.pitch),
        pixels_(plane_ - window_.pitch + box.columns),
        spectrum_(round_up(g_.channels * g_.x.stride * g_.y.stride * plane_ + 2 * kSlack, kLanes)),
        span_(round_up(pixels_ + kSlack, a.planar ? kLanes : kInterleavedPixels)),
        taps_(g_.y.stride * g_.x.taps * g_.channels),
        spectra_(take_with_slack<float>(scratch, Points * spectrum_)),
        products_(take_with_slack<float>(scratch, Points * panel_width(a) * span_)),
        offsets_(scratch.take<std::int32_t>(taps_)),
        zeros_(take_with_slack<float>(scratch, window_.pitch)),
        before_(max(-window_.input.left, 0)),
        inside_(min(g_.x.size - window_.input.left, window_.pitch) - before_),
        in_place_(a.src.dtype == Dtype::float32 && a.src.column == 1 && g_.x.stride == 1 &&
                  g_.padding == PaddingMode::zeros && inside_ >= kLanes) {}

  void start() const {
    if (in_place_) {  // the padding's spectrum is zero, and stays so from one group to the next
      write_zeros(zeros_, window_.pitch);
      write_zeros(spectra_, Points * spectrum_);
    }
    std::int32_t* offset = offsets_;
    for (Int phase = 0; phase < g_.y.stride; ++phase) {
      for (Int x = 0; x < g_.x.taps * g_.x.dilation; x += g_.x.dilation) {
        const Int first = (x % g_.x.stride * g_.y.stride + phase) * plane_ + x / g_.x.stride;
        const Int channel_step = g_.x.stride * g_.y.stride * plane_;
        for (Int c = 0; c < g_.channels; ++c) *offset++ = first + c * channel_step;
      }
    }
  }

  Int weights_per_output() const { return Points * taps_; }

  // False if the input holds a NaN or an infinity, which the transform would spread.
  bool read(Int image, Int group) const {
    if (in_place_) {
      const View& src = a_.src;
      const Int first = image * src.image + group * g_.channels * src.channel;
      return transform({src.floats() + first + window_.input.left + before_, src.channel, src.row,
                        window_.input.top, g_.y.size, inside_},
                       spectra_ + before_);
    }
    window_.read(image, group);
    return transform(
        {window_.items, window_.phase_step, window_.pitch, 0, window_.input.rows, window_.pitch},
        spectra_);
  }

  template <class Finish>
  void compute(const Panel& panel, const Finish& finish) const {
    const Int width = panel_width(a_);
    // The point at infinity stands for a phase's last tap, which the shorter phases lack.
    const Int last_taps = ((g_.y.taps - 1) % g_.y.stride + 1) * g_.x.taps * g_.channels;
    for (int point = 0; point < Points; ++point) {
      const Product product{spectra_ + point * spectrum_, panel.weight + point * taps_ * width,
                            point == Points - 1 ? last_taps : taps_,
                            products_ + point * width * span_};
      a_.planar ? planar_product(product) : interleaved_product(product);
    }
    a_.planar ? write_planar(panel, finish) : write_interleaved(panel, finish);
  }

 private:
  struct Product {
    const float *spectrum, *weight;
    Int taps;
    float* to;
  };

  struct Planes {
    const float* items;
    Int plane_step, row_step, top, rows, columns;
  };

  // In the order of memory, since rows narrower than a vector overshoot into the next.
  __attribute__((noinline)) bool transform(const Planes from, float* spectra) const {
    const Int stride = g_.y.stride, spectrum = spectrum_, last = max(from.columns - kLanes, 0);
    Vec probe = zero();  // the first, second and last points hold every input between them
    for (Int plane = 0; plane < g_.channels * g_.x.stride; ++plane) {
      const float* items = from.items + plane * from.plane_step;
      for (Int phase = 0; phase < stride; ++phase) {
        for (Int band = 0; band < bands_; ++band, spectra += window_.pitch) {
          const float* lines[Points];
          unroll<Points>([&](int i) CONVSERVE_LAMBDA {
            const Int y = from.top + phase + (band * Height + i) * stride;
            lines[i] = y >= 0 && y < from.rows ? items + y * from.row_step : zeros_;
          });
          for (Int next = 0; next < from.columns; next += kLanes) {
            const Int x = min(next, last);
            Vec column[Points], ends{};
            unroll<Points>([&](int i) CONVSERVE_LAMBDA { column[i] = load(lines[i] + x); });
            SourceStep<Points>::apply(column, [&](int point, Vec v) CONVSERVE_LAMBDA {
              store(spectra + point * spectrum + x, v);
              if (point <= 1 || point == Points - 1) ends = point ? ends + v : v;
            });
            probe += ends;
          }
        }
      }
    }
    return is_finite(probe, lanes_of(from.columns));
  }

  Box whole_bands() const {
    Box input = input_box(g_.y, g_.x, box_);
    input.rows = ((bands_ - 1) * Height + Points) * g_.y.stride;
    return input;
  }

  // The bands count as one long row. What falls between two of them is computed and never read.
  __attribute__((noinline)) void planar_product(const Product p) const {
    Int x = 0;
    for (; pixels_ - x > 4 * kLanes || ceil_div(pixels_ - x, kLanes) == 3; x += 3 * kLanes) {
      planar_tile<3>(p, x);
    }
    for (; x < pixels_; x += 2 * kLanes) planar_tile<2>(p, x);
  }

  template <int Vectors>
  CONVSERVE_INLINE void planar_tile(const Product& p, Int x) const {
    const float* pixels[Vectors];
    unroll<Vectors>([&](int v) CONVSERVE_LAMBDA { pixels[v] = p.spectrum + x + v * kLanes; });
    Vec sums[kPlanarOutputs][Vectors] = {};
    multiply_planar(sums, p.taps, offsets_, pixels, p.weight);
    for_each_sum(sums, [span = span_, to = p.to + x](int o, int v, Vec sum)
                           CONVSERVE_LAMBDA { store(to + o * span + v * kLanes, sum); });
  }

  __attribute__((noinline)) void interleaved_product(const Product p) const {
    for (Int x = 0; x < pixels_; x += kInterleavedPixels) {
      Vec sums[kInterleavedPixels][kInterleavedVectors] = {};
      multiply_interleaved(sums, p.taps, offsets_, p.spectrum + x, p.weight);
      for_each_sum(sums, [&](int pixel, int v, Vec sum) CONVSERVE_LAMBDA {
        store(p.to + (x + pixel) * kInterleavedOutputs + v * kLanes, sum);
      });
    }
  }

  template <class Finish>
  __attribute__((noinline)) void write_planar(const Panel& panel, const Finish& finish) const {
    const View& dst = a_.epilogue.dst;
    const int rest = lanes_of(box_.columns % kLanes);
    for (Int o = 0; o < panel.outputs; ++o) {
      const float* from = products_ + o * span_;
      for (Int row = 0; row < box_.rows; row += Height, from += window_.pitch) {
        const Int target = panel.corner + o * dst.channel + row * dst.row;
        // A store as wide as a cache line usually straddles two, and stalls if they are missing.
        for (Int r = 0; kLanes == 16 && r < min(Height, box_.rows - row); ++r) {
          prefetch_items<true>(static_cast<float*>(dst.data), target + r * dst.row,
                               box_.columns + kLanes);
        }
        write_band({from, kLanes, target, kLanes, box_.columns / kLanes, rest > 0, rest,
                    min(Height, box_.rows - row)},
                   splat(panel.bias[o]), finish);
      }
    }
  }

  template <class Finish>
  __attribute__((noinline)) void write_interleaved(const Panel& panel, const Finish& finish) const {
    const View& dst = a_.epilogue.dst;
    const float* from = products_;
    for (Int row = 0; row < box_.rows; row += Height) {
      for (Int o = 0; o < panel.outputs; o += kLanes) {
        const int count = lanes_of(panel.outputs - o);
        const Int whole = count == kLanes ? box_.columns : 0;
        write_band({from + o, kInterleavedOutputs, panel.corner + row * dst.row + o, dst.column,
                    whole, box_.columns - whole, count, min(Height, box_.rows - row)},
                   load(panel.bias + o, count), finish);
      }
      from += window_.pitch * kInterleavedOutputs;
    }
  }

  // A row of vectors, each of which becomes a column of `rows` outputs.
  struct ProductRow {
    const float* from;
    Int from_step, target, target_step;
    Int whole, ragged;  // vectors; the ragged ones have `lanes`
    int lanes;
    Int rows;
  };

  template <class Finish>
  CONVSERVE_INLINE void write_band(ProductRow b, Vec bias, const Finish finish) const {
    const Int point_step = panel_width(a_) * span_, row_step = a_.epilogue.dst.row;
    const auto column = [&](auto put) CONVSERVE_LAMBDA {
      Vec points[Points];
      unroll<Points>([&](int i) CONVSERVE_LAMBDA { points[i] = load(b.from + i * point_step); });
      points[1] += bias;  // every output takes the point 1 once
      DestinationStep<Points, Height>::apply(points, [&](int row, Vec v) CONVSERVE_LAMBDA {
        if (row < b.rows) put(b.target + row * row_step, v);
      });
      b.from += b.from_step;
      b.target += b.target_step;
    };
    for (Int i = 0; i < b.whole; ++i) column(finish);
    for (Int i = 0; i < b.ragged; ++i) {
      column([&](Int target, Vec v) CONVSERVE_LAMBDA { finish(target, v, b.lanes); });
    }
  }

  const DirectArguments& a_;
  const Geometry& g_;
  Box box_;
  Int bands_;
  PhasedWindow window_;
  Int plane_, pixels_, spectrum_, span_, taps_;
  float *spectra_, *products_;
  std::int32_t* offsets_;
  float* zeros_;
  Int before_, inside_;  // columns of padding, then of the image
  bool in_place_;
};

struct Arguments {
  DirectArguments share;
  const float* direct_weight;  // as direct.cpp takes them
  CONVSERVE_FIELDS(share, direct_weight)
};

template <class StagedBox>
void winograd(const Arguments& a, Task task) {
  if (run_share<StagedBox>(a.share, task)) return;
  DirectArguments again = a.share;
  again.weight = a.direct_weight;
  direct(again, task);
}

template <class StagedBox>
Workspace workspace(const Arguments& a) {
  return {max(share_workspace<StagedBox>(a.share).scratch, direct_workspace(a.share).scratch)};
}

#define FORM(points, height)                                                                    \
  CONVSERVE_KERNEL("direct_winograd_" #points "_" #height, winograd<BandedBox<points, height>>, \
                   workspace<BandedBox<points, height>>);                                       \
  CONVSERVE_FIGURES("direct_winograd_forms", points, height)

FORM(6, 4);
FORM(8, 4);
FORM(8, 5);
FORM(8, 6);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
