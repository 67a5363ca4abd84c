// Pooling and resizing of codes. A work item makes four channels of one pixel.
//
// grid  (blocks of four channels, all images' pixels)
#include "int8/coding.cl"

#define IMAGES                                                                        \
  global const Coding *coding, global const uchar *src, STRIDES(src), global uchar *dst, \
      STRIDES(dst), int images, int channels, int out_height, int out_width

// Moves `src` to the item's image and `dst` to its pixel, or returns.
#define LOCATE                                                                 \
  const int channel = 4 * get_global_id(0), pixel = get_global_id(1);          \
  if (channel >= channels || pixel >= images * out_height * out_width) return; \
  const int x = pixel % out_width, y = pixel / out_width % out_height;         \
  const int image = pixel / out_width / out_height, count = channels - channel; \
  src += item_at(STRIDES_OF(src), image, channel, 0, 0);                       \
  dst += item_at(STRIDES_OF(dst), image, channel, y, x)

#define READ(row, column) \
  gather_codes(src + (row) * src_row + (column) * src_column, src_channel, count)

#define WINDOW(a) int a##_size, int a##_taps, int a##_stride, int a##_gap, int a##_pad, int a##_after

// How many taps of a window that starts at `first` lie before `limit`.
INLINE int taps_before(int limit, int first, int taps, int gap) {
  return limit <= first ? 0 : min(taps, (limit - first - 1) / gap + 1);
}

kernel void pool(IMAGES, WINDOW(y), WINDOW(x), int is_max, int count_padding) {
  LOCATE;
  const int top = y * y_stride - y_pad, left = x * x_stride - x_pad, zero = coding->zeros[0];
  const int i0 = taps_before(0, top, y_taps, y_gap), i1 = taps_before(y_size, top, y_taps, y_gap);
  const int j0 = taps_before(0, left, x_taps, x_gap), j1 = taps_before(x_size, left, x_taps, x_gap);
  uchar4 codes = 0;
  int4 sum = 0;
  for (int i = i0; i < i1; ++i) {
    for (int j = j0; j < j1; ++j) {
      const uchar4 given = READ(top + i * y_gap, left + j * x_gap);
      codes = max(codes, given);
      if (!is_max) sum += convert_int4(given) - zero;
    }
  }
  if (!is_max) {
    const int rows = count_padding ? taps_before(y_size + y_after, top, y_taps, y_gap) : i1 - i0;
    const int columns = count_padding ? taps_before(x_size + x_after, left, x_taps, x_gap) : j1 - j0;
    codes = to_codes(convert_float4(sum) / (float)max(rows * columns, 1) * coding->factors[0], coding);
  }
  SCATTER(codes, dst, dst_channel, count);
}

kernel void resize(IMAGES, global const int* rows, global const float2* row_shares,
                   global const int* columns, global const float2* column_shares, int bilinear) {
  LOCATE;
  const int down = y << bilinear, along = x << bilinear;
  const int2 i = (int2)(rows[down], rows[down + bilinear]);
  const int2 j = (int2)(columns[along], columns[along + bilinear]);
  uchar4 codes = READ(i.x, j.x);
  if (bilinear) {
    const float across = column_shares[x].y;
    const float4 upper = mix(convert_float4(codes), convert_float4(READ(i.x, j.y)), across);
    const float4 lower = mix(convert_float4(READ(i.y, j.x)), convert_float4(READ(i.y, j.y)), across);
    const float4 steps = mix(upper, lower, row_shares[y].y) - (float)coding->zeros[0];
    codes = to_codes(steps * coding->factors[0], coding);
  }
  SCATTER(codes, dst, dst_channel, count);
}
