// Depthwise, separable and few-output convolution, on the caller's own layout.
//
// Float input is read, and plain output written, where it lies. Other types, mixed layouts and
// padding that is not zeros pass through scratch one box at a time, which stays in the cache.
//
// weight  [output][channel][down][across], or with `is_spread` as Stencil::spread leaves it
// across  null, or for a separable filter [output][across]; `weight` then is [output][down]
// task    one box of some planes. A plane is a group of one image, or with `pixel` > 1 a whole
//         nhwc image
#include "stencil/stencil.h"

#include <initializer_list>
#include <optional>

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  View src;
  Geometry geometry;
  const float *weight, *across, *bias;
  Int is_spread;
  Epilogue epilogue;
  Int pixel, box_rows, box_columns, planes;
  StencilOptions options;
  Int across_form, form;  // of a separable filter's first pass, and of the last or only one
  Int reads_in_place;
  CONVSERVE_FIELDS(src, geometry, weight, across, bias, is_spread, epilogue, pixel, box_rows,
                   box_columns, planes, options, across_form, form, reads_in_place)
};

// What stays the same from one plane of a task to the next.
class BoxFilter {
 public:
  BoxFilter(const Arguments& a, const Box& box, bool staged, Scratch& scratch)
      : a_(a),
        g_(a.geometry),
        box_(box),
        input_(input_box(g_.y, g_.x, box)),
        in_place_(a.epilogue.is_plain() && !a.epilogue.residual &&
                  a.epilogue.dst.column == a.pixel),
        window_pitch_(round_up(input_.columns * a.pixel, kLanes)),
        pitch_(round_up(box.columns * a.pixel, kLanes)),
        window_(staged ? take_with_slack<float>(scratch, g_.channels * input_.rows * window_pitch_)
                       : nullptr),
        sums_(in_place_ ? nullptr : take_with_slack<float>(scratch, box.rows * pitch_)),
        between_(a.across ? take_with_slack<float>(scratch, input_.rows * pitch_) : nullptr),
        weights_(take_with_slack<float>(scratch, a.is_spread ? 0 : spread_floats())),
        first_pass_(first_pass(scratch)),
        last_pass_(last_pass(scratch)) {}

  void start() const {
    if (first_pass_) first_pass_->start();
    last_pass_.start();
  }

  void run(Int image, Int group) const {
    const Int plane = image * a_.src.image + group * g_.channels * a_.src.channel;
    const float* source = window_ ? stage(plane) : a_.src.floats() + plane;
    for (Int i = 0; i < g_.out_channels; ++i) filter(source, image, group * g_.out_channels + i);
  }

 private:
  Int spread_floats() const {
    const Int taps = a_.across ? max(g_.y.taps, g_.x.taps) : g_.y.taps * g_.x.taps;
    return (g_.channels * taps + 1) * weight_period(a_.pixel) * kLanes;
  }

  // As seen from the input, or from the window that holds its box.
  StencilShape shape() const {
    const Int out_row = in_place_ ? a_.epilogue.dst.row : pitch_;
    StencilShape s{g_.y, g_.x, g_.channels, a_.pixel, a_.src.channel, a_.src.row, out_row};
    if (window_) {
      s.y.size = input_.rows;
      s.y.pad += input_.top;
      s.x.size = input_.columns;
      s.x.pad += input_.left;
      s.in_channel = input_.rows * window_pitch_;
      s.in_row = window_pitch_;
    }
    return s;
  }

  // Of a separable filter: along each of the padded input's rows that the box needs.
  std::optional<Stencil> first_pass(Scratch& scratch) const {
    if (!a_.across) return {};
    StencilShape s = shape();
    s.y.taps = s.y.stride = 1;
    s.out_row = pitch_;
    const Box rows{box_.top * g_.y.stride, box_.left, input_.rows, box_.columns};
    return Stencil(s, rows, a_.options, a_.across_form, -kInfinity, kInfinity, scratch);
  }

  Stencil last_pass(Scratch& scratch) const {
    StencilShape s = shape();
    if (a_.across) {
      s.y.size = input_.rows;
      s.y.pad = box_.top * s.y.stride;
      s.x = {box_.columns, box_.columns, 1, 1, 1, box_.left};
      s.in_row = pitch_;
    }
    const Activation& clip = a_.epilogue.activation;
    return Stencil(s, box_, a_.options, a_.form, in_place_ ? clip.low() : -kInfinity,
                   in_place_ ? clip.high() : kInfinity, scratch);
  }

  const float* stage(Int plane) const {
    const WindowReader reader(a_.src, g_, input_, 1, a_.pixel);
    for (Int i = 0; i < g_.channels; ++i) {
      reader.read(plane + i * a_.src.channel, window_ + i * input_.rows * window_pitch_,
                  window_pitch_);
    }
    return window_;
  }

  void filter(const float* source, Int image, Int output) const {
    if (first_pass_) {
      first_pass_->spread(a_.across + output * g_.x.taps, nullptr, weights_);
      first_pass_->apply(weights_, source, between_);
      source = between_;
    }
    const Int fan_in = g_.channels * g_.y.taps * (a_.across ? 1 : g_.x.taps);
    if (!a_.is_spread) last_pass_.spread(a_.weight + output * fan_in, a_.bias + output, weights_);
    const View& dst = a_.epilogue.dst;
    const Int corner =
        image * dst.image + output * dst.channel + box_.top * dst.row + box_.left * dst.column;
    last_pass_.apply(a_.is_spread ? a_.weight : weights_, source,
                     in_place_ ? dst.floats() + corner : sums_);
    if (in_place_) return a_.epilogue.map(corner, dst.row, box_.rows, box_.columns * a_.pixel);
    for (Int row = 0; row < box_.rows; ++row) {
      finish_run(a_.epilogue, sums_ + row * pitch_, corner + row * dst.row, dst.column / a_.pixel,
                 box_.columns * a_.pixel);
    }
  }

  const Arguments& a_;
  const Geometry& g_;
  Box box_, input_;
  bool in_place_;
  Int window_pitch_, pitch_;
  float *window_, *sums_, *between_, *weights_;
  std::optional<Stencil> first_pass_;
  Stencil last_pass_;
};

// Vectors at a row's ends reach into its neighbours, which the tensor's outermost rows lack.
bool needs_staging(const Arguments& a, const Box& input, Int plane) {
  const Geometry& g = a.geometry;
  if (!a.reads_in_place) return true;
  if (g.padding != PaddingMode::zeros &&
      (min(input.top, input.left) < 0 || input.top + input.rows > g.y.size ||
       input.left + input.columns > g.x.size)) {
    return true;
  }
  if (a.pixel % kLanes == 0) return false;
  const Int items = a.pixel > 1 ? a.src.image : g.channels * g.y.size * a.src.row;
  const Int before = plane * items + max(input.top, 0) * a.src.row;
  const Int after = g.batch * a.src.image - (plane + 1) * items +
                    max(g.y.size - input.top - input.rows, 0) * a.src.row;
  return min(before, after) < kSlack;
}

// Of the task's planes, from `plane` on.
void filter_box(const Arguments& a, const Box& box, Int plane, Task task) {
  const Geometry& g = a.geometry;
  const Box input = input_box(g.y, g.x, box);
  const Int groups = a.pixel > 1 ? 1 : g.groups;
  const Int end = min(plane + a.planes, g.batch * groups);
  for (Int image = plane / groups, group = plane % groups; plane < end;) {
    const bool staged = needs_staging(a, input, plane);
    Scratch scratch(task);
    const BoxFilter filter(a, box, staged, scratch);
    filter.start();
    do {
      filter.run(image, group);
      if (++group == groups) group = 0, ++image;
    } while (++plane < end && needs_staging(a, input, plane) == staged);
  }
}

// The columns at which a wide box is cut, so that only its ends are staged with their padding.
struct Cuts {
  Cuts(const Arguments& a, const Box& box) : at{0, 0, box.columns, box.columns} {
    const Axis& x = a.geometry.x;
    if (!a.reads_in_place || a.geometry.padding == PaddingMode::zeros) return;
    const Box input = input_box(a.geometry.y, x, box);
    const Int first = round_up(ceil_div(max(-input.left, 0), x.stride), kLanes);
    const Int last = ceil_div(max(input.left + input.columns - x.size, 0), x.stride);
    const Int end = last ? (box.columns - last) / kLanes * kLanes : box.columns;
    if ((end - first) * a.pixel >= 32 * kLanes) at[1] = first, at[2] = end;
  }

  Int at[4];
};

void stencil(const Arguments& a, Task task) {
  const Int boxes = box_count(a.geometry, a.box_rows, a.box_columns);
  const Box box = output_box(a.geometry, a.box_rows, a.box_columns, task.index % boxes);
  CONVSERVE_EXPECT(a.pixel == 1 || (a.src.column == a.pixel && a.epilogue.dst.column == a.pixel));
  const Cuts cuts(a, box);
  for (const int i : {1, 0, 2}) {  // the middle brings the ends' input into the cache
    const Box part{box.top, box.left + cuts.at[i], box.rows, cuts.at[i + 1] - cuts.at[i]};
    if (part.columns) filter_box(a, part, task.index / boxes * a.planes, task);
  }
}

Workspace workspace(const Arguments& a) {
  const bool may_stage =
      !a.reads_in_place || a.pixel % kLanes || a.geometry.padding != PaddingMode::zeros;
  Scratch counted;
  const BoxFilter filter(a, output_box(a.geometry, a.box_rows, a.box_columns, 0), may_stage,
                         counted);
  return {counted.used()};
}

CONVSERVE_KERNEL("stencil", stencil, workspace);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
