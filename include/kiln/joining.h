/// \file
/// Joining tensors, cutting them into parts, and repeating or padding them.
#pragma once

#include <concepts>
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

template <int Rank, Kind K>
std::vector<Tensor<Rank, K>> all_typed(std::vector<AnyTensor> tensors) {
  std::vector<Tensor<Rank, K>> result;
  result.reserve(tensors.size());
  for (AnyTensor& x : tensors) result.push_back(typed<Rank, K>(std::move(x)));
  return result;
}

}  // namespace detail

/// The parts one after another along `axis`: `cat({a, b}, 1)`. Their dtypes promote. Throws `ShapeError` if their other
/// sizes differ, and `ValueError` for no parts.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> cat(const std::vector<Tensor<Rank, K>>& parts, detail::Size axis = 0) {
  static_assert(Rank != 0, "kiln: cat needs tensors with an axis; stack joins tensors of rank 0");
  return detail::typed<Rank, K>(detail::cat({parts.begin(), parts.end()}, axis));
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
template <int Rank, Kind K>
[[nodiscard]] auto stack(const std::vector<Tensor<Rank, K>>& parts, detail::Size axis = 0) {
  return detail::typed<detail::changed_rank<Rank, 1>(), K>(detail::stack({parts.begin(), parts.end()}, axis));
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

}  // namespace kiln
