// Applies one filter to one box of a float image, band by band.
#pragma once

#include "common/window.h"
#include "stencil/walk.h"

namespace convserve::CONVSERVE_ISA {

// The shape of a filter, and of the float images that it reads and writes. Steps are in items.
struct StencilShape {
  Axis y, x;
  Int depth;  // input channels that are summed
  Int pixel;  // items in a pixel: 1, or all the channels of nhwc
  Int in_channel, in_row, out_row;
};

// After how many vectors along a row the channels fall into the same lanes again.
CONVSERVE_INLINE Int weight_period(Int pixel) { return pixel / min(pixel & -pixel, kLanes); }

CONVSERVE_ENUM(StencilLoop, tall, brief, walk)

struct StencilOptions {
  StencilLoop loop;
  Int channels;  // of an nhwc pixel to take at a time, so that their weights stay in L1
  CONVSERVE_FIELDS(loop, channels)
};

class Stencil {
 public:
  Stencil(const StencilShape& shape, const Box& box, const StencilOptions& options, Int form,
          float low, float high, Scratch& scratch)
      : shape_(shape),
        box_(box),
        input_(input_box(shape.y, shape.x, box)),
        channels_(min(options.channels, shape.pixel)),
        loop_(options.loop),
        form_(sweep_form(form)) {
    const Axis& x = shape.x;
    CONVSERVE_EXPECT(form_.spread == (shape.pixel == 1 && x.stride == 2 ? 2 : 1));
    CONVSERVE_EXPECT(form_.height == 1 ||
                     (form_.height == shape.y.taps && shape.y.dilation == 1 &&
                      form_.stride == shape.y.stride && fan_in() <= kLongestSum));
    const bool flat = channels_ == shape.pixel && x.stride == form_.spread;
    sweep_ = {.runs = flat ? 1 : box.columns,
              .run_step = x.stride * shape.pixel,
              .out_run_step = shape.pixel,
              .count = flat ? box.columns * shape.pixel : channels_,
              .origin = input_.left * shape.pixel,
              .length = x.size * shape.pixel,
              .passes = shape.depth * shape.y.taps / form_.height,
              .taps = x.taps,
              .tap_step = x.dilation * shape.pixel,
              .period = weight_period(shape.pixel) * (fan_in() + 1) * kLanes,
              .low = low,
              .high = high};
    lines_ = scratch.take<const float*>(shape.depth * shape.y.taps * 2 * kTallestBand);
    spare_row_ = take_with_slack<float>(scratch, box.columns * shape.pixel);
    zeros_ = take_with_slack<float>(scratch, round_up(input_.columns * shape.pixel, kLanes));
  }

  void start() const {
    if (input_.top < 0 || input_.top + input_.rows > shape_.y.size) {
      write_zeros(zeros_, input_.columns * shape_.pixel + kSlack);
    }
  }

  // Lays out plain [pixel][depth][down][across] weights and their bias, which may be null.
  void spread(const float* weights, const float* bias, float* to) const {
    const Int pixel = shape_.pixel, fan_in = this->fan_in();
    if (pixel == 1) {
      spread_vector(to, bias ? splat(*bias) : zero(), [&](Int i) { return splat(weights[i]); });
      return;
    }
    for (Int first = 0; first < weight_period(pixel) * kLanes; first += kLanes) {
      Int channels[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) channels[lane] = (first + lane) % pixel;
      const auto gather = [&](const float* from, Int step) {
        Vec v{};
        for (int lane = 0; lane < kLanes; ++lane) v[lane] = from[channels[lane] * step];
        return v;
      };
      spread_vector(to + first * (fan_in + 1), bias ? gather(bias, 1) : zero(),
                    [&](Int i) { return gather(weights + i, fan_in); });
    }
  }

  // `image` points to the input's pixel (0, 0), and `output` to the box's first pixel.
  void apply(const float* weights, const float* image, float* output) const {
    if (loop_ == StencilLoop::walk) return walk(weights, image, output);
    for (Int row = 0; row < box_.rows;) {
      const bool tall = loop_ == StencilLoop::tall && box_.rows - row > form_.brief.rows;
      const auto [rows, function] = tall ? form_.tall : form_.brief;
      point_lines(image, row, rows);
      float* outputs[kTallestBand];
      for (Int i = 0; i < rows; ++i) {
        outputs[i] = row + i < box_.rows ? output + (row + i) * shape_.out_row : spare_row_;
      }
      channels_ == shape_.pixel ? function(sweep_, weights, lines_, outputs)
                                : sweep_by_channels(function, weights, outputs, rows);
      row += rows;
    }
  }

 private:
  Int fan_in() const { return shape_.depth * shape_.y.taps * shape_.x.taps; }

  template <class Weight>
  CONVSERVE_INLINE void spread_vector(float* to, Vec bias, Weight weight) const {
    const Int across = shape_.x.taps, block = form_.height * across;
    store(to, bias);
    for (Int first = 0, end = fan_in(); first < end; first += block) {
      for (Int tap = first; tap < first + across; ++tap) {
        for (Int i = tap; i < first + block; i += across) store(to += kLanes, weight(i));
      }
    }
  }

  void walk(const float* weights, const float* image, float* output) const {
    for (Int row = 0, rows; row < box_.rows; row += rows) {
      const Int left = box_.rows - row, stride = shape_.y.stride;
      rows = left <= kWalkRows ? left : min((left + 1) / 2, kWalkRows);
      walk_3x3(sweep_,
               {image, input_.top + row * stride, shape_.y.size, shape_.in_row, stride,
                output + row * shape_.out_row, rows, shape_.out_row},
               weights);
    }
  }

  void sweep_by_channels(SweepFunction function, const float* weights, float** outputs,
                         Int rows) const {
    Sweep part = sweep_;
    for (Int first = 0; first < shape_.pixel; first += channels_, part.origin += channels_) {
      part.count = min(channels_, shape_.pixel - first);
      function(part, weights + first * (fan_in() + 1), lines_, outputs);
      for (Int i = 0; i < rows; ++i) outputs[i] += channels_;
    }
  }

  // Lines that only a band's spare rows need repeat the box's last one.
  void point_lines(const float* image, Int row, Int rows) const {
    const Int stride = shape_.y.stride, size = shape_.y.size, pitch = shape_.in_row;
    const Int count = (rows - 1) * form_.stride + form_.height;
    const Int step = form_.height > 1 ? 1 : stride, last = input_.top + input_.rows - 1;
    const float **lines = lines_, *zeros = zeros_ - sweep_.origin;
    for (Int channel = 0; channel < shape_.depth; ++channel, image += shape_.in_channel) {
      for (Int tap = 0; tap < shape_.y.taps; tap += form_.height) {
        Int y = input_.top + row * stride + tap * shape_.y.dilation;
        if (y >= 0 && y + (count - 1) * step <= min(last, size - 1)) {
          const float* line = image + y * pitch;
#pragma GCC unroll 4
          for (Int i = 0; i < count; ++i, line += step * pitch) *lines++ = line;
          continue;
        }
        for (Int i = 0; i < count; ++i, y += step) {
          const Int at = min(y, last);
          *lines++ = at >= 0 && at < size ? image + at * pitch : zeros;
        }
      }
    }
  }

  StencilShape shape_;
  Box box_, input_;
  Int channels_;
  StencilLoop loop_;
  const SweepForm& form_;
  Sweep sweep_;
  const float** lines_;
  float *spare_row_, *zeros_;
};

}  // namespace convserve::CONVSERVE_ISA
