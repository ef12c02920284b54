// Chooses the activations that are not quantized to int8.
//
// The largest magnitude in a group sets the quantization step for the whole group. An *outlier* is a value that would
// make that step too coarse for the others, so it is taken out of the group and multiplied in f32. The choice depends
// only on the activations, so the other values keep their accuracy even where the outlier's weight is zero. If the
// large values are the majority, the small ones are the outliers.
#if defined(KILN_OUTLIERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_OUTLIERS_INL_H
#undef KILN_OUTLIERS_INL_H
#else
#define KILN_OUTLIERS_INL_H
#endif

#include <algorithm>
#include <bit>

#include "backend/cpu/quantized/quantized_kernels.h"
#include "backend/cpu/simd/vector-inl.h"
#include "backend/quantized.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Returns group `index` of a row. If the group reaches beyond `depth`, it is copied to `padded` and filled up with
/// zeros.
HWY_INLINE const float* whole_group(const float* row, std::int64_t depth, std::int64_t index, float* padded) {
  const std::int64_t first = index * activation_group;
  if (first + activation_group <= depth) return row + first;
  std::fill_n(padded, activation_group, 0.0F);
  if (first < depth) std::copy(row + first, row + depth, padded);
  return padded;
}

/// The magnitudes of one group. They are compared as integers, which puts NaN above infinity.
class Magnitudes {
 public:
  explicit HWY_INLINE Magnitudes(const float* x) {
    KILN_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      bits_[v] = hn::And(hn::BitCast(Tag<std::int32_t>(), load(x + v * lanes<float>)), splat(INT32_MAX));
    }
  }

  HWY_INLINE float largest() const {
    return largest_of([](auto bits) HWY_ATTR { return bits; });
  }

  /// The largest magnitude below `limit`, or zero if there is none.
  HWY_INLINE float largest_below(float limit) const {
    return largest_of([&](auto bits) HWY_ATTR { return hn::IfThenElseZero(bits < bits_of(limit), bits); });
  }

  HWY_INLINE int count_above(float limit) const {
    std::size_t count = 0;
    KILN_UNROLLED
    for (const Vector<std::int32_t>& bits : bits_) count += hn::CountTrue(Tag<std::int32_t>(), bits > bits_of(limit));
    return static_cast<int>(count);
  }

  /// A mask with a bit for each magnitude above `limit`.
  HWY_INLINE std::uint32_t mask_above(float limit) const {
    std::uint32_t found = 0;
    KILN_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      std::uint8_t bytes[8] = {};
      hn::StoreMaskBits(Tag<std::int32_t>(), bits_[v] > bits_of(limit), bytes);
      found |= static_cast<std::uint32_t>(bytes[0] | (bytes[1] << 8)) << (v * lanes<float>);
    }
    return found;
  }

 private:
  static constexpr int vectors = activation_group / lanes<float>;

  static HWY_INLINE Vector<std::int32_t> bits_of(float value) { return splat(std::bit_cast<std::int32_t>(value)); }

  template <class Choose>
  HWY_INLINE float largest_of(const Choose& choose) const {
    Vector<std::int32_t> most = choose(bits_[0]);
    KILN_UNROLLED
    for (int v = 1; v < vectors; ++v) most = hn::Max(most, choose(bits_[v]));
    return std::bit_cast<float>(extreme_lane<true, std::int32_t>(most));
  }

  Vector<std::int32_t> bits_[vectors];
};

/// Only a group whose largest magnitude is in this range is quantized. Outside it, the product of the group's scale
/// with a GGUF block's scale could underflow or overflow.
inline constexpr float min_quantizable = 0x1p-90F;
inline constexpr float max_quantizable = 0x1p90F;

/// The largest magnitude of a group must be less than this multiple of the median of its nonzero magnitudes. That makes
/// about one in 200 normally distributed values an outlier. A lower ratio gains little accuracy, and makes many more
/// outliers.
inline constexpr float max_over_median = 5;

/// The same limit relative to the lower quartile, which catches the case in which large values are the majority.
inline constexpr float max_over_quartile = 64;

/// A group has a *gap* if no magnitude lies between `largest / max_over_median` and `largest / narrow_gap_top`, or
/// between `largest / max_over_quartile` and `largest / wide_gap_top`. About one in 1,000 normally distributed groups
/// has values below a gap.
inline constexpr float narrow_gap_top = 2.5;
inline constexpr float wide_gap_top = 8;

/// Takes the largest values out of a group until the rest can be quantized, and then takes out any that lie below a
/// gap.
HWY_INLINE GroupSplit split_group(const float* x) {
  const Magnitudes magnitudes(x);
  const int nonzero = magnitudes.count_above(0);
  float largest = magnitudes.largest();
  for (int taken = 0;; taken = magnitudes.count_above(largest)) {
    if (largest < min_quantizable) return {0, 0, magnitudes.mask_above(0)};
    const int kept = nonzero - taken;
    const auto kept_within = [&](float ratio)
                                 HWY_ATTR { return magnitudes.count_above(largest * (1 / ratio)) - taken; };
    const int near = kept_within(max_over_median);
    const int far = kept_within(max_over_quartile);
    if (largest <= max_quantizable && 2 * near > kept && 4 * far > 3 * kept) {
      const std::uint32_t large = taken == 0 ? 0 : magnitudes.mask_above(largest);
      const bool has_narrow_gap = kept_within(narrow_gap_top) == near;
      if (!has_narrow_gap && kept_within(wide_gap_top) != far) return {0, largest, large};
      const float bound = largest * (has_narrow_gap ? 1 / max_over_median : 1 / max_over_quartile);
      return {bound, largest, large | (magnitudes.mask_above(0) & ~magnitudes.mask_above(bound))};
    }
    largest = magnitudes.largest_below(largest);
  }
}

inline std::int64_t find_outliers(const float* row, std::int64_t depth, GroupSplit* splits) {
  std::int64_t count = 0;
  for (std::int64_t index = 0; index * activation_group < depth; ++index) {
    float padded[activation_group];
    splits[index] = split_group(whole_group(row, depth, index, padded));
    count += std::popcount(splits[index].outliers);
  }
  return count;
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
