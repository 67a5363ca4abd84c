// Winograd convolution, vectorised across channels. cpu/winograd/layout.py explains phases,
// cells and terms.
//
// weight       [group][panel][point][the point's terms][output in panel]
// bias         [group][panel][output in panel]
// transformed  [point][tile of the block][phase][channel]
// products     [panel of the chunk][tile of the block][point][output in panel]
// strip        [point row][column][channel]: a run of cells between its two transforms
//
// "winograd" runs all three stages on a block of tiles while it is in the cache. If the layer
// has too few blocks to share out, "winograd_source" runs first and the output channels are shared.
#include "common/pixels.h"
#include "common/window.h"
#include "gemm/multiply.h"
#include "winograd/redo.h"
#include "winograd/transforms.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Tiling {
  Int outputs, points;
  Int phases, phase_step;
  Int cells;
  CONVSERVE_FIELDS(outputs, points, phases, phase_step, cells)
};

struct Terms {
  std::int32_t first, count;
  std::int32_t longest_sum;  // 0 to sum them as a tree
};

struct Arguments {
  View src;
  Geometry geometry;
  const float* weight;
  const float* bias;
  const Terms* terms;         // for each point
  const float* plain_weight;  // for redo_directly
  Epilogue epilogue;
  Tiling y, x;
  Int term_count;  // over all points
  Int blocks, run_cells, chunk_panels;
  float* shared;  // every block's `transformed`, or null if each task makes its own
  Int parts;      // a block's tasks, which share its channels
  CONVSERVE_FIELDS(src, geometry, weight, bias, terms, plain_weight, epilogue, y, x, term_count,
                   blocks, run_cells, chunk_panels, shared, parts)

  Int points() const { return y.points * x.points; }
  Int cells() const { return geometry.batch * y.cells * geometry.y.dilation * x.cells; }
};

// In floats, for the largest block.
struct Layout {
  explicit Layout(const Arguments& a) {
    const Geometry& g = a.geometry;
    const Int tiles = ceil_div(a.cells(), a.blocks) * g.x.dilation;
    const Int columns =
        (a.run_cells * a.x.outputs * g.x.stride + a.x.phases * (a.x.points - a.x.outputs + 1)) *
        g.x.dilation;
    const Int depth =
        round_up(a.y.phases * a.x.phases * g.channels + (-g.channels & (kLanes - 1)), kLanes);
    // A tile's rows at multiples of 256 floats would share too few cache sets.
    tile_stride = depth >= 256 ? odd_lines(depth) : depth;
    point_stride = odd_lines(tiles * tile_stride);
    product_stride = odd_lines(a.points() * kPanel);
    strip = a.y.points * (columns + 1) * max(kLine, kPanel);
    products = a.chunk_panels * tiles * product_stride;
    transformed = a.points() * point_stride;
  }

  Int tile_stride, point_stride;  // of `transformed`
  Int product_stride;             // between tiles
  Int strip, products, transformed;
};

struct Buffers {
  Buffers(const Arguments& a, const Layout& layout, bool multiplies, Scratch& scratch)
      : strip(scratch.take<float>(layout.strip)),
        products(scratch.take<float>(multiplies ? layout.products : 0)),
        transformed(scratch.take<float>(a.shared ? 0 : layout.transformed)) {}

  float *strip, *products, *transformed;
};

template <bool Multiplies>
Workspace workspace(const Arguments& a) {
  const Layout layout(a);
  Scratch counted;
  const Buffers buffers(a, layout, Multiplies, counted);
  const Int blocks = a.shared ? a.geometry.groups * a.blocks : 0;
  return {counted.used(), blocks * layout.transformed * static_cast<Int>(sizeof(float))};
}

// Neighbouring cells in one row of tiles.
struct Run {
  Int image, top, left;  // its first output
  Int cells;
  Int tile;  // its first, in the block
};

class TileBlock {
 public:
  TileBlock(const Arguments& arguments, Task task, bool multiplies, Scratch& scratch)
      : a_(arguments), g_(arguments.geometry), l_(arguments) {
    const Int block = task.index / a_.parts;
    part_ = task.index % a_.parts;
    group_ = block / a_.blocks;
    cells_ = share(a_.cells(), block % a_.blocks, a_.blocks);
    tiles_ = cells_.count * g_.x.dilation;
    CONVSERVE_EXPECT(group_ < g_.groups && cells_.count > 0 && (a_.shared || a_.parts == 1));
    const Buffers buffers(a_, l_, multiplies, scratch);
    strip_ = buffers.strip;
    products_ = buffers.products;
    transformed_ = a_.shared ? a_.shared + block * l_.transformed : buffers.transformed;
  }

  void transform_source() const {
    const Span lines = share(ceil_div(g_.channels, kLine), part_, a_.parts);
    const Int first = lines.first * kLine, end = min(g_.channels, first + lines.count * kLine);
    const Int whole = first + (end - first) / kLine * kLine;
    each_run([&](const Run& run) {
      // A ragged end goes first: its spare lanes land on the next phase's first channels.
      if (whole < end) source_run(run, {whole, end - whole});
      for (Int channel = first; channel < whole; channel += kLine)
        source_run(run, {channel, kLine});
    });
  }

  void multiply_and_finish() const {
    const Span panels = share(ceil_div(g_.out_channels, kPanel), part_, a_.parts);
    for (Int done = 0; done < panels.count; done += a_.chunk_panels) {
      const Span chunk{panels.first + done, min(a_.chunk_panels, panels.count - done)};
      multiply_chunk(chunk);
      each_run([&](const Run& run) {
        for (Int i = 0; i < chunk.count; ++i) destination_run(run, chunk.first + i, products(i));
      });
    }
  }

 private:
  Int tile_rows() const { return a_.y.cells * g_.y.dilation; }
  Int first_column() const { return group_ * round_up(g_.out_channels, kPanel); }
  float* products(Int panel) const { return products_ + panel * tiles_ * l_.product_stride; }

  template <class Body>
  void each_run(Body body) const {
    const Int grids = g_.y.dilation;
    for (Int done = 0; done < cells_.count;) {
      const Int line = (cells_.first + done) / a_.x.cells,
                cell = (cells_.first + done) % a_.x.cells;
      const Int row = line % tile_rows();
      const Int cells = min(a_.run_cells, min(a_.x.cells - cell, cells_.count - done));
      body(Run{line / tile_rows(), row / grids * grids * a_.y.outputs + row % grids,
               cell * a_.x.outputs * g_.x.dilation, cells, done * g_.x.dilation});
      done += cells;
    }
  }

  void source_run(const Run& run, Span channels) const {
    const Tiling &y = a_.y, &x = a_.x;
    const Int pixel = round_up(channels.count, kLanes), spacing = g_.x.stride * g_.x.dilation;
    const Int reach = (run.cells * x.outputs + x.points - x.outputs - 1) * spacing;
    const Int width = reach + g_.x.dilation + (x.phases - 1) * x.phase_step;
    const Int row = (width | 1) * pixel;
    Patch patch{run.image,
                {run.top * g_.y.stride - g_.y.pad, y.points, g_.y.stride * g_.y.dilation},
                {run.left * g_.x.stride - g_.x.pad, width},
                {group_ * g_.channels + channels.first, channels.count}};
    float* to = transformed_ + run.tile * l_.tile_stride + channels.first;
    for (Int i = 0; i < y.phases; ++i, patch.rows.first += y.phase_step) {
      transform_columns(patch, {strip_, row, pixel});
      for (Int j = 0; j < x.phases; ++j, to += g_.channels) {
        const Int phase = i == 0 ? x.phases - 1 - j : j;  // the order of the terms
        for (Int grid = 0; grid < g_.x.dilation; ++grid) {
          source_x_.plain({strip_ + (phase * x.phase_step + grid) * pixel,
                           to + grid * l_.tile_stride,
                           spacing * pixel,
                           l_.point_stride,
                           {y.points, row, x.points * l_.point_stride},
                           {run.cells, x.outputs * spacing * pixel, g_.x.dilation * l_.tile_stride},
                           pixel});
        }
      }
    }
  }

  void transform_columns(const Patch& patch, Staged to) const {
    const View& src = a_.src;
    const Int width = patch.columns.count;
    const bool has_vectors =
        src.dtype == Dtype::float32 && src.channel == 1 && patch.channels.count == to.pixel;
    if (!has_vectors || g_.padding != PaddingMode::zeros) {
      gather_pixels(src, g_, patch, to);
      if (a_.y.points > 1)
        source_y_.plain({to.data, to.data, to.row, to.row, {1, 0, 0}, {1, 0, 0}, width * to.pixel});
      return;
    }
    alignas(64) static constexpr float kPadding[kLine] = {};
    const Inside inside(patch.columns, g_.x.size);
    const Int corner = patch.image * src.image + patch.channels.first +
                       (patch.columns.first + inside.begin) * src.column;
    InputPass pass;
    for (Int i = 0; i < a_.y.points; ++i) {
      const Int y = patch.rows.first + i * patch.rows.step;
      const bool is_inside = 0 <= y && y < g_.y.size && inside.begin < inside.end;
      pass.rows[i] = is_inside ? src.floats() + corner + y * src.row : kPadding;
      pass.steps[i] = is_inside ? src.column : 0;
      write_zeros(to.data + i * to.row, inside.begin * to.pixel);
      write_zeros(to.data + i * to.row + inside.end * to.pixel, (width - inside.end) * to.pixel);
    }
    pass.to = to.data + inside.begin * to.pixel;
    pass.to_stride = to.row;
    pass.pixels = inside.end - inside.begin;
    pass.floats = to.pixel;
    source_y_.from_input(pass);
  }

  // The point at infinity serves only a tile's last output, which at the edges may not be needed.
  struct Needed {
    Int tiles;    // from the block's first
    Int columns;  // of each row of tiles, or 0 for all
  };

  // For a point that is or is not the last along each axis.
  Needed needed_at(bool ends_y, bool ends_x) const {
    const Int across = a_.x.cells, last_row = (a_.y.cells - 1) * across;
    const auto is_spare = [](const Tiling& tiling, const Axis& axis) {
      return tiling.points > 1 && axis.out_size % tiling.outputs;
    };
    if (g_.y.dilation > 1 || g_.x.dilation > 1) return {tiles_, 0};
    const Int first = cells_.first % (last_row + across);
    const bool skips_row = ends_y && is_spare(a_.y, g_.y) && first + tiles_ <= last_row + across;
    const Int tiles = skips_row ? max(0, min(tiles_, last_row - first)) : tiles_;
    // Column by column, which pays only if each has enough sums to hide the FMA's latency.
    constexpr Int kFewestTiles = kTileVectors < 4 ? 4 : 3;
    const bool skips_column = ends_x && is_spare(a_.x, g_.x) && across > 1 && first % across == 0 &&
                              tiles % across == 0 && tiles >= kFewestTiles * across;
    return {tiles, skips_column ? across - 1 : 0};
  }

  void multiply_needed(Product p, Needed needed, Int longest_sum, Int outputs) const {
    for (Int tile = needed.tiles; tile < tiles_; ++tile)
      write_zeros(p.c + tile * p.c_stride, kPanel);
    if (!needed.tiles) return;
    if (!needed.columns) return multiply_terms(p, needed.tiles, longest_sum, outputs);
    const Int across = needed.columns + 1, rows = needed.tiles / across;
    p.a_stride *= across, p.c_stride *= across;
    for (Int column = 0; column < needed.columns; ++column) {
      multiply_terms(p, rows, longest_sum, outputs);
      p.a += l_.tile_stride, p.c += l_.product_stride;
    }
    for (Int row = 0; row < rows; ++row) write_zeros(p.c + row * p.c_stride, kPanel);
  }

  void multiply_chunk(Span chunk) const {
    const Int panel_floats = a_.term_count * kPanel;
    const float* weight = a_.weight + (first_column() + chunk.first * kPanel) * a_.term_count;
    const Needed kinds[2][2] = {{{tiles_, 0}, needed_at(false, true)},
                                {needed_at(true, false), needed_at(true, true)}};
    for (Int point = 0, x = 0; point < a_.points(); ++point) {
      const Terms terms = a_.terms[point];
      x = x == a_.x.points ? 1 : x + 1;
      const Needed needed = kinds[point >= a_.points() - a_.x.points][x == a_.x.points];
      for (Int i = 0; i < chunk.count; ++i) {
        Product p{transformed_ + point * l_.point_stride + terms.first,
                  l_.tile_stride,
                  weight + i * panel_floats,
                  kPanel,
                  products(i) + point * kPanel,
                  l_.product_stride,
                  terms.count};
        const bool ends_point = i + 1 == chunk.count;
        const float* next_point = (point + 1 < a_.points() ? weight : p.b) + terms.count * kPanel;
        p.upcoming = ends_point ? next_point : p.b + panel_floats;
        multiply_needed(p, needed, terms.longest_sum, g_.out_channels - (chunk.first + i) * kPanel);
      }
      weight += terms.count * kPanel;
    }
  }

  void multiply_terms(Product p, Int tiles, Int longest_sum, Int columns) const {
    if (longest_sum == 0) return multiply_pairwise(p, tiles, columns);
    if (p.depth <= longest_sum) return multiply(p, tiles, columns);
    const float* upcoming = p.upcoming;
    const Int step = depth_block(p.depth, longest_sum);
    for (Int left = p.depth; left > 0; left -= step, p.a += step, p.b += step * kPanel) {
      p.depth = min(step, left);
      p.upcoming = left > step ? p.b + step * kPanel : upcoming;
      multiply(p, tiles, columns);
      p.accumulate = true;
    }
  }

  void destination_run(const Run& run, Int panel, const float* products) const {
    const Tiling &y = a_.y, &x = a_.x;
    if (run.top >= g_.y.out_size) return;  // a sub-grid that ends above the last cell
    const Int channels = min(kPanel, g_.out_channels - panel * kPanel);
    const Int pixel = round_up(channels, kLanes), grids = g_.x.dilation;
    const Int width = run.cells * x.outputs * grids, row = (width | 1) * pixel;
    const auto along_x = y.points > 1 ? destination_x_.plain : destination_x_.summing;
    Vec total = zero();
    for (Int grid = 0; grid < grids; ++grid) {
      total += along_x({products + (run.tile + grid) * l_.product_stride,
                        strip_ + grid * pixel,
                        kPanel,
                        grids * pixel,
                        {run.cells, grids * l_.product_stride, x.outputs * grids * pixel},
                        {y.points, x.points * kPanel, row},
                        pixel});
    }
    const Span columns{run.left, min(width, g_.x.out_size - run.left)};
    const Span rows{run.top, min(y.outputs, ceil_div(g_.y.out_size - run.top, g_.y.dilation)),
                    g_.y.dilation};
    const Span outputs{group_ * g_.out_channels + panel * kPanel, channels};
    const Patch patch{run.image, rows, columns, outputs};
    const Staged sums{strip_, row, pixel};
    const float* bias = a_.bias + first_column() + panel * kPanel;
    if (finished_in_one_pass(patch, sums, bias)) return;
    if (y.points > 1) {
      total = destination_y_.summing(
          {strip_, strip_, row, row, {1, 0, 0}, {1, 0, 0}, columns.count * pixel});
    }
    if (!is_finite(total)) redo_directly(a_.src, g_, a_.plain_weight, patch, sums);
    finish_pixels(a_.epilogue, bias, patch, sums);
  }

  // False if the output does not lie so, or if a result is not finite.
  bool finished_in_one_pass(const Patch& patch, Staged from, const float* bias) const {
    const Epilogue& epilogue = a_.epilogue;
    const View& dst = epilogue.dst;
    if (!epilogue.is_plain() || dst.channel != 1 || patch.channels.count != from.pixel)
      return false;
    const Int offset = patch.image * dst.image + patch.rows.first * dst.row +
                       patch.columns.first * dst.column + patch.channels.first;
    const Int step = patch.rows.step * dst.row, pixels = patch.columns.count;
    const OutputPass pass{from.data, from.row,         &epilogue, bias,      offset,
                          step,      patch.rows.count, pixels,    from.pixel};
    if (!is_finite(destination_y_.to_output(pass))) return false;
    for (Int i = 0; i < patch.rows.count; ++i)
      epilogue.map(offset + i * step, dst.column, pixels, from.pixel);
    return true;
  }

  const Arguments& a_;
  const Geometry& g_;
  const Layout l_;
  const SourceTransforms source_y_ = source_transforms(a_.y.points);
  const SourceTransforms source_x_ = source_transforms(a_.x.points);
  const DestinationTransforms destination_y_ = destination_transforms(a_.y.points, a_.y.outputs);
  const DestinationTransforms destination_x_ = destination_transforms(a_.x.points, a_.x.outputs);
  Int group_, part_, tiles_;
  Span cells_;
  float *strip_, *products_, *transformed_;
};

void winograd_source(const Arguments& arguments, Task task) {
  Scratch scratch(task);
  TileBlock(arguments, task, false, scratch).transform_source();
}

void winograd(const Arguments& arguments, Task task) {
  Scratch scratch(task);
  const TileBlock block(arguments, task, true, scratch);
  if (!arguments.shared) block.transform_source();
  block.multiply_and_finish();
}

CONVSERVE_KERNEL("winograd_source", winograd_source, workspace<false>);
CONVSERVE_KERNEL("winograd", winograd, workspace<true>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
