// The backward pass.
#pragma once

#include <map>

#include "autodiff/graph.h"
#include "kiln/autodiff.h"

namespace kiln::detail {

/// The operations that the pass itself needs, which the layer above supplies.
struct GradientArithmetic {
  AnyTensor (*add)(const AnyTensor& a, const AnyTensor& b);
  /// Undoes broadcasting and promotion.
  AnyTensor (*conform)(const AnyTensor& gradient, const Shape& shape, DType dtype);
  AnyTensor (*clone)(const AnyTensor& x);
};

/// Gradients by node, the latest node first.
struct GradientTable {
  struct Entry {
    Ref<Node> node;
    AnyTensor gradient;
  };

  std::map<std::uint64_t, Entry, std::greater<>, PoolAllocator<std::pair<const std::uint64_t, Entry>>> entries;
};

/// The gradients of the leaves behind `root`, whose own gradient is `seed`. A node whose order is below `boundary`
/// counts as a leaf.
GradientTable propagate(Node& root, const AnyTensor& seed, const BackwardOptions& options,
                        const GradientArithmetic& arithmetic, std::uint64_t boundary = 0);

}  // namespace kiln::detail
