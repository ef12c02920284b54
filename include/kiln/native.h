/// \file
/// Tensors from C++ arrays and memory. Kind and dtype follow from the element type.
#pragma once

#include <array>
#include <cstddef>
#include <iterator>
#include <memory>
#include <type_traits>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of `borrow`.
struct BorrowOptions {
  /// In elements. The default is row-major.
  Strides strides = {};
  /// Kept alive for as long as anything refers to the memory.
  std::shared_ptr<const void> owner = {};
  /// The caller's promise that the memory stays alive and unchanged until the tensor and all that was computed from
  /// it are gone. Operations can then be deferred and fused, and a write moves the tensor to memory of its own.
  bool immutable = false;
};

/// The optional settings of a bridge to another library.
struct ShareOptions {
  /// The caller's promise that the other library does not write to the memory while anything refers to it. Operations
  /// can then be deferred and fused, and a write by Kiln moves its tensor to memory of its own.
  bool immutable = false;
};

namespace detail {

/// On the CPU.
AnyTensor uninitialized(const Shape& shape, DType dtype);
AnyTensor on_default_device(AnyTensor x);
AnyTensor from_memory(const void* data, std::size_t count, const Shape& shape, DType dtype);
AnyTensor borrow(const void* data, const Shape& shape, DType dtype, bool read_only, const BorrowOptions& options);

/// One level of a nested array. `extent` is its length where there is no instance to ask.
template <class T>
struct Nesting {
  using Leaf = T;
  static constexpr int rank = 0;
};

template <class T, std::size_t Extent>
struct NestingOf {
  using Item = std::remove_cv_t<T>;
  using Leaf = typename Nesting<Item>::Leaf;
  static constexpr int rank = Nesting<Item>::rank + 1;
  static constexpr std::size_t extent = Extent;
};

template <class T, std::size_t N>
struct Nesting<T[N]> : NestingOf<T, N> {};
template <class T, std::size_t N>
struct Nesting<std::array<T, N>> : NestingOf<T, N> {};
template <class T, class Allocator>
struct Nesting<std::vector<T, Allocator>> : NestingOf<T, 0> {};

template <class Array>
void measure(const Array* array, Shape& shape) {
  using Item = typename Nesting<Array>::Item;
  shape.push_back(Size(array != nullptr ? std::size(*array) : Nesting<Array>::extent));
  if constexpr (Nesting<Item>::rank > 0) {
    measure<Item>(array != nullptr && shape.back() > 0 ? &(*array)[0] : nullptr, shape);
  }
}

template <class Array, class Leaf>
void copy_nested(const Array& array, const Shape& shape, int axis, Leaf*& next) {
  const std::int64_t length = Size(std::size(array));
  if (length != shape[axis]) throw_ragged("to_tensor", axis, shape[axis], length);
  for (const auto& item : array) {
    if constexpr (Nesting<Array>::rank == 1) {
      *next++ = item;
    } else {
      copy_nested(item, shape, axis + 1, next);
    }
  }
}

}  // namespace detail

/// Copies a C array, `std::array` or `std::vector`, nested to any rank. Throws `ShapeError` for ragged input.
template <class Array>
[[nodiscard]] auto to_tensor(const Array& array) {
  using Leaf = typename detail::Nesting<Array>::Leaf;
  constexpr int rank = detail::Nesting<Array>::rank;
  static_assert(rank > 0, "kiln: to_tensor takes a C array, std::array or std::vector; see also scalar and from_span");
  Shape shape;
  detail::measure<Array>(&array, shape);
  constexpr Kind kind = kind_of(dtype_of<Leaf>);
  const auto result = detail::typed<rank, kind>(detail::uninitialized(shape, dtype_of<Leaf>));
  const Buffer<Leaf> elements = result.template buffer<Leaf>();
  Leaf* next = elements.data();
  detail::copy_nested(array, shape, 0, next);
  return detail::typed<rank, kind>(detail::on_default_device(result));
}

/// Copies a contiguous range into the given shape, of which one size may be -1. Throws `ShapeError` if the counts
/// differ.
template <class Sizes = Shape>
[[nodiscard]] auto from_span(const auto& values, const Sizes& sizes) {
  constexpr DType dtype = dtype_of<std::remove_pointer_t<decltype(std::data(values))>>;
  return detail::typed<detail::rank_of<Sizes>(), kind_of(dtype)>(
      detail::from_memory(std::data(values), std::size(values), sizes, dtype));
}
template <std::size_t N>
[[nodiscard]] auto from_span(const auto& values, const detail::Size (&sizes)[N]) {
  return from_span<detail::Size[N]>(values, sizes);
}

/// A tensor over the caller's memory, with no copy; `data` is the element whose indices are all zero.
///
/// Each side sees the other's writes, and no result of an operation refers to the memory, so it need only outlive
/// the tensor and its views. Memory behind a pointer to const is never written: a write moves the tensor elsewhere.
template <class Sizes = Shape, class T>
[[nodiscard]] auto borrow(T* data, const Sizes& sizes, const BorrowOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>(), kind_of(dtype_of<T>)>(
      detail::borrow(data, sizes, dtype_of<T>, std::is_const_v<T>, options));
}
template <std::size_t N, class T>
[[nodiscard]] auto borrow(T* data, const detail::Size (&sizes)[N], const BorrowOptions& options = {}) {
  return borrow<detail::Size[N]>(data, sizes, options);
}

}  // namespace kiln
