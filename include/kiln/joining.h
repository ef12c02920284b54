/// \file
/// Joining tensors, and cutting them into parts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor cat(const TensorList& parts, std::int64_t axis);
AnyTensor stack(const TensorList& parts, std::int64_t axis);
TensorList split(const AnyTensor& x, std::int64_t size, std::int64_t axis);
TensorList split(const AnyTensor& x, std::span<const Size> sizes, std::int64_t axis);
TensorList chunk(const AnyTensor& x, std::int64_t count, std::int64_t axis);
TensorList unbind(const AnyTensor& x, std::int64_t axis);

/// A standard container of tensors of one type.
template <class Parts>
concept TensorRange = TensorHandle<typename Parts::value_type>;

template <int Rank, Kind K>
std::vector<Tensor<Rank, K>> all_typed(TensorList tensors) {
  std::vector<Tensor<Rank, K>> result;
  or_memory_error([&] { result.reserve(tensors.size()); });
  for (AnyTensor& x : tensors) result.push_back(typed<Rank, K>(std::move(x)));
  return result;
}

/// A list in braces of tensors of different types. Unless one is an `AnyTensor`, their types show that they do not fit.
template <bool IsStack>
struct MixedParts {
  template <TensorHandle... Parts>
    requires(sizeof...(Parts) > 1)
  MixedParts(const Parts&... parts) : list{untyped(parts)...} {
    constexpr bool may_fit = OneOf<AnyTensor, Parts...>;
    static_assert(may_fit || IsStack,
                  "kiln: cat needs tensors of one rank and kind; use unsqueeze, as<Rank>() or to<Float>()");
    static_assert(may_fit || !IsStack,
                  "kiln: stack needs tensors of one rank and kind; use unsqueeze, as<Rank>() or to<Float>()");
  }

  TensorList list;
};

}  // namespace detail

/// The parts, in braces or any container, along `axis`: `cat({a, b}, 1)`. Their dtypes promote. Throws `ShapeError` if
/// their other sizes differ, and `ValueError` for no parts. Braces may mix an `AnyTensor` with typed tensors.
template <detail::TensorRange Parts>
[[nodiscard]] auto cat(const Parts& parts, detail::Size axis = 0) {
  using Part = typename Parts::value_type;
  for ([[maybe_unused]] const Part& part : parts) {
    KILN_REQUIRE_RANK("cat", part, 1, max_rank, "cat needs tensors with an axis; stack joins tensors of rank 0");
  }
  return detail::typed<detail::static_rank<Part>, detail::static_kind<Part>>(
      detail::cat({parts.begin(), parts.end()}, axis));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> cat(std::initializer_list<Tensor<Rank, K>> parts, detail::Size axis = 0) {
  return cat<decltype(parts)>(parts, axis);
}
[[nodiscard]] inline AnyTensor cat(const detail::MixedParts<false>& parts, detail::Size axis = 0) {
  return cat<detail::TensorList>(parts.list, axis);
}

/// The parts, which have one shape, along a new axis that is `axis` of the result. Otherwise as `cat`.
template <detail::TensorRange Parts>
[[nodiscard]] auto stack(const Parts& parts, detail::Size axis = 0) {
  using Part = typename Parts::value_type;
  for (const Part& part : parts) detail::operand_changing_rank<1>("stack", part);
  return detail::typed<detail::changed_rank<detail::static_rank<Part>, 1>(), detail::static_kind<Part>>(
      detail::stack({parts.begin(), parts.end()}, axis));
}
template <int Rank, Kind K>
[[nodiscard]] auto stack(std::initializer_list<Tensor<Rank, K>> parts, detail::Size axis = 0) {
  return stack<decltype(parts)>(parts, axis);
}
[[nodiscard]] inline AnyTensor stack(const detail::MixedParts<true>& parts, detail::Size axis = 0) {
  return stack<detail::TensorList>(parts.list, axis);
}

/// Views of `size` entries of `axis` each; the last may have fewer. Throws `ValueError` unless `size` is positive.
template <int Rank, Kind K>
[[nodiscard]] std::vector<Tensor<Rank, K>> split(const Tensor<Rank, K>& x, const detail::Integer auto& size,
                                                 detail::Size axis = 0) {
  KILN_REQUIRE_RANK("split", x, 1, max_rank, "split needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(detail::split(x, detail::Size(size), axis));
}

/// Views of the given sizes: `split(x, {2, 5}, 1)`. Throws `ShapeError` unless they add up to the size of `axis`.
template <int Rank, Kind K, detail::IntegerRange Sizes>
[[nodiscard]] std::vector<Tensor<Rank, K>> split(const Tensor<Rank, K>& x, const Sizes& sizes, detail::Size axis = 0) {
  KILN_REQUIRE_RANK("split", x, 1, max_rank, "split needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(
      detail::split(x, detail::PoolVector<detail::Size>(sizes.begin(), sizes.end()), axis));
}
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] std::vector<Tensor<Rank, K>> split(const Tensor<Rank, K>& x, const detail::Size (&sizes)[N],
                                                 detail::Size axis = 0) {
  KILN_REQUIRE_RANK("split", x, 1, max_rank, "split needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(detail::split(x, sizes, axis));
}

/// `split` with the smallest size that gives at most `count` views. As in PyTorch there may be fewer: 6 entries in 4
/// chunks are 3 of 2. Throws `ValueError` unless `count` is positive.
template <int Rank, Kind K>
[[nodiscard]] std::vector<Tensor<Rank, K>> chunk(const Tensor<Rank, K>& x, detail::Size count, detail::Size axis = 0) {
  KILN_REQUIRE_RANK("chunk", x, 1, max_rank, "chunk needs a tensor with at least one axis");
  return detail::all_typed<Rank, K>(detail::chunk(x, count, axis));
}

/// A view for each entry of `axis`, without that axis: the inverse of `stack`.
template <int Rank, Kind K>
[[nodiscard]] auto unbind(const Tensor<Rank, K>& x, detail::Size axis = 0) {
  return detail::all_typed<detail::changed_rank<Rank, -1>(), K>(
      detail::unbind(detail::operand_changing_rank<-1>("unbind", x), axis));
}

}  // namespace kiln
