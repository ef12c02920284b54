// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with a block in each lane. Included once for each target.
//
// A *block* is the four 32-bit words of one counter. The seed is the key, and a block's offset in the stream is the
// lower half of its counter.
#if defined(KILN_PHILOX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_PHILOX_INL_H
#undef KILN_PHILOX_INL_H
#else
#define KILN_PHILOX_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The two halves of the 64-bit product of each lane with a factor.
struct WideProducts {
  HWY_INLINE WideProducts(Vector<std::uint32_t> x, std::uint32_t factor) : low(x), high(x) {
#if HWY_TARGET == HWY_SCALAR
    const std::uint64_t product = std::uint64_t{factor} * hn::GetLane(x);
    low = splat(static_cast<std::uint32_t>(product));
    high = splat(static_cast<std::uint32_t>(product >> 32));
#else
    const Tag<std::uint32_t> narrow;
    const auto odd_lanes = hn::BitCast(narrow, hn::ShiftRight<32>(hn::BitCast(Tag<std::uint64_t>(), x)));
    const Vector<std::uint64_t> even = hn::MulEven(x, splat(factor));
    const Vector<std::uint64_t> odd = hn::MulEven(odd_lanes, splat(factor));
    low = hn::OddEven(hn::BitCast(narrow, hn::ShiftLeft<32>(odd)), hn::BitCast(narrow, even));
    high = hn::OddEven(hn::BitCast(narrow, odd), hn::BitCast(narrow, hn::ShiftRight<32>(even)));
#endif
  }

  Vector<std::uint32_t> low;
  Vector<std::uint32_t> high;
};

/// Writes word `w` of the block at `offset_of(i)` to `words[w][i]`, for each `i` below `count`. It rounds that up to
/// two vectors, whose rounds overlap.
template <std::size_t Blocks, class OffsetOf>
HWY_INLINE void philox_blocks(std::uint64_t seed, std::int64_t count, const OffsetOf& offset_of,
                              std::uint32_t (&words)[4][Blocks]) {
  constexpr std::int64_t width = lanes<std::uint32_t>;
  static_assert(Blocks % (2 * width) == 0);
  count = (count + 2 * width - 1) & -(2 * width);
  for (std::int64_t i = 0; i < count; ++i) {
    words[0][i] = static_cast<std::uint32_t>(offset_of(i));
    words[1][i] = static_cast<std::uint32_t>(offset_of(i) >> 32);
  }
  for (std::int64_t i = 0; i < count; i += 2 * width) {
    const Vector<std::uint32_t> zero = splat(std::uint32_t{0});
    Vector<std::uint32_t> blocks[2][4] = {{load(words[0] + i), load(words[1] + i), zero, zero},
                                          {load(words[0] + i + width), load(words[1] + i + width), zero, zero}};
    for (std::uint32_t round = 0; round < 10; ++round) {
      const auto low_key = splat<std::uint32_t>(static_cast<std::uint32_t>(seed) + round * 0x9E37'79B9);
      const auto high_key = splat<std::uint32_t>(static_cast<std::uint32_t>(seed >> 32) + round * 0xBB67'AE85);
      KILN_UNROLLED
      for (auto& block : blocks) {
        const WideProducts first(block[0], 0xD251'1F53);
        const WideProducts second(block[2], 0xCD9E'8D57);
        block[0] = hn::Xor(second.high, hn::Xor(block[1], low_key));
        block[2] = hn::Xor(first.high, hn::Xor(block[3], high_key));
        block[1] = second.low;
        block[3] = first.low;
      }
    }
    KILN_UNROLLED
    for (int j = 0; j < 8; ++j) store<std::uint32_t>(blocks[j / 4][j % 4], words[j % 4] + i + j / 4 * width);
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
