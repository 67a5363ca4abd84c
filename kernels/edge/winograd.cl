// One of Winograd's two transforms, for any square F(m, r). A work item takes four channels of a tile.
//
// The transformed tensor is the GEMM's: an image for each point, and a pixel for each tile.
// grid     see place_of
// options  OUTPUTS, POINTS: a tile's size along one axis, after and before
//          SOURCE: 1 for the source transform, 0 for the destination transform
//          COMBINE(in, out): statements that set each out(i) from the in(j), along one axis
#include "common/epilogue.cl"
#include "edge/geometry.cl"

#define MADE (SOURCE ? POINTS : OUTPUTS)

// Values lie `step` apart, in and out.
INLINE void combine(const float4* values, float4* results, int step) {
#define IN(j) values[(j) * step]
#define OUT(i) results[(i) * step]
  COMBINE(IN, OUT)
}

INLINE int tile_count(Geometry g) {
  return g.images * ceil_div(g.out_height, OUTPUTS) * ceil_div(g.out_width, OUTPUTS);
}

#if SOURCE

kernel void source_transform(global const src_t* restrict src, global dst_t* restrict dst,
                             int strip, GEOMETRY_PARAMETERS) {
  const Geometry g = GEOMETRY;
  const int blocks = ceil_div(stored_channels(DST_LAYOUT, g.in_channels), 4);
  const Place place = place_of(get_global_id(0), strip, blocks);
  const Corner corner = corner_of(g, place.tile, OUTPUTS, OUTPUTS);
  if (corner.image >= g.images) return;
  const int channel = 4 * place.slab, last = (g.in_channels - 1) & -4;

  float4 rows[POINTS * MADE], results[MADE * MADE];
  UNROLL for (int y = 0; y < POINTS; ++y) {
    float4 row[POINTS];
    UNROLL for (int x = 0; x < POINTS; ++x) {
      const int pixel = pixel_under(g, corner.y + y, corner.x + x, 0, 0);
      const float4 value = load_src_channels(src, corner.image, min(channel, last), max(pixel, 0),
                                             g.in_channels, g.height * g.width);
      row[x] = pixel < 0 ? (float4)0.0f : value;
    }
    combine(row, rows + y * MADE, 1);
  }
  UNROLL for (int x = 0; x < MADE; ++x) {
    combine(rows + x, results + x, MADE);
    UNROLL for (int y = 0; y < MADE; ++y)
      store_dst_channels(results[y * MADE + x], dst, y * POINTS + x, channel, place.tile, g.in_channels,
                         tile_count(g));
  }
}

#else

kernel void destination_transform(global const src_t* restrict src, global dst_t* restrict dst,
                                  int strip, GEOMETRY_PARAMETERS, EPILOGUE_PARAMETERS) {
  const Geometry g = GEOMETRY;
  const int blocks = ceil_div(stored_channels(DST_LAYOUT, g.out_channels), 4);
  const Place place = place_of(get_global_id(0), strip, blocks);
  const Corner corner = corner_of(g, place.tile, OUTPUTS, OUTPUTS);
  if (corner.image >= g.images) return;
  const int channel = 4 * place.slab, last = (g.out_channels - 1) & -4;

  float4 rows[POINTS * MADE], results[MADE * MADE];
  UNROLL for (int y = 0; y < POINTS; ++y) {
    float4 row[POINTS];
    UNROLL for (int x = 0; x < POINTS; ++x)
      row[x] = load_src_channels(src, y * POINTS + x, min(channel, last), place.tile,
                                 g.out_channels, tile_count(g));
    combine(row, rows + y * MADE, 1);
  }
  UNROLL for (int x = 0; x < MADE; ++x) {
    combine(rows + x, results + x, MADE);
    UNROLL for (int y = 0; y < MADE; ++y) {
      if (corner.y + y < g.out_height && corner.x + x < g.out_width)
        finish_channels(results[y * MADE + x], dst, corner.image, channel,
                        (corner.y + y) * g.out_width + corner.x + x, g.out_channels,
                        g.out_height * g.out_width, EPILOGUE);
    }
  }
}

#endif
