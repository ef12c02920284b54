// The search has two stages. The first finds a scale and an offset for each span, as if any float could be stored: it
// rounds the span's values under several trial scales, and fits the best scale to each set of codes by least squares.
// The second derives the block's f16 units from those, and tries the nearby multiples of them for each span.
//
// The loops over spans are kept from being unrolled, since they would then stay scalar.
#include "backend/cpu/quantized/encoders/scale_search.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/dtype/half_bits.h"

namespace kiln::detail::cpu {
namespace {

constexpr float no_fit_yet = std::numeric_limits<float>::infinity();

/// The smallest step of any format is 2^-24, so a value below this always rounds as 0 does. Reading it as 0 keeps every
/// product of the search from underflowing.
constexpr float negligible_value = 0x1p-40F;
/// No format reaches this value. Reading larger ones as it keeps every product from overflowing.
constexpr float unreachable_value = 0x1p40F;

/// The nearest f16 whose magnitude is not below that of `value`, or an infinity. Rounding a subnormal unit down could
/// clip much of a block.
float half_covering(float value) {
  const std::uint16_t bits = f16_bits_from(value);
  const bool falls_short = std::abs(from_f16_bits(bits)) < std::abs(value);
  return from_f16_bits(static_cast<std::uint16_t>(falls_short ? bits + 1 : bits));
}

/// Both sides of the choice are computed, so that loops over spans have no branches and vectorize.
float quotient_or_zero(float dividend, float divisor) {
  const float quotient = dividend / (divisor == 0 ? 1 : divisor);
  return divisor == 0 ? 0 : quotient;
}

/// How much a value's squared error counts, given its square over the mean square of its span. In a language model the
/// loss is most sensitive to the outliers, and to the weights that are nearly zero, which is what training makes of
/// those that meet huge activations. This follows the mean Fisher information of SmolLM2's weights by their size.
float importance(float ratio) { return 1 + 0.04F * ratio * ratio + 4 / (1 + 100 * ratio); }

/// The best scale and offset so far for each span.
struct Fits {
  ForEachSpan scales = {};
  ForEachSpan offsets = {};
  ForEachSpan errors;

  Fits() { errors.fill(no_fit_yet); }

  void keep_if_better(int s, float scale, float offset, float error) {
    const bool is_better = error < errors[s];
    scales[s] = is_better ? scale : scales[s];
    offsets[s] = is_better ? offset : offsets[s];
    errors[s] = is_better ? error : errors[s];
  }
};

template <int Count, bool HasOffsets>
class ScaleSearch {
 public:
  ScaleSearch(const float* values, const SearchPlan& plan) : plan_(plan), sum_codes_(sum_codes_kernel(plan.codes)) {
    spans_.count = Count;
    for (int i = 0; i < span; ++i) {
      for (int s = 0; s < Count; ++s) spans_.values[i * Count + s] = values[s * span + i];
    }
    for (float& value : spans_.values) {
      value = std::abs(value) < negligible_value ? 0 : std::min(std::max(value, -unreachable_value), unreachable_value);
    }
    find_ranges();
    weigh();
  }

  /// The first stage.
  Fits fit_freely() const {
    Fits best;
    ForEachSpan scales;
    ForEachSpan offsets = {};
    for (int trial = 0; trial < plan_.overshoots.count; ++trial) {
      const float overshoot = plan_.overshoots[trial];
      if constexpr (HasOffsets) {
        for (int low_trial = 0; low_trial < plan_.overshoots.count; ++low_trial) {
          const float below = plan_.overshoots[low_trial];
          for (int s = 0; s < Count; ++s) {
            const float lowest = std::min(lowest_[s], 0.0F);
            scales[s] = (highest_[s] - lowest) / (plan_.codes.highest + overshoot + below);
            offsets[s] = std::min(lowest + below * scales[s], 0.0F);
          }
          refit(scales, offsets, best);
        }
      } else {
        // The codes reach further below zero than above, so the sign of the scale sends the extreme value there.
        for (int s = 0; s < Count; ++s) scales[s] = extreme(s) / (plan_.codes.lowest - overshoot);
        refit(scales, offsets, best);
        // Uneven codes also differ in their spacing on the two sides, so the other sign may fit better.
        if (plan_.codes.nearest != nullptr) {
          for (int s = 0; s < Count; ++s) scales[s] = extreme(s) / (plan_.codes.highest + overshoot);
          refit(scales, offsets, best);
        }
      }
    }
    return best;
  }

  /// The second stage.
  SearchedBlock fit_multiples(const Fits& free) const {
    float largest = 0;
    float deepest = 0;
    for (int s = 0; s < Count; ++s) {
      if (std::abs(free.scales[s]) > std::abs(largest)) largest = free.scales[s];
      if (-free.offsets[s] > deepest) deepest = -free.offsets[s];
    }
    const auto outermost = static_cast<float>(HasOffsets ? plan_.highest_multiple : plan_.lowest_multiple);
    SearchedBlock block = {.scale_unit = largest == 0 ? 0 : half_covering(largest / outermost),
                           .offset_unit = deepest == 0 ? 0 : half_covering(deepest / outermost)};
    if (std::isinf(block.scale_unit) || std::isinf(block.offset_unit)) return block;
    const Fits best = best_multiples(free, block.scale_unit, block.offset_unit);
    for (int s = 0; s < Count; ++s) {
      block.scales[s] = static_cast<int>(best.scales[s]);
      block.offsets[s] = static_cast<int>(best.offsets[s]);
    }
    return block;
  }

 private:
  static constexpr int span = search_values / Count;

  float extreme(int s) const { return highest_[s] > -lowest_[s] ? highest_[s] : lowest_[s]; }

  void find_ranges() {
    for (int s = 0; s < Count; ++s) lowest_[s] = highest_[s] = spans_.values[s];
    for (int i = 1; i < span; ++i) {
#pragma GCC unroll 1
      for (int s = 0; s < Count; ++s) {
        lowest_[s] = std::min(lowest_[s], spans_.values[i * Count + s]);
        highest_[s] = std::max(highest_[s], spans_.values[i * Count + s]);
      }
    }
  }

  void weigh() {
    ForEachSpan factors = {};
    for (int i = 0; i < span; ++i) {
#pragma GCC unroll 1
      for (int s = 0; s < Count; ++s) factors[s] += spans_.values[i * Count + s] * spans_.values[i * Count + s];
    }
    for (int s = 0; s < Count; ++s) factors[s] = quotient_or_zero(span, factors[s]);
    for (int i = 0; i < span; ++i) {
#pragma GCC unroll 1
      for (int s = 0; s < Count; ++s) {
        const float value = spans_.values[i * Count + s];
        const float weight = importance(factors[s] * (value * value));
        spans_.weights[i * Count + s] = weight;
        total_weights_[s] += weight;
        means_[s] += weight * value;
      }
    }
    for (int s = 0; s < Count; ++s) means_[s] /= total_weights_[s];
  }

  /// The weighted squared error of span `s`, less a constant.
  float error_of(const CodeSums& sums, int s, float scale, float offset) const {
    if constexpr (!HasOffsets) return scale * (scale * sums.squared_codes[s] - 2 * sums.codes_times_values[s]);
    const float cross = sums.codes_times_values[s] - offset * sums.codes[s];
    const float distance = offset - means_[s];
    return scale * (scale * sums.squared_codes[s] - 2 * cross) + total_weights_[s] * distance * distance;
  }

  /// Rounds under the given scales and offsets, and fits new ones to the resulting codes.
  void refit(const ForEachSpan& scales, const ForEachSpan& offsets, Fits& best) const {
    CodeSums sums;
    sum_codes_(spans_, plan_.codes, scales, offsets, sums);
#pragma GCC unroll 1
    for (int s = 0; s < Count; ++s) {
      float scale = quotient_or_zero(sums.codes_times_values[s], sums.squared_codes[s]);
      float offset = 0;
      if constexpr (HasOffsets) {
        // If all codes are the same, their variance is only rounding error, and the offset alone fits best.
        const float mean_code = sums.codes[s] / total_weights_[s];
        const float variance = sums.squared_codes[s] - mean_code * sums.codes[s];
        const float covariance = sums.codes_times_values[s] - means_[s] * sums.codes[s];
        const float slope = quotient_or_zero(covariance, variance > 1e-5F * sums.squared_codes[s] ? variance : 0);
        const float intercept = means_[s] - slope * mean_code;
        // An offset cannot be positive.
        scale = std::max(intercept < 0 ? slope : scale, 0.0F);
        offset = std::min(intercept, 0.0F);
      }
      best.keep_if_better(s, scale, offset, error_of(sums, s, scale, offset));
    }
  }

  /// The multiple of `unit` that is `steps` away from the nearest one to `value`, within what the format can store.
  float multiple_near(float value, float unit, int steps) const {
    const float nearest = quotient_or_zero(value, unit) + integer_rounder - integer_rounder;
    return std::min(std::max(nearest + static_cast<float>(steps), static_cast<float>(plan_.lowest_multiple)),
                    static_cast<float>(plan_.highest_multiple));
  }

  /// The result holds multiples of the units.
  Fits best_multiples(const Fits& free, float scale_unit, float offset_unit) const {
    Fits best;
    constexpr int offset_reach = HasOffsets ? 1 : 0;
    for (int scale_steps = -1; scale_steps <= 1; ++scale_steps) {
      for (int offset_steps = -offset_reach; offset_steps <= offset_reach; ++offset_steps) {
        ForEachSpan of_scales;
        ForEachSpan of_offsets = {};
        ForEachSpan scales;
        ForEachSpan offsets = {};
#pragma GCC unroll 1
        for (int s = 0; s < Count; ++s) {
          of_scales[s] = multiple_near(free.scales[s], scale_unit, scale_steps);
          scales[s] = scale_unit * of_scales[s];
          if constexpr (HasOffsets) {
            // The offset follows the scale, so that the code of the span's mean keeps its value.
            const float pivot = quotient_or_zero(means_[s] - free.offsets[s], free.scales[s]);
            const float offset = free.offsets[s] - (scales[s] - free.scales[s]) * pivot;
            of_offsets[s] = multiple_near(-offset, offset_unit, offset_steps);
            offsets[s] = -offset_unit * of_offsets[s];
          }
        }
        CodeSums sums;
        sum_codes_(spans_, plan_.codes, scales, offsets, sums);
#pragma GCC unroll 1
        for (int s = 0; s < Count; ++s) {
          best.keep_if_better(s, of_scales[s], of_offsets[s], error_of(sums, s, scales[s], offsets[s]));
        }
      }
    }
    return best;
  }

  const SearchPlan& plan_;
  SumCodes sum_codes_;
  InterleavedSpans spans_;
  ForEachSpan lowest_;
  ForEachSpan highest_;
  ForEachSpan total_weights_ = {};
  /// The weighted mean of each span.
  ForEachSpan means_ = {};
};

template <int Count, bool HasOffsets>
SearchedBlock search_both_stages(const float* values, const SearchPlan& plan) {
  const ScaleSearch<Count, HasOffsets> search(values, plan);
  return search.fit_multiples(search.fit_freely());
}

}  // namespace

SearchedBlock search_block(const float* values, const SearchPlan& plan) {
  if (plan.span == 16) {
    return (plan.has_offsets ? search_both_stages<16, true> : search_both_stages<16, false>)(values, plan);
  }
  return (plan.has_offsets ? search_both_stages<8, true> : search_both_stages<8, false>)(values, plan);
}

ForEachSpan search_scales(const float* values, const SearchPlan& plan) {
  return ScaleSearch<8, false>(values, plan).fit_freely().scales;
}

}  // namespace kiln::detail::cpu
