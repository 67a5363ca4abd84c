// Winograd's transforms, for any square F(m, r). A work item takes four channels of a tile.
//
// The transformed tensor is the GEMM's: an image for each point, and a pixel for each tile.
// grid     see place_of
// options  POINTS, OUTPUTS: an input tile's and an output tile's size along one axis
//          SOURCE: 1 to build the source transform; 0 for the destination transform
//          COMBINE(in, out): statements that set each out(i) from the in(j), along one axis
//          INPUT_LAYOUT, INPUT_TYPE: the form of the layer's input
#include "common/epilogue.cl"
#include "common/window_sum.cl"
#include "edge/places.cl"

#define MADE (SOURCE ? POINTS : OUTPUTS)

typedef struct {
  Corner corner;
  int index, count;       // among all images' tiles
  int channel, channels;  // the first of four, which may all be spare lanes
} Tile;

INLINE Tile tile_of(Sizes size, int strip, int channels) {
  const int down = ceil_div(size.out_height, OUTPUTS), across = ceil_div(size.out_width, OUTPUTS);
  const int blocks = ceil_div(stored_channels(DST_LAYOUT, channels), 4);
  const Place place = place_of(get_global_id(0), strip, blocks);
  const Tile tile = {corner_of(size, place.tile, OUTPUTS, OUTPUTS), place.tile,
                     size.images * down * across, 4 * place.slab, channels};
  return tile;
}

// Values lie `step` apart, in and out.
INLINE void combine(const float4* values, float4* results, int step) {
#define IN(j) values[(j) * step]
#define OUT(i) results[(i) * step]
  COMBINE(IN, OUT)
}

INLINE float4 fetch(global const src_t* src, Sizes size, Tile tile, int y, int x) {
  const int channel = min(tile.channel, (tile.channels - 1) & -4);
#if SOURCE
  const int pixel = pixel_under(size, tile.corner.y, tile.corner.x, y, x);
  const float4 value = load_src_channels(src, tile.corner.image, channel, max(pixel, 0),
                                         tile.channels, in_plane(size));
  return pixel < 0 ? (float4)0.0f : value;
#else
  return load_src_channels(src, y * POINTS + x, channel, tile.index, tile.channels, tile.count);
#endif
}

INLINE void transform_rows(float4* rows, global const src_t* src, Sizes size, Tile tile) {
  UNROLL for (int y = 0; y < POINTS; ++y) {
    float4 row[POINTS];
    UNROLL for (int x = 0; x < POINTS; ++x) row[x] = fetch(src, size, tile, y, x);
    combine(row, rows + y * MADE, 1);
  }
}

#if SOURCE
kernel void transform_source(global const src_t* restrict src, global dst_t* restrict dst,
                             SIZE_PARAMETERS int strip) {
  const Sizes size = {SIZES};
  const Tile tile = tile_of(size, strip, size.inputs);
  if (tile.index >= tile.count) return;
  float4 rows[POINTS * MADE], results[MADE * MADE];
  transform_rows(rows, src, size, tile);
  UNROLL for (int x = 0; x < MADE; ++x) {
    combine(rows + x, results + x, MADE);
    UNROLL for (int y = 0; y < MADE; ++y)
      store_dst_channels(results[y * MADE + x], dst, y * POINTS + x, tile.channel, tile.index,
                         tile.channels, tile.count);
  }
}
#else
kernel void transform_destination(global const src_t* restrict src, global dst_t* restrict dst,
                                  SIZE_PARAMETERS int strip,
                                  global const STORED(INPUT_TYPE)* restrict input,
                                  global const float* restrict filters, EPILOGUE_PARAMETERS) {
  const Sizes size = {SIZES};
  const Tile tile = tile_of(size, strip, size.outputs);
  if (tile.index >= tile.count) return;
  const Corner corner = tile.corner;
  float4 rows[POINTS * MADE], results[MADE * MADE];
  transform_rows(rows, src, size, tile);
  int4 spoiled = 0;  // in each lane, a bit for each result that is not finite
  UNROLL for (int j = 0; j < MADE; ++j) {
    combine(rows + j, results + j, MADE);
    UNROLL for (int i = 0; i < MADE; ++i) {
      const int y = corner.y + i, x = corner.x + j;
      if (y >= size.out_height || x >= size.out_width) continue;
      spoiled |= ~isfinite(results[i * MADE + j]) & 1 << (i * MADE + j);
      finish_channels(results[i * MADE + j], dst, corner.image, tile.channel,
                      y * size.out_width + x, size.outputs, out_plane(size), EPILOGUE);
    }
  }
  _Pragma("unroll 1") for (int channel = tile.channel; any(spoiled != 0); ++channel) {
    for (int bits = channel < size.outputs ? spoiled.x : 0; bits; bits &= bits - 1) {
      const int place = 31 - clz(bits & -bits);
      const int y = corner.y + place / MADE, x = corner.x + place % MADE;
      const int at =
          dst_at(corner.image, channel, y * size.out_width + x, size.outputs, out_plane(size));
      finish(window_sum(input, INPUT_LAYOUT, filters, size, corner.image, channel, y, x), dst, at,
             channel, EPILOGUE);
    }
    spoiled = (int4)(spoiled.yzw, 0);
  }
}
#endif
