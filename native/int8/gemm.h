// Convolution as a product of staged pixels and packed weights, for any multiplying instruction.
//
// weights  [group][panel][depth / kGroup][kPanel][kGroup]. With weight zero points, a panel of ones
//          follows the last; then 64 spare bytes. Depth runs over a window's rows, columns and
//          channels; each run that is contiguous in the patch is padded with zeros to a multiple of
//          kStep.
//
// A Dot has the types Item and Weight; kGroup and kStep; kRows, the pixels in a tile, and kRowStep,
// by which the last tile may shrink; kTurn, the depth between two prefetches; and
//   multiply<Rows>(sums, starts, pixels, runs, weights, ahead)
// It may also have multiply_narrow, for a NarrowTile, which is then preferred.
// With kUnfolds it reads blocks of kRowStep windows that are evenly spaced. They are unfolded to
// make them so, unless the patch's own are.
// A Dot object lasts for a task.
#pragma once

#include "int8/edges.h"

namespace convserve::CONVSERVE_ISA {

// The stretches of a patch that make up one window.
struct Runs {
  const Int* offsets;
  Int count, length;
  Int gap = 0;      // weights to pass over after each
  Int spacing = 0;  // of a block's windows
};

// Fetches the next panel's weights a little at a time while all of this panel's tiles are made.
struct Prefetcher {
  std::uintptr_t address, step;
  Int lines;  // in a turn's share

  // `bytes` is what the loop that calls `advance` reads in one turn.
  Prefetcher(const void* next, Int bytes, Int tiles)
      : address(reinterpret_cast<std::uintptr_t>(next)),
        step(min(64, ceil_div(bytes, tiles))),
        lines(ceil_div(ceil_div(bytes, tiles), 64)) {}

  CONVSERVE_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

template <int Rows>
CONVSERVE_INLINE void start_sums(Tile<Rows>& sums, const std::uint32_t* starts) {
  Finisher{nullptr, starts, nullptr, Shorts{}}.start(sums);
}

template <class Dot>
class Gemm {
  using Item = typename Dot::Item;
  using Weight = typename Dot::Weight;

 public:
  Gemm(const Layer& layer, Scratch& scratch)
      : a_(layer),
        g_(layer.geometry),
        results_(layer, scratch),
        list_(layer.rows * round_up(layer.columns, Dot::kUnfolds ? Dot::kRowStep : 1) + kSpare,
              scratch),
        edges_(layer.skips_edges ? 2 * (layer.rows + layer.columns) : 0, scratch) {
    const bool joined = g_.x.dilation == 1, lone_tap = g_.y.taps * g_.x.taps == 1;
    runs_.count = g_.y.taps * (joined ? 1 : g_.x.taps);
    run_ = g_.channels * (joined ? g_.x.taps : 1);
    runs_.length = round_up(run_, Dot::kStep);
    depth_ = Dot::kUnfolds ? round_up(runs_.count * run_, Dot::kStep) : runs_.count * runs_.length;
    in_blocks_ = Dot::kUnfolds && !lone_tap && g_.y.stride * g_.x.stride == 1 &&
                 g_.channels % Dot::kStep == 0;
    unfolds_ = Dot::kUnfolds && !lone_tap && !in_blocks_;
    pixel_ = Dot::kUnfolds && lone_tap ? depth_ : g_.channels;
    in_place_ = std::is_same_v<Item, Code> && !Dot::kUnfolds && lone_tap && run_ == runs_.length &&
                a_.src.channel == 1 && is_inside(g_.y) && is_inside(g_.x);
    runs_.spacing = pixel_;
    runs_.offsets = offsets_ = scratch.take<Int>(runs_.count);
    const Int pixels = Patch(g_, {0, 0, a_.rows, a_.columns}).pixels();
    const Int spare = Dot::kUnfolds && !unfolds_ ? Dot::kRows : 0;
    patch_ = scratch.take<Item>(in_place_ ? 0 : (pixels + spare) * pixel_ + kStagingSlack);
    windows_ = scratch.take<Item>(unfolds_ ? (a_.rows * a_.columns + Dot::kRows) * depth_ : 0);
  }

  static void run(const Layer& layer, Task task) {
    Scratch scratch(task);
    Gemm(layer, scratch).make(Work(layer, task.index));
  }

 private:
  static constexpr int kSpare = max(Dot::kRows, kLanes / 2);

  static constexpr bool kHasNarrow = requires { &Dot::multiply_narrow; };

  // Pixels that have the same runs.
  struct Pixels {
    const Item* origin;
    const Int *sources, *places;
    Int count;
    Runs runs;
  };

  static bool is_inside(const Axis& axis) {
    return !axis.pad && (axis.out_size - 1) * axis.stride < axis.size;
  }

  void make(const Work& work) {
    const Item* pixels = gather(work);
    const Dot dot;
    const Int size = depth_ * kPanel;
    const Int count =
        Dot::kUnfolds && in_blocks_ ? list_blocks(work.box) : work.box.rows * work.box.columns;
    Pixels inner{pixels, list_.sources, list_.places, count, runs_};
    Int on_edges[kEdges] = {};
    if (a_.skips_edges) {
      const Int unit = kHasNarrow ? kNarrowRows : Dot::kRowStep;
      inner.count =
          take_edges(g_, work.box, g_.channels % Dot::kStep == 0, unit, list_, edges_, on_edges);
      list_.repeat_last(inner.count, kSpare);
    }
    const auto* weights = static_cast<const Weight*>(a_.weights);
    const Weight* panel = weights + (work.group * a_.group_panels() + work.first_panel) * size;
    for (Int i = 0; i < work.panels; ++i, panel += size) {
      const Finisher finisher = results_.finisher(work, i);
      Prefetcher ahead(panel + size, Dot::kTurn * kPanel * sizeof(Weight),
                       ceil_div(count, Dot::kRows));
      multiply(dot, inner, panel, finisher, ahead);
      if (inner.count < count) multiply_edges(dot, pixels, on_edges, panel, finisher, ahead);
    }
    if (a_.weight_zeros) {
      const Weight* ones = weights + g_.groups * a_.group_panels() * size;
      Prefetcher ahead(ones, 0, 1);
      multiply(dot, inner, ones, results_.totals_finisher(), ahead);
    }
    results_.flush(work);
  }

  // Sets the runs and the list of pixels, and returns what their offsets count from.
  const Item* gather(const Work& work) {
    const Box& box = work.box;
    const Channels channels{work.image, work.group * g_.channels, g_.channels};
    if (in_place_) {
      const Int down = g_.y.stride * a_.src.row, across = g_.x.stride * a_.src.column;
      offsets_[0] = 0;
      list_.fill(box, down, across, results_, kSpare);
      return static_cast<const Item*>(a_.src.data) + work.image * a_.src.image + box.top * down +
             box.left * across + channels.first;
    }
    const Patch patch(g_, box);
    stage(a_.src, g_, channels, patch, a_.coding->zeros[0], patch_, pixel_);
    const Int row = patch.x.count * pixel_, across = runs_.count / g_.y.taps;
    for (Int i = 0; i < runs_.count; ++i) {
      offsets_[i] = i / across * g_.y.dilation * row + i % across * g_.x.dilation * pixel_;
    }
    if (Dot::kUnfolds && in_blocks_) return patch_;
    list_.fill(box, patch.y.stride * row, patch.x.stride * pixel_, results_, kSpare);
    if constexpr (Dot::kUnfolds) {
      const Int count = box.rows * box.columns;
      if (unfolds_) return run_ <= kBytes / 2 ? unfold<kBytes / 2>(count) : unfold<kBytes>(count);
    }
    return patch_;
  }

  // Blocks run on from one row of the patch into the next. Each starts at a pixel of the box, and
  // those in the margin repeat the last place, like a tile's spare rows. Returns the list's length.
  Int list_blocks(const Box& box) const {
    const Int width = Patch(g_, box).x.count;
    Int count = 0;
    for (Int y = 0, x = 0; y < box.rows;) {
      list_.sources[count] = (y * width + x) * pixel_;
      for (Int i = 0, place = 0; i < Dot::kRowStep; ++i) {
        if (x < box.columns && y < box.rows) place = results_.place(y, x);
        list_.places[count++] = place;
        if (++x == width) x = 0, ++y;
      }
      if (x >= box.columns) x = 0, ++y;
    }
    return count;
  }

  // Whole pieces overshoot into the next run, and in the end into the next window.
  template <int Piece>
  const Item* unfold(Int count) {
    using Items = typename VectorOf<Item, Piece>::Type;
    const Int runs = runs_.count, run = run_, depth = depth_, *const offsets = offsets_;
    for (Int p = 0; p < count; ++p) {
      const Item* const from = patch_ + std::exchange(list_.sources[p], p * depth);
      Item* to = windows_ + p * depth;
      for (Int i = 0; i < runs; ++i, to += run) {
        const Item* const first = from + offsets[i];
        for (Int at = 0; at < run; at += Piece) store_as(to + at, load_as<Items>(first + at));
      }
    }
    runs_ = {offsets_, 1, depth_, 0, depth_};
    return windows_;
  }

  void multiply_edges(const Dot& dot, const Item* origin, const Int (&counts)[kEdges],
                      const Weight* panel, Finisher finisher, Prefetcher& ahead) const {
    const Int tap = g_.channels;
    const Runs rows{offsets_, runs_.count - 1, runs_.length};
    const Runs columns{offsets_, runs_.count, runs_.length - tap, tap * kPanel};
    for (Int edge = 0, first = 0; edge < kEdges; first += counts[edge++]) {
      Pixels some{origin + (edge == kLeft) * tap, edges_.sources + first, edges_.places + first,
                  counts[edge], edge == kTop || edge == kBottom ? rows : columns};
      some.runs.offsets += edge == kTop;
      const Int skipped = edge == kTop ? runs_.length : edge == kLeft ? tap : 0;
      finisher.starts += g_.groups * a_.group_panels() * kPanel;
      if (some.count) multiply(dot, some, panel + skipped * kPanel, finisher, ahead);
    }
  }

  __attribute__((noinline)) void multiply(const Dot& dot, const Pixels& given,
                                          const Weight* weights, const Finisher& finisher,
                                          Prefetcher& shared) const {
    Prefetcher ahead = shared;
    const Int done = kHasNarrow ? given.count / kNarrowRows * kNarrowRows : 0;
    if constexpr (kHasNarrow) {
      for (Int column = 0; column < kPanel; column += kPanel / 2) {
        const Finisher half = finisher.from_column(column);
        for (Int first = 0; first < done; first += kNarrowRows) {
          NarrowTile sums;
          dot.multiply_narrow(sums, half.starts, given.origin, given.sources + first, given.runs,
                              weights + column * Dot::kGroup, ahead);
          half.finish(sums, given.places + first);
        }
      }
    }
    in_tiles<Dot::kRows, Dot::kRowStep>(
        given.count - done, [&](auto rows, Int first) CONVSERVE_LAMBDA {
          const Item* windows[rows.value];
          unroll<rows.value>([&](auto r) CONVSERVE_LAMBDA {
            windows[r] = given.origin + given.sources[done + first + r];
          });
          Tile<rows.value> sums;
          dot.multiply(sums, finisher.starts, windows, given.runs, weights, ahead);
          finisher.finish(sums, given.places + done + first);
        });
    shared = ahead;
  }

  const Layer& a_;
  const Geometry& g_;
  Results results_;
  PixelList list_, edges_;
  Runs runs_;
  Int* offsets_;
  Int run_, depth_, pixel_;
  bool unfolds_, in_blocks_, in_place_;
  Item *patch_, *windows_;
};

}  // namespace convserve::CONVSERVE_ISA

// Exports the kernel, and the figures that engine/cpu/int8/dots.py reads.
#define CONVSERVE_INT8_GEMM(name, Dot, run)                                               \
  CONVSERVE_KERNEL("int8_gemm_" name, run, scratch_of<Gemm<Dot>, Layer>);                 \
  CONVSERVE_FIGURES("int8_dot_" name, sizeof(Dot::Item), kCentre<Dot::Item>, Dot::kGroup, \
                    Dot::kStep, Dot::kRows, Dot::kRowStep, Dot::kUnfolds)
