// Nested braces as a tensor's initial value.
#pragma once

#include <initializer_list>

#include "kiln/any_tensor.h"

namespace kiln::detail {

template <Kind K>
struct Literal {
  template <Number T>
  Literal(const T& number) : value(scalar_for<K>(number)) {}

  Scalar value;
};

template <int Depth, Kind K>
struct Nested {
  using List = std::initializer_list<typename Nested<Depth - 1, K>::List>;
};

template <Kind K>
struct Nested<0, K> {
  using List = Literal<K>;
};

[[noreturn]] void throw_ragged(const char* operation, int axis, std::int64_t expected, std::int64_t found);

AnyTensor from_scalars(const PoolVector<Scalar>& values, const Shape& shape, Kind kind, const TensorOptions& options);

template <Kind K>
void collect(const Literal<K>& literal, int /*axis*/, Shape& /*shape*/, PoolVector<Scalar>& values) {
  values.push_back(literal.value);
}

template <class Item>
void collect(std::initializer_list<Item> list, int axis, Shape& shape, PoolVector<Scalar>& values) {
  const auto length = static_cast<std::int64_t>(list.size());
  if (axis == shape.rank()) shape.push_back(length);
  if (shape[axis] != length) throw_ragged("Tensor", axis, shape[axis], length);
  for (const Item& item : list) collect(item, axis + 1, shape, values);
}

template <class List>
AnyTensor from_literal(const List& list, int rank, Kind kind, const TensorOptions& options) {
  Shape shape;
  PoolVector<Scalar> values;
  values.reserve(16);  // Growing from nothing would take several allocations.
  collect(list, 0, shape, values);
  while (shape.rank() < rank) shape.push_back(0);
  return from_scalars(values, shape, kind, options);
}

}  // namespace kiln::detail
