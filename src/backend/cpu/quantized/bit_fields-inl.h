// Loads bit fields from anywhere in a quantized block into the lanes of a vector, with shuffles that are planned at
// compile time.
#if defined(KILN_BIT_FIELDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_BIT_FIELDS_INL_H
#undef KILN_BIT_FIELDS_INL_H
#else
#define KILN_BIT_FIELDS_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "backend/cpu/quantized/group_lanes-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The fields are shuffled out of *windows* of sixteen bytes, and a 16-bit multiplication then shifts each of them by
/// its own amount.
struct FieldPlan {
  static constexpr int most_windows = 8;

  int windows = 0;
  int starts[most_windows] = {};
  std::uint8_t picks[most_windows][lanes<std::uint8_t>] = {};
  std::uint16_t factors[lanes<std::uint16_t>] = {};
  bool shifts = false;
};

template <class T, int Size, int Width, int To, class Bit>
constexpr FieldPlan plan_fields(const Bit& bit) {
  FieldPlan plan;
  for (auto& picks : plan.picks) std::ranges::fill(picks, 0x80);
  bool is_done[lanes<T>] = {};
  for (; std::ranges::count(is_done, false) > 0; ++plan.windows) {
    int start = Size - 16;
    for (int lane = 0; lane < lanes<T>; ++lane) start = is_done[lane] ? start : std::min(start, bit(lane) / 8);
    plan.starts[plan.windows] = start;
    for (int lane = 0; lane < lanes<T>; ++lane) {
      const int first = bit(lane) / 8 - start;
      const int last = (bit(lane) + Width - 1) / 8 - start;
      if (is_done[lane] || last >= 16) continue;
      is_done[lane] = true;
      const int shift = To - bit(lane) % 8;
      std::uint8_t* picks = plan.picks[plan.windows] + lane * sizeof(T) + shift / 8;
      for (int byte = first; byte <= last; ++byte) *picks++ = static_cast<std::uint8_t>(byte);
      plan.factors[lane * sizeof(T) / 2] = static_cast<std::uint16_t>(1 << (shift % 8));
      plan.shifts = plan.shifts || shift % 8 != 0;
    }
  }
  return plan;
}

template <class T, int Size, int Width, int To, class Bit>
inline constexpr FieldPlan field_plan = plan_fields<T, Size, Width, To>(Bit());

/// Returns in each lane of type `T` the `Width` bits that start at bit `Bit()(lane)` of a block of `Size` bytes,
/// shifted left by `To`. It reads nothing outside the block.
template <class T, int Size, int Width, int To, class Bit>
HWY_INLINE Quads load_fields(const std::uint8_t* block, Bit /*bit*/) {
  static_assert(To >= 8 && To + Width <= 16);
  constexpr const FieldPlan& plan = field_plan<T, Size, Width, To, Bit>;
  Quads fields = splat<std::int32_t>(0);
  KILN_UNROLLED
  for (int w = 0; w < plan.windows; ++w) {
    fields =
        hn::Or(fields, hn::TableLookupBytesOr0(load_for_all_groups(block + plan.starts[w]), load_quads(plan.picks[w])));
  }
  if constexpr (plan.shifts) fields = as_quads(as_lanes<std::uint16_t>(fields) * load(plan.factors));
  if constexpr (Width == 8 && !plan.shifts) return fields;
  return hn::And(fields, as_quads(splat<T>(((1 << Width) - 1) << To)));
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
