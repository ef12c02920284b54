/// \file
/// Explicit broadcasting. Both functions throw `ShapeError` unless, from the last axis back, sizes are equal or 1.
#pragma once

#include <tuple>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

Shape common_shape(const char* operation, const std::vector<Shape>& shapes);

}  // namespace detail

/// The shape that all of `shapes` broadcast to: `broadcast_shapes({a.shape(), b.shape()})`.
[[nodiscard]] Shape broadcast_shapes(const std::vector<Shape>& shapes);

/// A tuple of views that have one shape and their own dtypes: `auto [a, b] = broadcast_tensors(column, row)`.
template <detail::TensorHandle... Tensors>
[[nodiscard]] auto broadcast_tensors(const Tensors&... tensors) {
  const Shape shape = detail::common_shape("broadcast_tensors", {tensors.shape()...});
  constexpr int rank = detail::broadcast_rank<Tensors...>();
  return std::make_tuple(detail::typed<rank, detail::static_kind<Tensors>>(detail::untyped(tensors).expand(shape))...);
}

}  // namespace kiln
