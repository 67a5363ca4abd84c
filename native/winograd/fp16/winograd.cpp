// 3x3 Winograd convolution in half arithmetic, into nhwc halves. A line is a cache line's channels.
//
// weight       [line of outputs][point][panel of the line][channel][output in panel]
// transformed  [tile of the block][line of channels][point][channel in line]
// products     [tile of the block][point][output in line]
// task         (block of tiles, part of the lines of outputs)
#include "common/fp16/staging.h"
#include "gemm/fp16/multiply.h"
#include "winograd/fp16/axes.h"
#include "winograd/redo.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr Int kHalfLine = 32;

struct Arguments {
  View src;
  Geometry geometry;
  const Half* weight;
  const Half* bias;
  const float* plain_weight;  // for redo_directly
  const float* float_bias;
  Epilogue epilogue;
  HalfFunction function;
  Int blocks, parts, run_chunks;
  CONVSERVE_FIELDS(src, geometry, weight, bias, plain_weight, float_bias, epilogue, function,
                   blocks, parts, run_chunks)
};

// Neighbouring tiles in one row of tiles.
struct Run {
  Int image, top, left;  // its first output
  Int tile, tiles;       // its first in the block, and how many
};

template <class Y, class X>
class Block {
 public:
  static constexpr int kPoints = Y::kPoints * X::kPoints;
  // Of a tile's line, in halves. It is an odd number of cache lines, to spread over all sets.
  static constexpr Int kLineStride = (kPoints | 1) * kHalfLine;
  static constexpr Int kAdvance = X::kOutputs * X::kStride, kMostStaged = 8;

  static Int across(const Geometry& g) { return ceil_div(g.x.out_size, X::kOutputs); }
  static Int down(const Geometry& g) { return ceil_div(g.y.out_size, Y::kOutputs); }
  static Int all_tiles(const Geometry& g) { return g.batch * down(g) * across(g); }
  static Int tile_stride(const Geometry& g) {
    return (ceil_div(g.channels, kHalfLine) * (kPoints | 1) | 1) * kHalfLine;
  }
  static constexpr Int width_under(Int tiles) { return (tiles - 1) * kAdvance + X::kPoints; }

  struct Buffers {
    Buffers(const Arguments& a, Scratch& scratch) {
      const Geometry& g = a.geometry;
      const Int tiles = ceil_div(all_tiles(g), a.blocks), pixel = round_up(g.channels, kHalfLanes);
      staged = scratch.take<Half>(Y::kPoints * width_under(min(across(g), kMostStaged)) * pixel);
      transformed = scratch.take<Half>(tiles * tile_stride(g));
      products = scratch.take<Half>(tiles * kLineStride);
      chunks = take_offsets(scratch, pixel / kChunk + kHalfLine / kChunk);
      a_rows = take_offsets(scratch, tiles);
      c_rows = take_offsets(scratch, tiles);
    }

    Half *staged, *transformed, *products;
    Offset *chunks, *a_rows, *c_rows;
  };

  Block(const Arguments& arguments, Int task, Scratch& scratch)
      : a_(arguments),
        g_(a_.geometry),
        dst_(a_.epilogue.dst),
        b_(arguments, scratch),
        tiles_(share(all_tiles(g_), task / a_.parts, a_.blocks)),
        lines_(share(ceil_div(g_.out_channels, kHalfLine), task % a_.parts, a_.parts)),
        chunks_(ceil_div(g_.channels, kChunk)),
        tile_stride_(tile_stride(g_)) {
    CONVSERVE_EXPECT(is_nhwc_halves(dst_) && g_.groups == 1 && tiles_.count > 0);
  }

  void run() const {
    write_tables();
    each_run([&](const Run& run) { transform_run(run); });
    bool is_sound = true;
    for (Int line = lines_.first; line < lines_.first + lines_.count; ++line) {
      const Span outputs{line * kHalfLine, min(kHalfLine, g_.out_channels - line * kHalfLine)};
      multiply_line(outputs);
      // An input that is not finite shows in every output channel.
      for (Int i = 0; line == lines_.first && i < tiles_.count; ++i) is_sound &= is_finite_tile(i);
      each_run([&](const Run& run) { finish_run(run, outputs, is_sound); });
    }
  }

 private:
  template <class Body>
  void each_run(Body body) const {
    const Int width = across(g_), height = down(g_);
    for (Int done = 0; done < tiles_.count;) {
      const Int line = (tiles_.first + done) / width, x = (tiles_.first + done) % width;
      const Int count = min(width - x, tiles_.count - done);
      body(Run{line / height, line % height * Y::kOutputs, x * X::kOutputs, done, count});
      done += count;
    }
  }

  void write_tables() const {
    constexpr Int kInLine = kHalfLine / kChunk;
    for (Int i = 0; i < chunks_; i += kInLine) {
      write_offsets(b_.chunks + i, kInLine, i / kInLine * kLineStride, kChunk);
    }
    b_.chunks[chunks_] = 0;
    write_offsets(b_.a_rows, tiles_.count, 0, tile_stride_);
    write_offsets(b_.c_rows, tiles_.count, 0, kLineStride);
  }

  // Tiles that lie inside an input of halves are read in place, and the others are staged.
  void transform_run(const Run& run) const {
    const View& src = a_.src;
    const Int top = run.top * Y::kStride - g_.y.pad, left = run.left * X::kStride - g_.x.pad;
    const Inside inside({left, run.tiles, kAdvance}, g_.x.size - X::kPoints + 1);
    const bool in_place = is_nhwc_halves(src) && g_.channels % kHalfLanes == 0 && top >= 0 &&
                          top + Y::kPoints <= g_.y.size && inside.begin < inside.end;
    const auto staged = [&](Int first, Int end) {
      for (; first < end; first += kMostStaged) {
        const Int count = min(kMostStaged, end - first), pixel = round_up(g_.channels, kHalfLanes);
        const Span columns{left + first * kAdvance, width_under(count)};
        const StagedHalves to{b_.staged, columns.count * pixel, pixel};
        stage_halves(src, g_, {run.image, {top, Y::kPoints}, columns, {0, g_.channels}}, to);
        transform(to, run.tile + first, count);
      }
    };
    if (!in_place) return staged(0, run.tiles);
    staged(0, inside.begin);
    const Int x = left + inside.begin * kAdvance;
    transform({halves_of(src) + run.image * src.image + top * src.row + x * src.column, src.row,
               src.column},
              run.tile + inside.begin, inside.end - inside.begin);
    staged(inside.end, run.tiles);
  }

  __attribute__((noinline)) void transform(StagedHalves from, Int first, Int count) const {
    const Int channels = g_.channels, stride = tile_stride_;
    Half* tile = b_.transformed + first * stride;
    for (; count; --count, from.data += kAdvance * from.pixel, tile += stride) {
      for (Int c = 0; c < channels; c += kHalfLanes) {
        Half* to =
            tile + static_cast<unsigned>(c) / kHalfLine * kLineStride + (c & (kHalfLine - 1));
        const Half* corner = from.data + c;
        asm("" : "+r"(corner));  // or GCC steps a pointer for each input, and runs out of them
        HalfVec rows[Y::kPoints][X::kPoints];
        unroll<X::kPoints>([&](auto j) CONVSERVE_LAMBDA {
          HalfVec column[Y::kPoints], t[Y::kPoints];
          const Half* top = corner + j * from.pixel;
          asm("" : "+r"(top));
          unroll<Y::kPoints>([&](auto i)
                                 CONVSERVE_LAMBDA { column[i] = load_halves(top + i * from.row); });
          Y::source(column, t);
          unroll<Y::kPoints>([&](auto i) CONVSERVE_LAMBDA { rows[i][j] = t[i]; });
        });
        unroll<Y::kPoints>([&](auto i) CONVSERVE_LAMBDA {
          HalfVec t[X::kPoints];
          X::source(rows[i], t);
          unroll<X::kPoints>([&](auto j) CONVSERVE_LAMBDA {
            store_halves(to + (i * X::kPoints + j) * kHalfLine, t[j]);
          });
        });
      }
    }
  }

  void multiply_line(Span outputs) const {
    const Int panel = chunks_ * kChunk * kHalfColumns;
    const auto tiles_of = [&](Int columns) {
      return HalfTiles(b_.a_rows, b_.c_rows, tiles_.count, max(columns, 1), kChunk);
    };
    const HalfTiles tiles[] = {tiles_of(outputs.count), tiles_of(outputs.count - kHalfColumns)};
    const Half* weight = a_.weight + outputs.first / kHalfColumns * kPoints * panel;
    const Offset* const end = b_.chunks + chunks_;
    HalfProduct p{};
    for (Int point = 0; point < kPoints; ++point) {
      p.a = b_.transformed + point * kHalfLine;
      for (Int i = 0; i * kHalfColumns < outputs.count; ++i, weight += panel) {
        p.b = weight;
        p.c = b_.products + point * kHalfLine + i * kHalfColumns;
        p.earlier = nullptr;
        for (p.chunks = b_.chunks; p.chunks != end; p.chunks = p.chunks_end) {
          p.chunks_end = p.chunks + min(a_.run_chunks, end - p.chunks);
          tiles[i].multiply(p);
          p.b += a_.run_chunks * kChunk * kHalfColumns;
          p.earlier = p.c;
        }
      }
    }
  }

  // By the products' bits, since adding them up could overflow.
  bool is_finite_tile(Int tile) const {
    unsigned exponents = 0;
    unroll<kPoints>([&](auto point) CONVSERVE_LAMBDA {
      const Half bits = b_.products[tile * kLineStride + point * kHalfLine];
      exponents |= (static_cast<unsigned>(bits) & 0x7c00) + 0x400;
    });
    return !(exponents & 0x8000);
  }

  void finish_run(const Run& run, Span outputs, bool is_sound) const {
    const Int at = run.image * dst_.image + run.top * dst_.row + run.left * dst_.column;
    const Int rows = min(Y::kOutputs, g_.y.out_size - run.top);
    const Int columns = min(run.tiles * X::kOutputs, g_.x.out_size - run.left);
    const bool has_whole = rows == Y::kOutputs && outputs.count % kHalfLanes == 0;
    const Int whole = has_whole ? columns / X::kOutputs : 0, split = whole * X::kOutputs;
    finish_tiles<true>(run.tile, at + outputs.first, outputs, rows, split);
    finish_tiles<false>(run.tile + whole, at + split * dst_.column + outputs.first, outputs, rows,
                        columns - split);
    for (Int y = 0; y < rows; ++y) {
      map_halves(a_.epilogue.activation, a_.function,
                 {halves_of(dst_) + at + y * dst_.row + outputs.first, dst_.column}, columns,
                 outputs.count);
    }
    for (Int i = 0; !is_sound && i < run.tiles; ++i) {
      const Span part{run.left + i * X::kOutputs, min(X::kOutputs, columns - i * X::kOutputs)};
      if (!is_finite_tile(run.tile + i)) redo({run.image, {run.top, rows}, part, outputs});
    }
  }

  template <bool Whole>
  __attribute__((noinline)) void finish_tiles(Int tile, Int at, Span outputs, Int rows,
                                              Int columns) const {
    const HalfClip clip(a_.epilogue.activation);
    const Int down = dst_.row, across = dst_.column;
    const Half *products = b_.products + tile * kLineStride, *bias = a_.bias + outputs.first;
    const Half* residual = residual_at(a_.epilogue, 0);
    Half* dst = halves_of(dst_);
    for (; columns > 0; columns -= X::kOutputs, products += kLineStride) {
      for (Int c = 0; c < outputs.count; c += kHalfLanes) {
        const int lanes = Whole ? kHalfLanes : half_lanes_of(outputs.count - c);
        HalfVec y[Y::kOutputs * X::kOutputs];
        transform_back(products + c, load_halves(bias + c), y);
        const auto each_output = [&](auto* items, auto body) CONVSERVE_LAMBDA {
          unroll<Y::kOutputs>([&](auto i) CONVSERVE_LAMBDA {
            auto* row = items + at + c + i * down;
            asm("" : "+r"(row));
            unroll<X::kOutputs>([&](auto j) CONVSERVE_LAMBDA {
              if (Whole || (i < rows && j < columns))
                body(row + j * across, y[i * X::kOutputs + j]);
            });
          });
        };
        if (residual) {
          each_output(residual, [&](const Half* from, HalfVec& it)
                                    CONVSERVE_LAMBDA { it += load_halves(from, lanes); });
        }
        clip(y);
        each_output(dst,
                    [&](Half* to, HalfVec it) CONVSERVE_LAMBDA { store_halves(to, it, lanes); });
      }
      at += X::kOutputs * across;
    }
  }

  static CONVSERVE_INLINE void transform_back(const Half* products, HalfVec bias,
                                              HalfVec (&y)[Y::kOutputs * X::kOutputs]) {
    HalfVec rows[Y::kOutputs][X::kPoints];
    unroll<X::kPoints>([&](auto j) CONVSERVE_LAMBDA {
      HalfVec column[Y::kPoints], t[Y::kOutputs];
      unroll<Y::kPoints>([&](auto i) CONVSERVE_LAMBDA {
        column[i] = load_halves(products + (i * X::kPoints + j) * kHalfLine);
      });
      Y::destination(column, t);
      unroll<Y::kOutputs>([&](auto i) CONVSERVE_LAMBDA { rows[i][j] = t[i]; });
    });
    unroll<Y::kOutputs>([&](auto i) CONVSERVE_LAMBDA {
      HalfVec t[X::kOutputs];
      X::destination(rows[i], t);
      unroll<X::kOutputs>([&](auto j) CONVSERVE_LAMBDA { y[i * X::kOutputs + j] = t[j] + bias; });
    });
  }

  // The transforms spread a NaN or an infinity over its tile, so that is summed again directly.
  __attribute__((noinline)) void redo(Patch patch) const {
    const Span outputs = patch.channels;
    for (Int c = 0; c < outputs.count; c += kLine) {
      patch.channels = {outputs.first + c, min(kLine, outputs.count - c)};
      float sums[Y::kOutputs * X::kOutputs * kLine];
      for (float& it : sums) it = kInfinity;
      const Staged staged{sums, X::kOutputs * kLine, kLine};
      redo_directly(a_.src, g_, a_.plain_weight, patch, staged);
      finish_pixels(a_.epilogue, a_.float_bias + patch.channels.first, patch, staged);
    }
  }

  const Arguments& a_;
  const Geometry& g_;
  const View& dst_;
  const Buffers b_;
  const Span tiles_, lines_;
  const Int chunks_, tile_stride_;
};

template <class Form>
void winograd(const Arguments& arguments, Task task) {
  Scratch scratch(task);
  Form(arguments, task.index, scratch).run();
}

using Dense = Block<TwoOutputs, FourOutputs>;
using Strided = Block<TwoStrided, TwoStrided>;
CONVSERVE_KERNEL("winograd_fp16_stride_1", winograd<Dense>, scratch_of<Dense::Buffers, Arguments>);
CONVSERVE_KERNEL("winograd_fp16_stride_2", winograd<Strided>,
                 scratch_of<Strided::Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
