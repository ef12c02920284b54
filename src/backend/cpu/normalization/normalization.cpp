// Chooses the method of a norm.
#include "backend/cpu/normalization/normalization.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/fast_kernels.h"
#include "backend/cpu/normalization/norm_methods.h"
#include "backend/cpu/parallel/pieces.h"

namespace kiln::detail::cpu {
namespace {

/// Columns cost a few scalar operations each, which a small batch does not repay.
bool normalizes_by_columns(const Normalization& norm) {
  return norm.across_batch && norm.positions < min_channel_run && norm.positions / 4 < norm.batch;
}

}  // namespace

Scratch<double> sum_by_channel(const float* terms, std::int64_t blocks, std::int64_t channels, std::int64_t positions) {
  Scratch<double> totals(channels);
  const std::int64_t grain = std::max(ceil_div(piece_grain, blocks * positions), ceil_div(64, positions));
  parallel_ranges(channels, grain, [&](std::int64_t begin, std::int64_t end) {
    const std::int64_t width = (end - begin) * positions;
    const Scratch<double> columns(width);
    double* sums = columns.data();
    std::fill_n(sums, width, 0.0);
    for (std::int64_t block = 0; block < blocks; ++block) {
      const float* row = terms + (block * channels + begin) * positions;
      for (std::int64_t i = 0; i < width; ++i) sums[i] += row[i];
    }
    for (std::int64_t channel = begin; channel < end; ++channel, sums += positions) {
      totals[channel] = std::accumulate(sums, sums + positions, 0.0);
    }
  });
  return totals;
}

void CpuNormalization::normalize(const Normalization& norm, const NormalizationInputs& inputs,
                                 SetStatistics* statistics, float* out) const {
  (normalizes_by_columns(norm) ? normalize_columns : normalize_sets)(norm, inputs, statistics, out);
}

void CpuNormalization::normalize_backward(const Normalization& norm, const NormalizationInputs& inputs,
                                          const SetStatistics* statistics, const float* gradient,
                                          const NormalizationGradients& out) const {
  const auto method = normalizes_by_columns(norm) ? normalize_columns_backward : normalize_sets_backward;
  method(norm, inputs, statistics, gradient, out);
}

const NormalizationKernels* normalization_kernels() {
  static constexpr CpuNormalization kernels;
  return &kernels;
}

}  // namespace kiln::detail::cpu
