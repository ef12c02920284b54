// The inner loops of matrix multiplication.
#pragma once

#include <cstdint>

#include "backend/cpu/matmul/lookahead.h"

namespace kiln::detail::cpu {

inline constexpr int tile_rows = 6;

/// A product of operands in cache. The columns of B come in panels of `TileKernels::panel_width`, within which they are
/// adjacent; the last panel is readable up to a whole vector.
template <class T>
struct Tiles {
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
  /// Adds to C instead of overwriting it.
  bool accumulate;
  /// Unless null, each column of C is first multiplied by one of these. They are readable up to a whole vector.
  const T* factors;
  /// It advances once for each cache line of a tile's rows of A.
  Lookahead* lookahead;
};

template <class T>
struct TileKernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  /// For a panel of B that stays in L1 while all rows of A pass.
  void (*multiply)(const Tiles<T>& tiles);
  /// For at most `tile_rows` contiguous rows of A, past which packed panels stream from L2.
  void (*multiply_strip)(const Tiles<T>& tiles);
  /// Copies [depth, columns] with adjacent columns into panels of [depth, panel_width], padded with zeros.
  void (*pack_panels)(const T* from, std::int64_t depth_stride, std::int64_t depth, std::int64_t columns, T* to);
};

template <class T>
const TileKernels<T>& tile_kernels();
template <>
const TileKernels<float>& tile_kernels();
template <>
const TileKernels<double>& tile_kernels();

}  // namespace kiln::detail::cpu
