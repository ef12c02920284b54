// What the kernels for one row and for many share: rounding activations, and turning a span's integer sum into a float.
#if defined(KILN_QUANTIZED_SPAN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_QUANTIZED_SPAN_INL_H
#undef KILN_QUANTIZED_SPAN_INL_H
#else
#define KILN_QUANTIZED_SPAN_INL_H
#endif

#include <algorithm>
#include <bit>
#include <limits>

#include "backend/cpu/kernels/byte_products-inl.h"
#include "backend/cpu/kernels/quantized.h"
#include "backend/quantized_kernels.h"
#include "core/half_bits.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Rounds a whole group and returns its scale. Every operation is IEEE's, so all targets give the same codes.
HWY_INLINE float round_whole_group(const float* __restrict x, std::int32_t* __restrict codes) {
  // Magnitudes compare as their bits do, with NaN as the largest.
  Vector<std::int32_t> magnitudes = splat<std::int32_t>(0);
  for (std::int64_t i = 0; i < activation_group; i += lanes<float>) {
    magnitudes = hn::Max(magnitudes, hn::BitCast(Tag<std::int32_t>(), hn::Abs(load(x + i))));
  }
  const std::int32_t largest = hn::GetLane(hn::MaxOfLanes(Tag<std::int32_t>(), magnitudes));
  if (largest == 0 || largest >= static_cast<std::int32_t>(f32_infinity_bits)) {
    std::fill_n(codes, activation_group, 0);
    return largest == 0 ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  const float scale = HWY_MAX(std::bit_cast<float>(largest) / 127, std::numeric_limits<float>::denorm_min());
  for (std::int64_t i = 0; i < activation_group; i += lanes<float>) {
    const Vector<float> steps = hn::Min(hn::Max(load(x + i) / splat(scale), splat(-127.0F)), splat(127.0F));
    // Adding 1.5 * 2^23 leaves the nearest integer, or the even one of two, in the low bits.
    const Vector<float> magic = splat(0x1.8p23F);
    store<std::int32_t>(hn::BitCast(Tag<std::int32_t>(), steps + magic) - hn::BitCast(Tag<std::int32_t>(), magic),
                        codes + i);
  }
  return scale;
}

/// The same for group `index` of a row, which zeros continue beyond `depth`.
HWY_INLINE float round_group(const float* row, std::int64_t depth, std::int64_t index, std::int32_t* codes) {
  const std::int64_t first = index * activation_group;
  if (first + activation_group <= depth) return round_whole_group(row + first, codes);
  float padded[activation_group] = {};
  if (first < depth) std::copy(row + first, row + depth, padded);
  return round_whole_group(padded, codes);
}

/// The arithmetic for one kind of weight.
template <int Bits, int Span, bool HasOffsets, bool Instruction>
struct SpanArithmetic : Multiplier<Bits, Instruction> {
  static constexpr int bits = Bits;
  static constexpr int span = Span;
  static constexpr int spans = activation_group / Span;

  /// What `add_scaled` needs of the sum of the codes that met the levels.
  static HWY_INLINE float weighed(int code_sum, float scale) {
    return HasOffsets ? static_cast<float>(code_sum) * scale : static_cast<float>(code_sum);
  }

  static HWY_INLINE Vector<float> prepared_shift(Vector<float> shift) {
    constexpr int lowering = Multiplier<Bits, Instruction>::lowering;
    static_assert(lowering == 0 || !HasOffsets);
    return lowering == 0 ? shift : shift - splat<float>(lowering);
  }

  /// `total` plus the value of the integer `products`. They are below 2^24, so taking out the zero level is exact.
  static HWY_INLINE Vector<float> add_scaled(Vector<float> total, Quads products, Vector<float> both_scales,
                                             Vector<float> shift, Vector<float> code_sums) {
    const Vector<float> raw = hn::ConvertTo(Tag<float>(), products);
    if constexpr (HasOffsets) return total + hn::MulAdd(raw, both_scales, shift * code_sums);
    return hn::MulAdd(hn::NegMulAdd(shift, code_sums, raw), both_scales, total);
  }
};

/// Asks for `lines` cache lines, into L2, since a request for L1 would occupy one of its few fill buffers for longer.
HWY_INLINE void prefetch_lines(const std::byte* base, std::int64_t offset, std::int64_t lines) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset);
  for (std::int64_t i = 0; i < lines; ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(address + static_cast<std::uintptr_t>(i * cache_line)), 0, 2);
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
