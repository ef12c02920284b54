// Rounds spans of values to codes. There is no fused multiply-add, so every instruction set gives the same bits.
#include "backend/cpu/quantized/encoders/rounding_kernels.h"

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/quantized/encoders/rounding_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

template <bool HasTable>
void sum_codes(const InterleavedSpans& spans, const CodeSet& codes, const ForEachSpan& scales,
               const ForEachSpan& offsets, CodeSums& sums) {
  // There may be only eight spans.
  const hn::CappedTag<float, 8> tag;
  const auto lowest = hn::Set(tag, codes.lowest);
  const auto highest = hn::Set(tag, codes.highest);
  const auto one = hn::Set(tag, 1.0F);
  const auto shift = hn::Set(tag, HasTable ? CodeSet::table_origin : integer_rounder);
  for (int first = 0; first < spans.count; first += static_cast<int>(hn::Lanes(tag))) {
    const auto scale = hn::LoadU(tag, scales.data() + first);
    const auto is_zero = scale == hn::Zero(tag);
    const auto factor = hn::IfThenZeroElse(is_zero, one / hn::IfThenElse(is_zero, one, scale));
    const auto offset = hn::LoadU(tag, offsets.data() + first);
    auto of_codes = hn::Zero(tag);
    auto of_squares = hn::Zero(tag);
    auto of_products = hn::Zero(tag);
    for (int i = first; i < search_values; i += spans.count) {
      const auto value = hn::LoadU(tag, spans.values.data() + i);
      auto code = hn::Min(hn::Max((value - offset) * factor, lowest), highest);
      if constexpr (HasTable) {
        const hn::RebindToSigned<decltype(tag)> indices;
        code = hn::GatherIndex(tag, codes.nearest, hn::ConvertTo(indices, code + code + shift));
      } else {
        code = code + shift - shift;
      }
      const auto weighted = code * hn::LoadU(tag, spans.weights.data() + i);
      of_codes = of_codes + weighted;
      of_squares = of_squares + weighted * code;
      of_products = of_products + weighted * value;
    }
    hn::StoreU(of_codes, tag, sums.codes.data() + first);
    hn::StoreU(of_squares, tag, sums.squared_codes.data() + first);
    hn::StoreU(of_products, tag, sums.codes_times_values.data() + first);
  }
}

SumCodes sum_codes_for(bool has_table) { return has_table ? sum_codes<true> : sum_codes<false>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(sum_codes_for);

SumCodes sum_codes_kernel(const CodeSet& codes) {
  return HWY_DYNAMIC_DISPATCH(sum_codes_for)(codes.nearest != nullptr);
}

}  // namespace kiln::detail::cpu
#endif
