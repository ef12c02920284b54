/// \file
/// Joining tensors, cutting them into parts, repeating or padding them, and the triangles and diagonals of matrices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

/// How many entries `pad` adds at each end of one axis. A negative number removes entries. All three must be given.
struct AxisPadding {
  detail::Size axis;
  detail::Size before;
  detail::Size after;
};

/// What `pad` puts beside `a b c`.
enum class PadMode : std::uint8_t {
  /// `0 0 a b c 0 0`, or another value.
  constant,
  /// `c b a b c b a`.
  reflect,
  /// `a a a b c c c`, which PyTorch calls "replicate".
  edge,
};

struct PadOptions {
  PadMode mode = PadMode::constant;
  /// The number that `PadMode::constant` pads with. The default is zero.
  detail::Scalar value = false;
};

namespace detail {

AnyTensor cat(const std::vector<AnyTensor>& parts, std::int64_t axis);
AnyTensor stack(const std::vector<AnyTensor>& parts, std::int64_t axis);
std::vector<AnyTensor> split(const AnyTensor& x, std::int64_t size, std::int64_t axis);
std::vector<AnyTensor> split(const AnyTensor& x, std::span<const Size> sizes, std::int64_t axis);
std::vector<AnyTensor> chunk(const AnyTensor& x, std::int64_t count, std::int64_t axis);
std::vector<AnyTensor> unbind(const AnyTensor& x, std::int64_t axis);
AnyTensor pad(const AnyTensor& x, const std::vector<AxisPadding>& amounts, const PadOptions& options = {});
AnyTensor repeat_each(const AnyTensor& x, std::int64_t count, std::int64_t axis);
AnyTensor repeat_each(const AnyTensor& x, const AnyTensor& counts, std::int64_t axis);
AnyTensor tile(const AnyTensor& x, const Shape& counts);
AnyTensor roll(const AnyTensor& x, const Indices& shifts, const Axes& axes);
AnyTensor tril(const AnyTensor& x, std::int64_t offset);
AnyTensor triu(const AnyTensor& x, std::int64_t offset);
AnyTensor diag(const AnyTensor& x, std::int64_t offset);

/// A standard container of tensors of one type.
template <class Parts>
concept TensorRange = TypedTensor<typename Parts::value_type>;

template <int Rank, Kind K>
std::vector<Tensor<Rank, K>> all_typed(std::vector<AnyTensor> tensors) {
  std::vector<Tensor<Rank, K>> result;
  result.reserve(tensors.size());
  for (AnyTensor& x : tensors) result.push_back(typed<Rank, K>(std::move(x)));
  return result;
}

}  // namespace detail

/// The parts, in braces or any container, along `axis`: `cat({a, b}, 1)`. Their dtypes promote. Throws `ShapeError` if
/// their other sizes differ, and `ValueError` for no parts.
template <detail::TensorRange Parts>
[[nodiscard]] auto cat(const Parts& parts, detail::Size axis = 0) {
  using Part = detail::OperandTraits<typename Parts::value_type>;
  static_assert(Part::rank != 0, "kiln: cat needs tensors with an axis; stack joins tensors of rank 0");
  return detail::typed<Part::rank, Part::kind>(detail::cat({parts.begin(), parts.end()}, axis));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> cat(std::initializer_list<Tensor<Rank, K>> parts, detail::Size axis = 0) {
  return cat(std::vector(parts), axis);
}
template <bool Alike = false>
void cat(std::initializer_list<AnyTensor> /*parts*/, detail::Size /*axis*/ = 0) {
  static_assert(Alike, "kiln: cat needs tensors of one rank and kind; use unsqueeze, as<Rank>() or to<Float>()");
}

/// The parts, which have one shape, along a new axis that is `axis` of the result. Otherwise as `cat`.
template <detail::TensorRange Parts>
[[nodiscard]] auto stack(const Parts& parts, detail::Size axis = 0) {
  using Part = detail::OperandTraits<typename Parts::value_type>;
  return detail::typed<detail::changed_rank<Part::rank, 1>(), Part::kind>(
      detail::stack({parts.begin(), parts.end()}, axis));
}
template <int Rank, Kind K>
[[nodiscard]] auto stack(std::initializer_list<Tensor<Rank, K>> parts, detail::Size axis = 0) {
  return stack(std::vector(parts), axis);
}
template <bool Alike = false>
void stack(std::initializer_list<AnyTensor> /*parts*/, detail::Size /*axis*/ = 0) {
  static_assert(Alike, "kiln: stack needs tensors of one rank and kind; use unsqueeze, as<Rank>() or to<Float>()");
}

/// Views of `size` entries of `axis` each; the last may have fewer. Throws `ValueError` unless `size` is positive.
template <int Rank, Kind K>
[[nodiscard]] std::vector<Tensor<Rank, K>> split(const Tensor<Rank, K>& x, const detail::Integer auto& size,
                                                 detail::Size axis = 0) {
  static_assert(Rank != 0, "kiln: split needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(detail::split(x, detail::Size(size), axis));
}

/// Views of the given sizes: `split(x, {2, 5}, 1)`. Throws `ShapeError` unless they add up to the size of `axis`.
template <int Rank, Kind K, detail::lists::IntegerRange Sizes>
[[nodiscard]] std::vector<Tensor<Rank, K>> split(const Tensor<Rank, K>& x, const Sizes& sizes, detail::Size axis = 0) {
  static_assert(Rank != 0, "kiln: split needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(detail::split(x, std::vector<detail::Size>(sizes.begin(), sizes.end()), axis));
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] std::vector<Tensor<Rank, K>> split(const Tensor<Rank, K>& x, const detail::Size (&sizes)[N],
                                                 detail::Size axis = 0) {
  static_assert(Rank != 0, "kiln: split needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(detail::split(x, sizes, axis));
}

/// `split` with the smallest size that gives at most `count` views. As in PyTorch there may be fewer: 6 entries in 4
/// chunks are 3 of 2. Throws `ValueError` unless `count` is positive.
template <int Rank, Kind K>
[[nodiscard]] std::vector<Tensor<Rank, K>> chunk(const Tensor<Rank, K>& x, detail::Size count, detail::Size axis = 0) {
  static_assert(Rank != 0, "kiln: chunk needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(detail::chunk(x, count, axis));
}

/// A view for each entry of `axis`, without that axis: the inverse of `stack`.
template <int Rank, Kind K>
[[nodiscard]] auto unbind(const Tensor<Rank, K>& x, detail::Size axis = 0) {
  return detail::all_typed<detail::changed_rank<Rank, -1>(), K>(detail::unbind(x, axis));
}

/// `x` with entries added to, or removed from, the ends of some axes:
/// `pad(x, {{.axis = -1, .before = 1, .after = 2}}, {.mode = PadMode::edge})`. Throws `ShapeError` if an axis has too
/// few entries to remove, reflect or extend, and `ValueError` for a value that the dtype or the mode does not take.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> pad(const Tensor<Rank, K>& x, const std::vector<AxisPadding>& amounts,
                                  const PadOptions& options = {}) {
  return detail::typed<Rank, K>(detail::pad(x, amounts, options));
}

/// Each entry of `axis` `count` times in a row, as NumPy's `repeat` and PyTorch's `repeat_interleave`: `a a b b`.
/// Throws `ValueError` for a negative count.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> repeat(const Tensor<Rank, K>& x, const detail::Integer auto& count, detail::Size axis) {
  return detail::typed<Rank, K>(detail::repeat_each(x, detail::Size(count), axis));
}

/// The same with a count for each entry. Throws `ShapeError` unless there are as many counts as entries, or one.
template <int Rank, Kind K, int CountRank, Kind CountKind>
[[nodiscard]] Tensor<Rank, K> repeat(const Tensor<Rank, K>& x, const Tensor<CountRank, CountKind>& counts,
                                     detail::Size axis) {
  static_assert(CountKind == Int && CountRank <= 1, "kiln: repeat needs its counts as an Int tensor of rank 1");
  return detail::typed<Rank, K>(detail::repeat_each(x, counts, axis));
}

/// With no axis, the elements of the flattened tensor.
template <int Rank, Kind K, class Counts>
  requires detail::Integer<Counts> || detail::TypedTensor<Counts>
[[nodiscard]] Tensor<1, K> repeat(const Tensor<Rank, K>& x, const Counts& counts) {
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

/// The lower triangle of the last two axes, and zeros above it: keeps the entries with `column <= row + offset`.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> tril(const Tensor<Rank, K>& x, detail::Size offset = 0) {
  static_assert(Rank == dynamic || Rank >= 2, "kiln: tril needs a tensor with at least two axes");
  return detail::typed<Rank, K>(detail::tril(x, offset));
}

/// The upper triangle: keeps the entries with `column >= row + offset`.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> triu(const Tensor<Rank, K>& x, detail::Size offset = 0) {
  static_assert(Rank == dynamic || Rank >= 2, "kiln: triu needs a tensor with at least two axes");
  return detail::typed<Rank, K>(detail::triu(x, offset));
}

/// Of a vector, the square matrix that has it where `column == row + offset`, and zeros elsewhere. Of a matrix, a copy
/// of that diagonal; `Tensor::diagonal` is the view.
template <int Rank, Kind K>
[[nodiscard]] auto diag(const Tensor<Rank, K>& x, detail::Size offset = 0) {
  static_assert(Rank == dynamic || Rank == 1 || Rank == 2,
                "kiln: diag needs a vector or a matrix; x.diagonal() takes any two axes");
  constexpr int rank = Rank == 1 || Rank == 2 ? 3 - Rank : dynamic;
  return detail::typed<rank, K>(detail::diag(x, offset));
}

}  // namespace kiln
