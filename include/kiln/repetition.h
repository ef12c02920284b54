/// \file
/// Repeating and rolling entries. To repeat by a pattern, see rearrange.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor repeat_each(const AnyTensor& x, std::int64_t count, std::int64_t axis);
AnyTensor repeat_each(const AnyTensor& x, const AnyTensor& counts, std::int64_t axis);
AnyTensor tile(const AnyTensor& x, const Shape& counts);
AnyTensor roll(const AnyTensor& x, const Indices& shifts, const Axes& axes);

}  // namespace detail

/// Each entry of `axis` `count` times in a row, as NumPy's `repeat` and PyTorch's `repeat_interleave`: `a a b b`.
/// Throws `ValueError` for a negative count.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> repeat(const Tensor<Rank, K>& x, const detail::Integer auto& count, detail::Size axis) {
  return detail::typed<Rank, K>(detail::repeat_each(x, detail::Size(count), axis));
}

/// The same with a count for each entry. Throws `ShapeError` unless there are as many counts as entries, or one.
template <int Rank, Kind K, int CountRank, Kind CountKind>
[[nodiscard]] auto repeat(const Tensor<Rank, K>& x, const Tensor<CountRank, CountKind>& counts, detail::Size axis) {
  KILN_REQUIRE_KIND("repeat", counts, integers, "repeat needs its counts as an Int tensor of rank 1");
  KILN_REQUIRE_RANK("repeat", counts, 0, 1, "repeat needs its counts as an Int tensor of rank 1");
  return detail::typed<Rank, K, CountKind>(detail::repeat_each(x, counts, axis));
}

/// With no axis, the elements of the flattened tensor.
template <int Rank, Kind K, class Counts>
  requires detail::Integer<Counts> || detail::TensorHandle<Counts>
[[nodiscard]] auto repeat(const Tensor<Rank, K>& x, const Counts& counts) {
  return repeat(x.flatten(), counts, 0);
}

/// The whole tensor `counts[i]` times along axis `i`: `a b a b`. The counts and the axes are aligned at the end, and
/// the shorter list is filled with ones. Throws `ValueError` for a negative count.
template <int Rank, Kind K, class Counts = Shape>
[[nodiscard]] auto tile(const Tensor<Rank, K>& x, const Counts& counts) {
  constexpr int length = detail::rank_of<Counts>();
  constexpr int rank = Rank == dynamic || length == dynamic ? dynamic : (Rank > length ? Rank : length);
  return detail::typed<rank, K>(detail::tile(x, counts));
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] auto tile(const Tensor<Rank, K>& x, const detail::Size (&counts)[N]) {
  return tile<Rank, K, detail::Size[N]>(x, counts);
}

/// Moves the entries of `axis` forward by `shift`; those that pass the end come back at the start.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> roll(const Tensor<Rank, K>& x, const detail::Integer auto& shift, detail::Size axis) {
  return detail::typed<Rank, K>(detail::roll(x, {shift}, {axis}));
}

/// Several axes at once: `roll(x, {1, -2}, {0, 1})`. Throws `ValueError` unless there is a shift for each axis.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> roll(const Tensor<Rank, K>& x, const Indices& shifts, const Axes& axes) {
  return detail::typed<Rank, K>(detail::roll(x, shifts, axes));
}

/// With no axis, all elements in row-major order. The shape stays.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> roll(const Tensor<Rank, K>& x, detail::Size shift) {
  return detail::typed<Rank, K>(detail::roll(x.flatten(), {shift}, {0}).reshape(x.shape()));
}

}  // namespace kiln
