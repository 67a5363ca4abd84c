// Applies one filter to one box of a float image, band by band.
#pragma once

#include "stencil_sweep.h"
#include "window.h"

namespace convserve::CONVSERVE_ISA {

// The shape of a filter, and of the float images that it reads and writes. Steps are in items.
struct StencilShape {
  Axis y, x;
  Int depth;  // input channels that are summed
  Int pixel;  // items in a pixel: 1, or all the channels of nhwc
  Int in_channel, in_row, out_row;
};

// Floats for each weight. The channels repeat, so that a vector may start at any of them.
CONVSERVE_INLINE Int weight_pitch(Int pixel) { return round_up(pixel + kLanes - 1, kLanes); }

struct StencilOptions {
  Int tall;      // whether to use tall bands
  Int channels;  // of an nhwc pixel to take at a time, so that their weights stay in L1
};

class Stencil {
 public:
  Stencil(const StencilShape& shape, const Box& box, const StencilOptions& options, float low,
          float high, Scratch& scratch)
      : shape_(shape),
        box_(box),
        input_(input_box(shape.y, shape.x, box)),
        channels_(min(options.channels, shape.pixel)),
        tall_(options.tall),
        form_(choose_form(shape)) {
    const Axis& x = shape.x;
    const bool flat = channels_ == shape.pixel && x.stride == form_.spread;
    sweep_ = {.runs = flat ? 1 : box.columns,
              .run_step = x.stride * shape.pixel,
              .out_run_step = shape.pixel,
              .count = flat ? box.columns * shape.pixel : channels_,
              .passes = shape.depth * shape.y.taps / form_.height,
              .taps = x.taps,
              .tap_step = x.dilation * shape.pixel,
              .begin = -input_.left * shape.pixel,
              .end = (x.size - input_.left) * shape.pixel,
              .period = shape.pixel,
              .weight_pitch = weight_pitch(shape.pixel),
              .low = low,
              .high = high};
    lines_ = scratch.take<const float*>(shape.depth * shape.y.taps * 2 * kTallBand);
    spare_row_ = scratch.take<float>(box.columns * shape.pixel);
    zeros_ = scratch.take<float>(input_.columns * shape.pixel);
    if (input_.top < 0 || input_.top + input_.rows > shape.y.size) {
      write_zeros(zeros_, input_.columns * shape.pixel + kSlack);
    }
  }

  // Lays out plain [pixel][depth][down][across] weights and their bias, which may be null.
  void spread(const float* weights, const float* bias, float* to) const {
    const Int across = shape_.x.taps, height = form_.height;
    const Int fan_in = sweep_.passes * height * across;
    const auto put = [&, pitch = sweep_.weight_pitch, pixel = shape_.pixel](const float* from,
                                                                            Int step) {
      if (pixel == 1) {
        store(to, splat(*from));
      } else {
        for (Int i = 0; i < pitch; ++i) to[i] = from[i % pixel * step];
      }
      to += pitch;
    };
    constexpr float kNoBias = 0;
    bias ? put(bias, 1) : put(&kNoBias, 0);
    for (const float* end = weights + fan_in; weights < end; weights += height * across) {
      for (Int tap = 0; tap < across; ++tap) {
        for (Int i = 0; i < height; ++i) put(weights + i * across + tap, fan_in);
      }
    }
  }

  // `image` points to the input's pixel (0, 0), and `output` to the box's first pixel.
  void apply(const float* weights, const float* image, float* output) const {
    for (Int row = 0; row < box_.rows;) {
      const bool tall = tall_ && box_.rows - row > kShortBand;
      const Int rows = tall ? kTallBand : kShortBand;
      for (Int first = 0; first < shape_.pixel; first += channels_) {
        point_lines(image + first, row, rows);
        float* outputs[kTallBand];
        for (Int i = 0; i < rows; ++i) {
          outputs[i] =
              row + i < box_.rows ? output + (row + i) * shape_.out_row + first : spare_row_;
        }
        const SweepFunction function = tall ? form_.tall : form_.brief;
        channels_ == shape_.pixel ? function(sweep_, weights, lines_, outputs)
                                  : function(part(first), weights + first, lines_, outputs);
      }
      row += rows;
    }
  }

 private:
  static const SweepForm& choose_form(const StencilShape& s) {
    const bool unrolls = s.y.dilation == 1 && s.depth * s.y.taps * s.x.taps <= kLongestSum;
    return sweep_form(unrolls ? s.y.taps : 1, s.y.stride, s.pixel == 1 && s.x.stride == 2 ? 2 : 1);
  }

  Sweep part(Int first_channel) const {
    Sweep sweep = sweep_;
    sweep.count = min(channels_, shape_.pixel - first_channel);
    sweep.begin -= first_channel;
    sweep.end -= first_channel;
    return sweep;
  }

  // Lines that only a band's spare rows need repeat the box's last one.
  void point_lines(const float* image, Int row, Int rows) const {
    const Int stride = shape_.y.stride, size = shape_.y.size, pitch = shape_.in_row;
    const Int count = (rows - 1) * form_.stride + form_.height;
    const Int step = form_.height > 1 ? 1 : stride, last = input_.top + input_.rows - 1;
    const float **lines = lines_, *zeros = zeros_;
    image += input_.left * shape_.pixel;
    for (Int channel = 0; channel < shape_.depth; ++channel, image += shape_.in_channel) {
      for (Int tap = 0; tap < shape_.y.taps; tap += form_.height) {
        Int y = input_.top + row * stride + tap * shape_.y.dilation;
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
  bool tall_;
  const SweepForm& form_;
  Sweep sweep_;
  const float** lines_;
  float *spare_row_, *zeros_;
};

}  // namespace convserve::CONVSERVE_ISA
