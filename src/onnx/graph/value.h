// What flows between the nodes of a graph.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "kiln/tensor.h"
#include "onnx/format/element_type.h"

namespace kiln::onnx {

using Sequence = std::vector<AnyTensor>;

/// A tensor, a sequence, or neither. The last is an empty optional, and an optional that holds something is that thing.
struct Value {
  Value() = default;
  template <int Rank, Kind K>
  Value(Tensor<Rank, K> x) : tensor(std::move(x)) {}
  Value(AnyTensor x, ElementType type)
      : tensor(std::move(x)), narrow(is_narrow(type) ? type : ElementType::undefined) {}
  explicit Value(Sequence tensors) : sequence(std::make_shared<Sequence>(std::move(tensors))) {}

  bool is_empty() const { return !tensor.has_value() && sequence == nullptr; }

  AnyTensor tensor;
  /// Copies share it, so only its sole holder may change it.
  std::shared_ptr<Sequence> sequence;
  /// The tensor's type if its dtype only holds that, as i8 holds int4.
  ElementType narrow = ElementType::undefined;
};

}  // namespace kiln::onnx
