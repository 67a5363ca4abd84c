// See vectors.h.
#pragma once

namespace convserve::CONVSERVE_ISA {

CONVSERVE_INLINE Shorts widen(const Code* p) { return Shorts(vmovl_u8(vld1_u8(p))); }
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

// One lookup takes 64 entries, and gives 0 for an index past them.
class Table {
 public:
  CONVSERVE_INLINE explicit Table(const Code* entries)
      : first_(vld1q_u8_x4(entries)),
        second_(vld1q_u8_x4(entries + 64)),
        third_(vld1q_u8_x4(entries + 128)),
        fourth_(vld1q_u8_x4(entries + 192)) {}

  CONVSERVE_INLINE Bytes operator()(Bytes v) const {
    return Bytes((vqtbl4q_u8(first_, v) | vqtbl4q_u8(second_, v ^ 64)) |
                 (vqtbl4q_u8(third_, v ^ 128) | vqtbl4q_u8(fourth_, v ^ 192)));
  }

 private:
  uint8x16x4_t first_, second_, third_, fourth_;
};

}  // namespace convserve::CONVSERVE_ISA
