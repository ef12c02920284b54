// The inner loops of the exact product of two int8 matrices. int8_gemm.cpp describes the method.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// Rows of `depth` codes. There are at least four in each.
struct CodeRows {
  const std::int8_t* codes;
  std::int64_t stride;
  std::int64_t count;
  std::int64_t depth;
};

inline constexpr std::int64_t max_int8_panel_width = 64;

/// Some columns of the weight, ready to be multiplied.
struct Int8Panel {
  /// For every four levels along the depth, those of each column in turn.
  std::uint8_t* levels;
  std::int64_t columns;
  std::int32_t level_sums[max_int8_panel_width];
  /// The result is `(products - zero_level * row_sum - correction) * scale`.
  std::int32_t zero_levels[max_int8_panel_width];
  std::int32_t corrections[max_int8_panel_width];
  float scales[max_int8_panel_width];
};

struct Int8GemmKernels {
  std::int64_t panel_width;
  /// What is added to a code of the weight to give its level.
  std::int32_t bias;
  void (*sum_rows)(const CodeRows& x, std::int32_t* sums);
  /// Fills in the panel's `levels`, `columns` and `level_sums`.
  void (*pack)(const CodeRows& columns, Int8Panel& panel);
  void (*multiply)(const CodeRows& x, const std::int32_t* row_sums, const Int8Panel& panel, float* out,
                   std::int64_t out_stride);
};

Int8GemmKernels int8_gemm_kernels();

}  // namespace kiln::detail::cpu
