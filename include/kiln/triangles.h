/// \file
/// The triangles and diagonals of matrices.
#pragma once

#include <cstdint>

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor tril(const AnyTensor& x, std::int64_t offset);
AnyTensor triu(const AnyTensor& x, std::int64_t offset);
AnyTensor diag(const AnyTensor& x, std::int64_t offset);

}  // namespace detail

/// The lower triangle of the last two axes, and zeros above it: keeps the entries with `column <= row + offset`.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> tril(const Tensor<Rank, K>& x, detail::Size offset = 0) {
  KILN_REQUIRE_RANK("tril", x, 2, max_rank, "tril needs a tensor with at least two axes");
  return detail::typed<Rank, K>(detail::tril(x, offset));
}

/// The upper triangle: keeps the entries with `column >= row + offset`.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> triu(const Tensor<Rank, K>& x, detail::Size offset = 0) {
  KILN_REQUIRE_RANK("triu", x, 2, max_rank, "triu needs a tensor with at least two axes");
  return detail::typed<Rank, K>(detail::triu(x, offset));
}

/// Of a vector, the square matrix that has it where `column == row + offset`, and zeros elsewhere. Of a matrix, a copy
/// of that diagonal; `Tensor::diagonal` is the view.
template <int Rank, Kind K>
[[nodiscard]] auto diag(const Tensor<Rank, K>& x, detail::Size offset = 0) {
  KILN_REQUIRE_RANK("diag", x, 1, 2, "diag needs a vector or a matrix; x.diagonal() takes any two axes");
  constexpr int rank = Rank == 1 || Rank == 2 ? 3 - Rank : dynamic;
  return detail::typed<rank, K>(detail::diag(x, offset));
}

}  // namespace kiln
