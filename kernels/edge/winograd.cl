// One of Winograd's transforms, for any square F(m, r). A work item takes four channels of a tile.
//
// The transformed tensor is the GEMM's: an image for each point, and a pixel for each tile.
// grid     see place_of
// options  POINTS, OUTPUTS: an input tile's and an output tile's size along one axis
//          SOURCE: 1 for the source transform, which ignores the epilogue; 0 for the destination
//          COMBINE(in, out): statements that set each out(i) from the in(j), along one axis
#include "common/epilogue.cl"
#include "edge/geometry.cl"

#define MADE (SOURCE ? POINTS : OUTPUTS)

typedef struct {
  Corner corner;
  int index, count;       // among all images' tiles
  int channel, channels;  // the first of four, which may all be spare lanes
} Tile;

// Values lie `step` apart, in and out.
INLINE void combine(const float4* values, float4* results, int step) {
#define IN(j) values[(j) * step]
#define OUT(i) results[(i) * step]
  COMBINE(IN, OUT)
}

INLINE float4 fetch(global const src_t* src, Geometry g, Tile tile, int y, int x) {
  const int channel = min(tile.channel, (tile.channels - 1) & -4);
#if SOURCE
  const int pixel = pixel_under(g, tile.corner.y, tile.corner.x, y, x);
  const float4 value = load_src_channels(src, tile.corner.image, channel, max(pixel, 0),
                                         tile.channels, g.height * g.width);
  return pixel < 0 ? (float4)0.0f : value;
#else
  return load_src_channels(src, y * POINTS + x, channel, tile.index, tile.channels, tile.count);
#endif
}

INLINE void put(float4 value, global dst_t* dst, Geometry g, Tile tile, int y, int x,
                EPILOGUE_PARAMETERS) {
#if SOURCE
  const int point = y * POINTS + x;
  store_dst_channels(value, dst, point, tile.channel, tile.index, tile.channels, tile.count);
#else
  y += tile.corner.y;
  x += tile.corner.x;
  if (y < g.out_height && x < g.out_width)
    finish_channels(value, dst, tile.corner.image, tile.channel, y * g.out_width + x, tile.channels,
                    g.out_height * g.out_width, EPILOGUE);
#endif
}

kernel void winograd(global const src_t* restrict src, global dst_t* restrict dst, int strip,
                     GEOMETRY_PARAMETERS, EPILOGUE_PARAMETERS) {
  const Geometry g = GEOMETRY;
  const int channels = SOURCE ? g.in_channels : g.out_channels;
  const int count = g.images * ceil_div(g.out_height, OUTPUTS) * ceil_div(g.out_width, OUTPUTS);
  const int blocks = ceil_div(stored_channels(DST_LAYOUT, channels), 4);
  const Place place = place_of(get_global_id(0), strip, blocks);
  if (place.tile >= count) return;
  const Corner corner = corner_of(g, place.tile, OUTPUTS, OUTPUTS);
  const Tile tile = {corner, place.tile, count, 4 * place.slab, channels};

  float4 rows[POINTS * MADE], results[MADE * MADE];
  UNROLL for (int y = 0; y < POINTS; ++y) {
    float4 row[POINTS];
    UNROLL for (int x = 0; x < POINTS; ++x) row[x] = fetch(src, g, tile, y, x);
    combine(row, rows + y * MADE, 1);
  }
  UNROLL for (int x = 0; x < MADE; ++x) {
    combine(rows + x, results + x, MADE);
    UNROLL for (int y = 0; y < MADE; ++y) put(results[y * MADE + x], dst, g, tile, y, x, EPILOGUE);
  }
}
