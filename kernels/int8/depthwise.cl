// Depthwise int8 convolution, as one group. A work item makes four channels of one pixel.
//
// weights  [tap][block][4], less their zero points
// grid     (blocks, all images' pixels)
// options  WORDS: not 0 if four channels are one aligned word of the input
#include "int8/layer.cl"

kernel void depthwise(global const short4* weights, LAYER_PARAMETERS) {
  const int block = get_global_id(0), pixel = get_global_id(1), blocks = ceil_div(outputs, 4);
  if (block >= blocks || pixel >= images * y_outputs * x_outputs) return;
  const int x = pixel % x_outputs, y = pixel / x_outputs % y_outputs;
  const int image = pixel / x_outputs / y_outputs, count = outputs - 4 * block;
  const int zero = coding->zeros[0];
  int4 sum = starts[block];
  for (int i = 0; i < y_taps; ++i) {
    const int row = padded_index(y * y_stride + i * y_gap - y_pad, y_size, padding);
    for (int j = 0; j < x_taps; ++j) {
      const int column = padded_index(x * x_stride + j * x_gap - x_pad, x_size, padding);
      if (min(row, column) < 0) continue;
      global const uchar* p = src + item_at(STRIDES_OF(src), image, 4 * block, row, column);
      const uchar4 codes = WORDS ? *(global const uchar4*)p : gather_codes(p, src_channel, count);
      sum += mul24(convert_int4(codes) - zero,
                   convert_int4(weights[(i * x_taps + j) * blocks + block]));
    }
  }
  finish(sum, multipliers[block], offsets[block], coding,
         dst + item_at(STRIDES_OF(dst), image, 4 * block, y, x), dst_channel, count);
}
