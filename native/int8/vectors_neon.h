// See vectors.h.
#pragma once

namespace convserve::CONVSERVE_ISA {

CONVSERVE_INLINE Shorts widen(const Code* p) { return Shorts(vmovl_u8(vld1_u8(p))); }
CONVSERVE_INLINE Bytes joined_bytes(Shorts a, Shorts b) {
  return Bytes(vuzp1q_u8(uint8x16_t(a), uint8x16_t(b)));
}
CONVSERVE_INLINE Shorts high_products(Shorts a, Shorts b) {
  const auto x = uint16x8_t(a), y = uint16x8_t(b);
  const uint32x4_t low = vmull_u16(vget_low_u16(x), vget_low_u16(y));
  return Shorts(vuzp2q_u16(uint16x8_t(low), uint16x8_t(vmull_high_u16(x, y))));
}
CONVSERVE_INLINE Sums widen_to_sums(const Code* p) {
  const uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(load_as<std::uint32_t>(p)));
  return Sums(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
}
CONVSERVE_INLINE Sums round_to_sums(Vec v) { return Sums(vcvtnq_s32_f32(v)); }

CONVSERVE_INLINE Bytes narrow(Sums a, Sums b, Sums c, Sums d, Shorts zero) {
  const auto joined = [&](Sums low, Sums high) CONVSERVE_LAMBDA {
    const int16x8_t both = vqmovn_high_s32(vqmovn_s32(int32x4_t(low)), int32x4_t(high));
    return vqaddq_s16(both, int16x8_t(zero));
  };
  return Bytes(vqmovun_high_s16(vqmovun_s16(joined(a, b)), joined(c, d)));
}

CONVSERVE_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, std::uint32_t* to) {
  vst4q_u8(reinterpret_cast<Code*>(to), uint8x16x4_t{{a, b, c, d}});
}

// One lookup takes 64 entries, and gives 0 for an index past them. As members of a class, GCC
// would keep these in memory.
template <class Body>
CONVSERVE_INLINE void with_table(const Code* entries, Body body) {
  const uint8x16x4_t first = vld1q_u8_x4(entries), second = vld1q_u8_x4(entries + 64);
  const uint8x16x4_t third = vld1q_u8_x4(entries + 128), fourth = vld1q_u8_x4(entries + 192);
  body([&](Bytes v) CONVSERVE_LAMBDA {
    const Bytes b = in_turn(v ^ 64), c = in_turn(v ^ 128), d = in_turn(v ^ 192);
    const Bytes one = in_turn(vqtbl4q_u8(first, v)), two = in_turn(vqtbl4q_u8(second, b));
    const Bytes three = in_turn(vqtbl4q_u8(third, c)), four = in_turn(vqtbl4q_u8(fourth, d));
    return in_turn(one | two) | in_turn(three | four);
  });
}

}  // namespace convserve::CONVSERVE_ISA
