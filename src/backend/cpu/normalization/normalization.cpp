// The entry points of the CPU's norms, which choose between its two methods.
// norm_methods.h opens with an overview of the methods and of this folder.
#include <algorithm>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/normalization/norm_methods.h"
#include "backend/cpu/parallel/pieces.h"

namespace kiln::detail::cpu {
namespace {

/// Each column costs a few scalar operations, which is too much if the batch is small.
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

bool CpuBackend::supports(const Normalization& problem) const { return problem.dtype == DType::f32; }

void CpuBackend::normalization(const Normalization& problem, const Array& x, const Array& weight, const Array& bias,
                               SetStatistics* statistics, float* out) {
  const auto method = normalizes_by_columns(problem) ? normalize_columns : normalize_sets;
  method(problem, {first_element<float>(x), first_element<float>(weight), first_element<float>(bias)}, statistics, out);
}

void CpuBackend::normalization_backward(const Normalization& problem, const Array& x, const Array& weight,
                                        const SetStatistics* statistics, const Array& gradient,
                                        const NormalizationGradients& out) {
  const auto method = normalizes_by_columns(problem) ? normalize_columns_backward : normalize_sets_backward;
  method(problem, {first_element<float>(x), first_element<float>(weight), nullptr}, statistics,
         first_element<float>(gradient), out);
}

}  // namespace kiln::detail::cpu
