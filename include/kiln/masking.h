/// \file
/// Selecting slices by a mask, and counting one. `mask_select` and `mask_fill`, for single elements, are in indexing.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/reduction.h"

namespace kiln {

namespace detail {

AnyTensor select_rows(const AnyTensor& x, const AnyTensor& mask);
AnyTensor compress(const AnyTensor& x, std::int64_t axis, const AnyTensor& mask);
/// Over `axes`, or over all axes if that is null.
AnyTensor count_nonzero(const AnyTensor& x, const Axes* axes, bool keep);

}  // namespace detail

/// NumPy's `x[mask]`: the rows of `x` where `mask` is true, in row-major order. One axis replaces those of the mask, so
/// [a, b, c] and a mask [a, b] give [count, c]. Throws `ShapeError` unless the shape of `x` begins with that of `mask`.
template <int Rank, Kind K, int MaskRank, Kind MaskKind>
[[nodiscard]] auto select_rows(const Tensor<Rank, K>& x, const Tensor<MaskRank, MaskKind>& mask) {
  static_assert(Rank == dynamic || MaskRank <= Rank, "kiln: the mask has more axes than the tensor");
  constexpr int rank =
      detail::changed_rank<MaskRank == dynamic ? dynamic : Rank, MaskRank == dynamic ? 0 : 1 - MaskRank>();
  return detail::typed<rank, K, MaskKind>(detail::select_rows(x, detail::bool_operand("select_rows", mask)));
}

/// The entries of `axis` where the vector `mask` is true, as in NumPy's `x[:, mask]`. Throws `ShapeError` unless the
/// mask is as long as that axis.
template <int Rank, Kind K, int MaskRank, Kind MaskKind>
[[nodiscard]] auto compress(const Tensor<Rank, K>& x, detail::Size axis, const Tensor<MaskRank, MaskKind>& mask) {
  KILN_REQUIRE_RANK("compress", mask, 1, 1, "compress needs a mask of rank 1; select_rows takes one of any rank");
  return detail::typed<Rank, K, MaskKind>(
      detail::compress(detail::operand_with_axis("compress", x), axis, detail::bool_operand("compress", mask)));
}

/// The number of elements that are not zero, as i64. It takes axes as `sum` does. NaN is not zero.
template <int Rank, Kind K, class Which = detail::AllAxes, class Keep = detail::DropDim>
[[nodiscard]] auto count_nonzero(const Tensor<Rank, K>& x, const Which& axes = {}, Keep /*keep*/ = {}) {
  return detail::over_axes<Int, Keep>("count_nonzero", detail::count_nonzero, x, axes);
}
template <int Rank, Kind K, std::size_t N, class Keep = detail::DropDim>
[[nodiscard]] auto count_nonzero(const Tensor<Rank, K>& x, const detail::Size (&axes)[N], Keep keep = {}) {
  return count_nonzero<Rank, K, detail::Size[N]>(x, axes, keep);
}

}  // namespace kiln
