// Quantizes one row of activations into the steps that gemv-inl.h multiplies.
#if defined(KILN_GEMV_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GEMV_ROW_INL_H
#undef KILN_GEMV_ROW_INL_H
#else
#define KILN_GEMV_ROW_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <type_traits>

#include "backend/cpu/quantized/span_arithmetic-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

struct GemvOutlier {
  /// The offset in bytes of its `DecodedSpan` among those of the step.
  std::uint16_t span;
  /// The same for its level in the first lane, or the offset of its code among the stored bytes of the step.
  std::uint16_t level;
  float value;
};

/// `StoredBytes` is the size of a block if the outliers take their codes from there, and otherwise 0.
template <class Arithmetic, int StoredBytes>
struct GemvRow {
  static constexpr int step_groups = 8;
  static constexpr int step_spans = step_groups * Arithmetic::spans;

  /// The activations of one span. If their signs are split off, `codes` holds the magnitudes.
  struct PlainSpan {
    std::int8_t codes[Arithmetic::span];
    float scale;
    typename Arithmetic::CodeSum sum;
  };
  struct SignedSpan : PlainSpan {
    std::int8_t negative[Arithmetic::span];
    std::int32_t shortfall;
  };
  using Span = std::conditional_t<Arithmetic::splits_signs, SignedSpan, PlainSpan>;

  /// The weights of one span. The scale comes first and the shift last, so that a word can be loaded around any level.
  struct alignas(sizeof(Quads)) DecodedSpan {
    float scale[lanes<float>];
    std::uint8_t levels[Arithmetic::quads][sizeof(Quads)];
    float shift[lanes<float>];
  };

  struct Step {
    Span spans[step_spans];
    const GemvOutlier* outliers;
    const GemvOutlier* outliers_end;
  };

  /// The place of activation `i` of a group. The reader of plain 4-bit levels gives the even ones of each eight first.
  static constexpr int place_of(int i) {
    return Arithmetic::has_blocks || StoredBytes > 0 ? i : i / 8 * 8 + i % 2 * 4 + i % 8 / 2;
  }

  /// `group` counts within the step, and `position` within that group.
  static HWY_INLINE GemvOutlier outlier_at(int group, int position, float value) {
    const int place = place_of(position);
    const std::size_t span = (group * Arithmetic::spans + place / Arithmetic::span) * sizeof(DecodedSpan);
    const std::size_t level = StoredBytes > 0 ? (group + 1) * StoredBytes - activation_group + position
                                              : span + offsetof(DecodedSpan, levels) +
                                                    place % Arithmetic::span / 4 * sizeof(Quads) + place % 4;
    return {static_cast<std::uint16_t>(span), static_cast<std::uint16_t>(level), value};
  }

  static HWY_INLINE void split_off_signs(SignedSpan& span) {
    int shortfall = 0;
    for (int i = 0; i < Arithmetic::span; ++i) {
      shortfall -= std::min<int>(span.codes[i], 0);
      span.negative[i] = span.codes[i] < 0 ? -1 : 0;
      span.codes[i] = static_cast<std::int8_t>(std::abs(span.codes[i]));
    }
    span.shortfall = shortfall;
  }

  static void quantize(const float* x, std::int64_t depth, const GroupSplit* splits, int bias, std::byte* steps,
                       std::byte* outliers) {
    auto* next = reinterpret_cast<GemvOutlier*>(outliers);
    for (std::int64_t index = 0; index * activation_group < depth; ++index) {
      Step& step = reinterpret_cast<Step*>(steps)[index / step_groups];
      const auto in_step = static_cast<int>(index % step_groups);
      if (in_step == 0) step.outliers = next;
      for (std::uint32_t left = splits[index].outliers; left != 0; left &= left - 1) {
        const int position = std::countr_zero(left);
        *next++ = outlier_at(in_step, position, x[index * activation_group + position]);
      }
      step.outliers_end = next;

      typename Arithmetic::Group group;
      Arithmetic::quantize(x, depth, index, splits[index], bias, group);
      for (int s = 0; s < Arithmetic::spans; ++s) {
        Span& span = step.spans[in_step * Arithmetic::spans + s];
        for (int i = 0; i < Arithmetic::span; ++i) span.codes[place_of(i)] = group.codes[s * Arithmetic::span + i];
        span.scale = group.scale;
        span.sum = group.sums[s];
        if constexpr (Arithmetic::splits_signs) split_off_signs(span);
      }
    }
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
