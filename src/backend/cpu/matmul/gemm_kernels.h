// The GEMM micro-kernel and the packing of B. Attention uses them too.
#pragma once

#include <cstdint>

#include "backend/cpu/matmul/prefetcher.h"
#include "backend/cpu/simd/bf16_dot.h"

namespace kiln::detail::cpu {

/// The micro-kernel accumulates a tile of C in registers. A tile has this many rows, and is one panel wide.
inline constexpr int tile_rows = 6;

/// A product C = A B whose operands are in cache. B comes in panels of `GemmKernels::panel_width` contiguous columns,
/// and its last panel must be readable up to a whole vector.
template <class T>
struct GemmArgs {
  const T* a;
  std::int64_t a_row_stride;
  std::int64_t a_depth_stride;
  const T* b;
  std::int64_t b_depth_stride;
  std::int64_t b_panel_stride;
  T* c;
  std::int64_t c_row_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// Whether to add to C instead of overwriting it.
  bool accumulate;
  /// If it is not null, column `j` of C is multiplied by `c_scales[j]` before the product is added. It must be readable
  /// up to a whole vector.
  const T* c_scales;
  /// The kernel advances it once for each cache line that a tile reads along its rows of A.
  Prefetcher* prefetcher;
};

/// The kernels of the current target, with the number of elements in a vector and in a row of a panel.
template <class T>
struct GemmKernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  /// Multiplies any number of rows of A. Each panel of B stays in L1 while all of those rows pass over it.
  void (*multiply)(const GemmArgs<T>& args);
  /// Multiplies at most `tile_rows` contiguous rows of A, which stay in L1 while packed panels of B stream from L2.
  void (*multiply_strip)(const GemmArgs<T>& args);
  /// Packs a matrix [depth, columns] with contiguous rows into panels [depth, panel_width], padded with zeros. The
  /// panels begin `panel_stride` apart.
  void (*pack_panels)(const T* from, std::int64_t depth_stride, std::int64_t depth, std::int64_t columns, T* to,
                      std::int64_t panel_stride);
};

/// With a bf16 dot product, A and B hold pairs (pair_kernels.h), and the depth counts those. C is f32 either way.
template <class T>
const GemmKernels<T>& gemm_kernels(Bf16Dot dot = Bf16Dot::none);
template <>
const GemmKernels<float>& gemm_kernels(Bf16Dot dot);
template <>
const GemmKernels<double>& gemm_kernels(Bf16Dot dot);

}  // namespace kiln::detail::cpu
