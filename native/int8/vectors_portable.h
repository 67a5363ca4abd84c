// See vectors.h.
#pragma once

namespace convserve::CONVSERVE_ISA {

CONVSERVE_INLINE Shorts widen(const Code* p) {
  return load_converted<std::uint16_t, 2 * kLanes>(p);
}
CONVSERVE_INLINE Bytes joined_bytes(Shorts a, Shorts b) {
  Bytes bytes{};
  for (int i = 0; i < kBytes; ++i) {
    bytes[i] = static_cast<Code>(i < 2 * kLanes ? a[i] : b[i - 2 * kLanes]);
  }
  return bytes;
}
CONVSERVE_INLINE Shorts high_products(Shorts a, Shorts b) {
  for (int i = 0; i < 2 * kLanes; ++i) a[i] = static_cast<std::uint16_t>(1u * a[i] * b[i] >> 16);
  return a;
}
CONVSERVE_INLINE Sums widen_to_sums(const Code* p) {
  return load_converted<std::uint32_t, kLanes>(p);
}

// Past 2^22 it may be off by one, but `narrow` saturates long before.
CONVSERVE_INLINE Sums round_to_sums(Vec v) {
  return Sums(__builtin_convertvector(round_small(v), IntVec));
}

inline Bytes narrow(Sums a, Sums b, Sums c, Sums d, Shorts zero) {
  const Sums parts[] = {a, b, c, d};
  const int low = -zero[0], high = 255 - zero[0];
  Bytes bytes{};
  for (int part = 0; part < 4; ++part) {
    IntVec v = IntVec(parts[part]);
    v = (v < low ? low : v > high ? high : v) - low;
    for (int i = 0; i < kLanes; ++i) bytes[part * kLanes + i] = static_cast<Code>(v[i]);
  }
  return bytes;
}

inline void interleave(Bytes a, Bytes b, Bytes c, Bytes d, std::uint32_t* to) {
  for (int i = 0; i < kBytes; ++i) {
    const Code word[] = {a[i], b[i], c[i], d[i]};
    to[i] = load_as<std::uint32_t>(word);
  }
}

template <int Which>
CONVSERVE_INLINE void store_half(void* p, Bytes v) {
  __builtin_memcpy(p, reinterpret_cast<const Code*>(&v) + Which * kBytes / 2, kBytes / 2);
}

// Each lane gets the sum of two signed products.
CONVSERVE_INLINE Sums pair_products(Shorts a, Shorts b) {
#if defined(__SSE2__) && !defined(CONVSERVE_PORTABLE16)
  using Signed = VectorOf<short, 8>::Type;
  return Sums(__builtin_ia32_pmaddwd128(Signed(a), Signed(b)));
#else
  const auto high = [](Sums v) CONVSERVE_LAMBDA { return Sums(IntVec(v) >> 16); };
  return high(Sums(a)) * high(Sums(b)) + high(Sums(a) << 16) * high(Sums(b) << 16);
#endif
}

template <class Body>
void with_table(const Code* entries, Body body) {
  body([entries](Bytes v) {
    for (int i = 0; i < kBytes; ++i) v[i] = entries[v[i]];
    return v;
  });
}

}  // namespace convserve::CONVSERVE_ISA
