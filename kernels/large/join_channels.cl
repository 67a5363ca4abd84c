// Slices and joins NHWC tensors along their channels, in one launch. A work item moves one Word.
//
// grid     (pixels * WORDS), which may overshoot
// options  WORD: a type of 8 or 16 bytes; WORDS: in one of dst's pixels
//          PIECES(F): F(name, words in a pixel, first word, first word in dst) for each source,
//          in dst's order

#define PARAMETER(name, words, first, target) , global const WORD* restrict name
#define CHOICE(name, words, first, target) \
  if (word >= target) from = name + (pixel * words + first + word - target);

kernel void join_channels(global WORD* restrict dst, int pixels PIECES(PARAMETER)) {
  const uint at = get_global_id(0), pixel = at / WORDS, word = at % WORDS;
  if (pixel >= pixels) return;
  global const WORD* from;
  PIECES(CHOICE)
  dst[at] = *from;
}
