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
#include "gemm/multiply.h"
#include "winograd/transforms.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Tiling {
  Int outputs, points;
  Int phases, phase_step;
  Int cells;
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
  const Terms* terms;  // for each point
  Epilogue epilogue;
  Tiling y, x;
  Int term_count;  // over all points
  Int blocks, run_cells, chunk_panels;
  Int tile_stride, point_stride;  // of `transformed`
  Int product_stride;             // between tiles
  Int strip_floats;
  float* shared;  // every block's `transformed`, or null if each task makes its own
  Int parts;      // a block's tasks, which share its channels
};

// Neighbouring cells in one row of tiles.
struct Run {
  Int image, top, left;  // its first output
  Int cells;
  Int tile;  // its first, in the block
};

class Block {
 public:
  Block(const Arguments& arguments, Task task) : a_(arguments), g_(arguments.geometry) {
    const Int block = task.index / a_.parts;
    part_ = task.index % a_.parts;
    group_ = block / a_.blocks;
    cells_ = share(g_.batch * tile_rows() * a_.x.cells, block % a_.blocks, a_.blocks);
    tiles_ = cells_.count * g_.x.dilation;
    strip_ = task.scratch;
    products_ = strip_ + a_.strip_floats;
    const Int floats = points() * a_.point_stride;
    transformed_ = a_.shared ? a_.shared + block * floats
                             : products_ + a_.chunk_panels * tiles_ * a_.product_stride;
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
  Int points() const { return a_.y.points * a_.x.points; }
  Int tile_rows() const { return a_.y.cells * g_.y.dilation; }
  Int first_column() const { return group_ * round_up(g_.out_channels, kPanel); }
  float* products(Int panel) const { return products_ + panel * tiles_ * a_.product_stride; }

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
    float* to = transformed_ + run.tile * a_.tile_stride + channels.first;
    for (Int i = 0; i < y.phases; ++i, patch.rows.first += y.phase_step) {
      gather_pixels(a_.src, g_, patch, {strip_, row, pixel});
      if (y.points > 1) source_y_({strip_, strip_, row, row, {1, 0, 0}, {1, 0, 0}, width * pixel});
      for (Int j = 0; j < x.phases; ++j, to += g_.channels) {
        const Int phase = i == 0 ? x.phases - 1 - j : j;  // the order of the terms
        for (Int grid = 0; grid < g_.x.dilation; ++grid) {
          source_x_({strip_ + (phase * x.phase_step + grid) * pixel,
                     to + grid * a_.tile_stride,
                     spacing * pixel,
                     a_.point_stride,
                     {y.points, row, x.points * a_.point_stride},
                     {run.cells, x.outputs * spacing * pixel, g_.x.dilation * a_.tile_stride},
                     pixel});
        }
      }
    }
  }

  void multiply_chunk(Span chunk) const {
    const Int panel_floats = a_.term_count * kPanel;
    const float* weight = a_.weight + (first_column() + chunk.first * kPanel) * a_.term_count;
    for (Int point = 0; point < points(); ++point) {
      const Terms terms = a_.terms[point];
      for (Int i = 0; i < chunk.count; ++i) {
        Product p{transformed_ + point * a_.point_stride + terms.first,
                  a_.tile_stride,
                  weight + i * panel_floats,
                  kPanel,
                  products(i) + point * kPanel,
                  a_.product_stride,
                  terms.count};
        const bool ends_point = i + 1 == chunk.count;
        const float* next_point = (point + 1 < points() ? weight : p.b) + terms.count * kPanel;
        p.upcoming = ends_point ? next_point : p.b + panel_floats;
        multiply_terms(p, terms.longest_sum, g_.out_channels - (chunk.first + i) * kPanel);
      }
      weight += terms.count * kPanel;
    }
  }

  void multiply_terms(Product p, Int longest_sum, Int columns) const {
    if (longest_sum == 0) return multiply_pairwise(p, tiles_, columns);
    if (p.depth <= longest_sum) return multiply(p, tiles_, columns);
    const float* upcoming = p.upcoming;
    const Int step = depth_block(p.depth, longest_sum);
    for (Int left = p.depth; left > 0; left -= step, p.a += step, p.b += step * kPanel) {
      p.depth = min(step, left);
      p.upcoming = left > step ? p.b + step * kPanel : upcoming;
      multiply(p, tiles_, columns);
      p.accumulate = true;
    }
  }

  void destination_run(const Run& run, Int panel, const float* products) const {
    const Tiling &y = a_.y, &x = a_.x;
    if (run.top >= g_.y.out_size) return;  // a sub-grid that ends above the last cell
    const Int channels = min(kPanel, g_.out_channels - panel * kPanel);
    const Int pixel = round_up(channels, kLanes), grids = g_.x.dilation;
    const Int width = run.cells * x.outputs * grids, row = (width | 1) * pixel;
    for (Int grid = 0; grid < grids; ++grid) {
      destination_x_({products + (run.tile + grid) * a_.product_stride,
                      strip_ + grid * pixel,
                      kPanel,
                      grids * pixel,
                      {run.cells, grids * a_.product_stride, x.outputs * grids * pixel},
                      {y.points, x.points * kPanel, row},
                      pixel});
    }
    const Span columns{run.left, min(width, g_.x.out_size - run.left)};
    const Span rows{run.top, min(y.outputs, ceil_div(g_.y.out_size - run.top, g_.y.dilation)),
                    g_.y.dilation};
    if (y.points > 1) {
      destination_y_({strip_, strip_, row, row, {1, 0, 0}, {1, 0, 0}, columns.count * pixel});
    }
    const Span outputs{group_ * g_.out_channels + panel * kPanel, channels};
    finish_pixels(a_.epilogue, a_.bias + first_column() + panel * kPanel,
                  {run.image, rows, columns, outputs}, {strip_, row, pixel});
  }

  const Arguments& a_;
  const Geometry& g_;
  const Transform source_y_ = source_transform(a_.y.points);
  const Transform source_x_ = source_transform(a_.x.points);
  const Transform destination_y_ = destination_transform(a_.y.points, a_.y.outputs);
  const Transform destination_x_ = destination_transform(a_.x.points, a_.x.outputs);
  Int group_, part_, tiles_;
  Span cells_;
  float *strip_, *products_, *transformed_;
};

void winograd_source(const Arguments& arguments, Task task) {
  Block(arguments, task).transform_source();
}

void winograd(const Arguments& arguments, Task task) {
  const Block block(arguments, task);
  if (!arguments.shared) block.transform_source();
  block.multiply_and_finish();
}

CONVSERVE_KERNEL("winograd_source", winograd_source);
CONVSERVE_KERNEL("winograd", winograd);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
