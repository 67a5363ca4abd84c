// Convolution by Fourier transforms of overlapping tiles (overlap-save), at a stride of 1.
//
// The filters are real, so a task takes two boxes of one image as the real and imaginary parts of
// one tile. It takes one group, or all of them if either side is nhwc, whose channels stay
// interleaved. A `linear` tile is one run of a row, folded into rows: turning each value between
// the two passes makes them one long transform.
//
// spectra   [group][block of rows][output][input][column], each a Complex with a row in each lane.
//           Both axes are in bit-reversed order. With `alike`, only one group's
// turns     [block of rows][column], likewise, but with the columns in order; null unless linear
// weight    the filters themselves
#include "fft/butterflies.h"
#include "fft/outliers.h"

namespace convserve::CONVSERVE_ISA::fft {
namespace {

constexpr Int kAhead = 6;  // rows

struct Arguments {
  View src;
  Geometry geometry;
  Epilogue epilogue;
  const float *spectra, *twiddles, *turns, *weight, *bias;
  Int rows, columns;          // of a tile
  Int box_rows, box_columns;  // of the output that it gives
  Int groups;                 // in a task
  Int alike;
  CONVSERVE_FIELDS(src, geometry, epilogue, spectra, twiddles, turns, weight, bias, rows, columns,
                   box_rows, box_columns, groups, alike)

  Int pairs() const { return ceil_div(box_count(geometry, box_rows, box_columns), 2); }
};

// The input's or the output's channels, as planes of [row][column][pixel].
struct Tile {
  Tile(const Arguments& a, const View& view, Int channels)
      : pixel(view.column),
        planes(channels / pixel),
        width(a.columns * pixel),
        pitch(a.turns ? width : odd_lines(width)),
        plane_size(a.rows * pitch),
        imaginary(planes * plane_size + kSlack * 17) {}  // and so in other cache sets

  void take(Scratch& scratch, Int line_count) {
    data = scratch.take<float>(2 * imaginary);
    lines = scratch.take<Complex>(line_count);
  }

  Sequences from_row(Int plane, Int row) const {
    return {data + plane * plane_size + row * pitch, pitch, width, imaginary};
  }

  Int pixel, planes, width, pitch, plane_size, imaginary;
  float* data = nullptr;
  Complex* lines = nullptr;  // [channel][column]: a block of rows, transposed
};

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch)
      : in(a, a.src, a.groups * a.geometry.channels),
        out(a, a.epilogue.dst, a.groups * a.geometry.out_channels),
        row(take_with_slack<float>(scratch, reach(a.geometry.x, a.box_columns))) {
    in.take(scratch, in.planes * in.width);
    if (a.geometry.channels * a.geometry.out_channels == 1 && in.pixel == out.pixel) {
      out = in;
    } else {
      out.take(scratch, out.planes * out.width);
    }
  }

  Tile in, out;
  float* row;
};

// Moves a block of rows to the lines, or for the inverse back.
template <bool Inverse>
__attribute__((noinline)) void transpose_block(const Tile& shared, Int top, Int columns) {
  const Tile tile = shared;
  for (Int plane = 0; plane < tile.planes; ++plane) {
    Complex* const first = tile.lines + plane * columns;
    Complex* const end = first + tile.pixel * columns;
    Complex* line = first;
    float* rows = tile.from_row(plane, top).data;
    for (Int at = 0; at < tile.width; at += kLanes) {
      Complex* places[kLanes];
      unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
        places[i] = line;
        line = end - line > columns ? line + columns : line - (tile.pixel - 1) * columns + 1;
      });
      unroll<2>([&](auto part) CONVSERVE_LAMBDA {
        constexpr auto kPart = part ? &Complex::im : &Complex::re;
        float* corner = rows + at + part * tile.imaginary;
        Vec block[kLanes];
        unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
          block[i] = Inverse ? places[i]->*kPart : load(corner + i * tile.pitch);
        });
        transpose(block);
        unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
          if (Inverse) store(corner + i * tile.pitch, block[i]);
          if (!Inverse) places[i]->*kPart = block[i];
        });
      });
    }
  }
}

template <bool Inverse>
__attribute__((noinline)) void transform_rows(const Sequences& s, Int length, bool whole,
                                              const float* twiddles) {
  whole ? transform<Inverse>(s, length, twiddles) : quarter<Inverse>(s, length, length, twiddles);
}

CONVSERVE_INLINE Sequences sequences_of(Complex* line) {
  return {reinterpret_cast<float*>(line), 2 * kLanes, kLanes, kLanes};
}

// All of a line's transform but its shortest ones.
template <bool Inverse>
__attribute__((noinline)) void quarter_line(const Arguments& a, Complex* line, Int top) {
  const Int length = a.columns;
  const auto turn = [&] {
    const auto* turns = reinterpret_cast<const Complex*>(a.turns) + top / kLanes * length;
    for (Int i = 0; i < length; ++i) line[i] = times<Inverse>(line[i], turns[i]);
  };
  if (a.turns && !Inverse) turn();
  quarter_fully<Inverse>(sequences_of(line), length, a.twiddles);
  if (a.turns && Inverse) turn();
}

// The shortest transforms there and back, around the products with one group's spectra.
// `level` is what to add at the frequency of zero, for each output; null in other blocks of rows.
template <int Length>
__attribute__((noinline)) void multiply(const Arguments& a, Complex* in, Complex* out,
                                        const Complex* spectra, const float* level) {
  const Int length = a.columns, inputs = a.geometry.channels;
  const auto finish = [&](Complex* x, Int first, Int output) CONVSERVE_LAMBDA {
    if (level && first == 0)
      x[0] = x[0] + Complex{load(level + output, 1), load(level + output, 1)};
    shortest<true, Length>(x);
  };
  if (in == out) {
    return each_shortest<Length>(
        sequences_of(in), length, [&](Complex* x, Int first) CONVSERVE_LAMBDA {
          shortest<false, Length>(x);
          unroll<Length>([&](auto i) CONVSERVE_LAMBDA { x[i] = times(x[i], spectra[first + i]); });
          finish(x, first, 0);
        });
  }
  each_shortest<Length>(sequences_of(in), inputs * length,
                        [](Complex* x, Int) CONVSERVE_LAMBDA { shortest<false, Length>(x); });
  for (Int o = 0; o < a.geometry.out_channels; ++o, spectra += inputs * length, out += length) {
    for (Int first = 0; first < length; first += 4) {
      Complex sums[4] = {};
      for (Int at = first; at < inputs * length; at += length) {
        unroll<4>([&](auto i) CONVSERVE_LAMBDA {
          sums[i] = times_plus(in[at + i], spectra[at + i], sums[i]);
        });
      }
      unroll<4>([&](auto i) CONVSERVE_LAMBDA { out[first + i] = sums[i]; });
    }
    each_shortest<Length>(sequences_of(out), length,
                          [&](Complex* x, Int first) CONVSERVE_LAMBDA { finish(x, first, o); });
  }
}

void clear(float* values, Int count) { __builtin_memset(values, 0, count * sizeof(float)); }

class Pair {
 public:
  Pair(const Arguments& a, const Buffers& buffers, Int task)
      : a_(a), g_(a.geometry), in_(buffers.in), out_(buffers.out), row_(buffers.row) {
    const Int shares = g_.groups / a.groups, first = task % a.pairs() * 2;
    image_ = task / a.pairs() / shares;
    group_ = task / a.pairs() % shares * a.groups;
    for (Int part = 0; part < 2; ++part) {
      const bool exists = first + part < box_count(g_, a.box_rows, a.box_columns);
      boxes_[part] = exists ? output_box(g_, a.box_rows, a.box_columns, first + part) : Box{};
    }
  }

  void run() const {
    const bool outliers[2] = {read(0), read(1)};
    convolve(0, a_.rows);
    for (Int part = 0; part < 2; ++part) {
      if (outliers[part]) restore_outliers(part);
      write(part);
    }
  }

 private:
  Int input_plane(Int channel) const {
    return image_ * a_.src.image + (group_ * g_.channels + channel) * a_.src.channel;
  }

  // Returns whether it had outliers. What no window needs is zero.
  bool read(Int part) const {
    float* const data = in_.data + part * in_.imaginary;
    const Box input = boxes_[part].rows ? input_box(g_.y, g_.x, boxes_[part]) : Box{};
    const Int pitch = a_.turns ? in_.plane_size : in_.pitch, used = input.columns * in_.pixel;
    const WindowReader reader(a_.src, g_, input, 1, in_.pixel);
    for (Int plane = 0; plane < in_.planes; ++plane) {
      float* to = data + plane * in_.plane_size;
      reader.read(input_plane(plane), to, pitch, kAhead);
      for (Int i = 0; i < input.rows; ++i) clear(to + i * pitch + used, pitch - used);
      clear(to + input.rows * pitch, in_.plane_size - input.rows * pitch);
    }
    const bool real = a_.src.dtype == Dtype::float32 || a_.src.dtype == Dtype::float16;
    return real && remove_outliers(data, in_.planes * in_.plane_size);
  }

  // Depth first, so that a quarter of the rows goes there and back while it is in the cache.
  void convolve(Int top, Int rows) const {
    const bool last = rows / 4 < kLanes;
    for (Int plane = 0; plane < in_.planes; ++plane) {
      transform_rows<false>(in_.from_row(plane, top), rows, last, a_.twiddles);
    }
    for (Int i = top; i < top + rows; i += last ? kLanes : rows / 4) {
      last ? convolve_across(i) : convolve(i, rows / 4);
    }
    for (Int plane = 0; plane < out_.planes; ++plane) {
      transform_rows<true>(out_.from_row(plane, top), rows, last, a_.twiddles);
    }
  }

  void convolve_across(Int top) const {
    const Int length = a_.columns, filters = g_.channels * g_.out_channels;
    transpose_block<false>(in_, top, length);
    for (Int i = 0; i < a_.groups; ++i) {
      Complex* in = in_.lines + i * g_.channels * length;
      Complex* out = out_.lines + i * g_.out_channels * length;
      const Int block = ((a_.alike ? 0 : group_ + i) * a_.rows + top) / kLanes;
      const auto* spectra = reinterpret_cast<const Complex*>(a_.spectra) + block * filters * length;
      const float* level = top ? nullptr : a_.bias + (group_ + i) * g_.out_channels;
      for (Int c = 0; c < g_.channels; ++c) quarter_line<false>(a_, in + c * length, top);
      with_shortest(length, [&](auto n) { multiply<n>(a_, in, out, spectra, level); });
      for (Int c = 0; c < g_.out_channels; ++c) quarter_line<true>(a_, out + c * length, top);
    }
    transpose_block<true>(out_, top, length);
  }

  void restore_outliers(Int part) const {
    const Int taps = g_.y.taps * g_.x.taps;
    for (Int o = 0; o < a_.groups * g_.out_channels; ++o) {
      float* data = out_.data + part * out_.imaginary + (out_.pixel > 1 ? o : o * out_.plane_size);
      const float* filters = a_.weight + (group_ * g_.out_channels + o) * g_.channels * taps;
      for (Int c = 0; c < g_.channels; ++c) {
        add_outliers(a_.src, g_, input_plane(o / g_.out_channels * g_.channels + c),
                     filters + c * taps, boxes_[part], {data, out_.pitch, out_.pixel}, row_);
      }
    }
  }

  void write(Int part) const {
    const View& dst = a_.epilogue.dst;
    const Box& box = boxes_[part];
    for (Int plane = 0; plane < out_.planes; ++plane) {
      float* sums = out_.data + part * out_.imaginary + plane * out_.plane_size;
      const Int corner = image_ * dst.image + (group_ * g_.out_channels + plane) * dst.channel +
                         box.top * dst.row + box.left * dst.column;
      for (Int i = 0; i < box.rows; ++i) {
        if (i + kAhead < box.rows) {
          with_items(dst.data, dst.dtype, [&](auto* items) {
            prefetch_items<true>(items, corner + (i + kAhead) * dst.row, box.columns * out_.pixel);
          });
        }
        finish_run(a_.epilogue, sums + i * out_.pitch, corner + i * dst.row, 1,
                   box.columns * out_.pixel);
      }
    }
  }

  const Arguments& a_;
  const Geometry& g_;
  const Tile &in_, &out_;
  float* row_;
  Int image_, group_;
  Box boxes_[2];
};

void convolve(const Arguments& a, Task task) {
  CONVSERVE_EXPECT(min(a.rows, a.columns) >= 16);
  CONVSERVE_EXPECT(a.groups == a.geometry.groups || a.src.column * a.epilogue.dst.column == 1);
  Scratch scratch(task);
  const Buffers buffers(a, scratch);
  Pair(a, buffers, task.index).run();
}

CONVSERVE_KERNEL("fft", convolve, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::fft
