// The arithmetic that quantized GEMV and GEMM share: quantizing a group of activations, and scaling the integer sum of
// a span to f32.
#if defined(KILN_SPAN_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_SPAN_ARITHMETIC_INL_H
#undef KILN_SPAN_ARITHMETIC_INL_H
#else
#define KILN_SPAN_ARITHMETIC_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "backend/cpu/quantized/int8_dot-inl.h"
#include "backend/cpu/quantized/outliers-inl.h"
#include "backend/cpu/quantized/quantized_kernels.h"
#include "backend/quantized.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Quantizes group `index` of a row to int8 codes, and returns its scale. Outliers get the code 0. It uses only IEEE
/// operations, so all targets give the same codes.
HWY_INLINE float quantize_group(const float* row, std::int64_t depth, std::int64_t index, const GroupSplit& split,
                                std::int32_t* __restrict codes) {
  if (split.largest == 0) {
    std::fill_n(codes, activation_group, 0);
    return 0;
  }
  float padded[activation_group];
  const float* x = whole_group(row, depth, index, padded);
  const float scale = split.largest / 127;
  for (std::int64_t i = 0; i < activation_group; i += lanes<float>) {
    const Vector<float> values = load(x + i);
    const Vector<float> sizes = hn::Abs(values);
    const auto is_quantized = hn::And(sizes > splat(split.lower_bound), sizes <= splat(split.largest));
    const Vector<float> steps = hn::IfThenElseZero(is_quantized, values) / splat(scale);
    // Adding 1.5 * 2^23 rounds to the nearest integer, with ties to even, and leaves that integer in the low bits.
    const Vector<float> magic = splat(0x1.8p23F);
    const Vector<float> shifted = hn::Min(hn::Max(steps, splat(-127.0F)), splat(127.0F)) + magic;
    store<std::int32_t>(hn::BitCast(Tag<std::int32_t>(), shifted) - hn::BitCast(Tag<std::int32_t>(), magic), codes + i);
  }
  return scale;
}

/// The arithmetic for one kind of weight. `HasBlocks` is true for GGUF's block formats, whose zero point is fixed.
template <int Bits, int Span, bool HasBlocks, bool HasOffsets, bool HasDot>
struct SpanArithmetic : Int8Dot<Bits, HasDot, HasBlocks && !HasOffsets> {
  using Dot = Int8Dot<Bits, HasDot, HasBlocks && !HasOffsets>;
  using Dot::sign_offset;
  static constexpr int span = Span;
  static constexpr int spans = activation_group / Span;
  static constexpr int quads = Span / 4;
  static constexpr bool has_blocks = HasBlocks;
  static constexpr bool has_fixed_zero = HasBlocks && !HasOffsets;

  /// The sum of some activation codes, in the form that `start` and `add_scaled` take.
  using CodeSum = std::conditional_t<Dot::is_centered, std::int32_t, float>;

  /// One quantized group of one row.
  struct Group {
    std::int8_t codes[activation_group];
    float scale;
    CodeSum sums[spans];
  };

  /// Quantizes group `index` of a row. `bias` is that of the format.
  static HWY_INLINE void quantize(const float* row, std::int64_t depth, std::int64_t index, const GroupSplit& split,
                                  int bias, Group& group) {
    HWY_ALIGN std::int32_t codes[activation_group];
    group.scale = quantize_group(row, depth, index, split, codes);
    for (int s = 0; s < spans; ++s) {
      Quads total = splat<std::int32_t>(0);
      for (int i = s * Span; i < (s + 1) * Span; i += lanes<float>) {
        const Quads some = load(codes + i);
        total = total + some;
        store_bytes(some, group.codes + i);
      }
      // Each four lanes have become the bytes of one.
      const Tag<std::int32_t> tag;
      const auto is_back = hn::TestBit(hn::Iota(tag, 0), splat<std::int32_t>(2));
      group.sums[s] = code_sum(hn::GetLane(hn::SumOfLanes(tag, hn::IfThenZeroElse(is_back, total))),
                               hn::GetLane(hn::SumOfLanes(tag, hn::IfThenElseZero(is_back, total))), bias, group.scale);
    }
  }

  /// The first three arguments are those of `centered_start`, and `scale` is that of the activations.
  static HWY_INLINE CodeSum code_sum(int front, int back, int bias, float scale) {
    if constexpr (Dot::is_centered) {
      return Dot::template centered_start<quads>(front, back, bias);
    } else {
      return static_cast<float>(front + back) * (HasOffsets ? scale : 1);
    }
  }

  static HWY_INLINE Quads start(Vector<CodeSum> code_sums) {
    return Dot::is_centered ? hn::BitCast(Tag<std::int32_t>(), code_sums) : splat<std::int32_t>(0);
  }

  static HWY_INLINE Vector<float> prepared_shift(Vector<float> shift) {
    static_assert(sign_offset == 0 || !HasOffsets);
    return sign_offset == 0 ? shift : shift - splat<float>(sign_offset);
  }

  /// Returns `total` plus the real value of the integer `products`. They are below 2^24, so correcting them for the
  /// zero point in f32 is exact. Without offsets, the two scales are not multiplied first, since that could underflow.
  static HWY_INLINE Vector<float> add_scaled(Vector<float> total, Quads products, Vector<float> activation_scale,
                                             Vector<float> scale, Vector<float> shift, Vector<CodeSum> code_sums) {
    const Vector<float> raw = hn::ConvertTo(Tag<float>(), products);
    if constexpr (!HasBlocks) {
      return hn::MulAdd(hn::NegMulAdd(shift, code_sums, raw) * activation_scale, scale, total);
    } else if constexpr (!HasOffsets) {
      // Centering the sum, or making 8-bit levels signed, has already subtracted the zero point.
      return hn::MulAdd(raw * activation_scale, scale, total);
    } else if constexpr (Dot::in_pairs) {
      // Without the dot-product instruction, the number of instructions matters more than the latency of the total.
      return hn::MulAdd(raw, scale * activation_scale, hn::MulAdd(shift, code_sums, total));
    } else {
      return total + hn::MulAdd(raw, scale * activation_scale, shift * code_sums);
    }
  }

  /// Dequantizes `levels`, one in each lane, exactly as `dequantize` does. Either both `levels` and `shift` are
  /// prepared, or neither is.
  static HWY_INLINE Vector<float> decoded(Quads levels, Vector<float> scale, Vector<float> shift) {
    const Vector<float> level = hn::ConvertTo(Tag<float>(), levels);
    // The scales of a format with offsets have so few bits that the product is exact, so fusing it changes nothing.
    return HasOffsets ? hn::MulAdd(level, scale, shift) : (level - shift) * scale;
  }
};

/// Prefetches `lines` cache lines into L2. A prefetch into L1 would occupy one of its few fill buffers for longer.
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
