// Packs the weight and bias that came with a call, as the host packs stored ones.
//
// weight       [output channel][input channel][tap]
// packed       [output block][tap][input channel, padded to `depth`][lane]
// padded_bias  `bias_count` floats
// grid         (the larger of bias_count and the packed elements), which may overshoot
// options      WEIGHT_TYPE
#include "common/storage.cl"

kernel void pack_weights(global const float* restrict weight, global const float* restrict bias,
                         global STORED(WEIGHT_TYPE)* restrict packed,
                         global float* restrict padded_bias, int outputs, int inputs, int taps,
                         int depth, int bias_count) {
  const int index = get_global_id(0);
  if (index < bias_count) padded_bias[index] = index < outputs ? bias[index] : 0.0f;
  const int input = index / 4 % depth, tap = index / 4 / depth % taps;
  const int block = index / 4 / depth / taps, output = 4 * block + index % 4;
  if (4 * block >= outputs) return;
  float value = 0.0f;
  if (output < outputs && input < inputs) value = weight[(output * inputs + input) * taps + tap];
  STORE(WEIGHT_TYPE, value, packed, index);
}
