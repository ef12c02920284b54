// Which gradients travel together, and in which order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Gradients that lie one after another in one vector.
struct Bucket {
  /// The dtype of arithmetic of its leaves.
  DType dtype;
  std::int64_t count = 0;
  /// Indices in the list of leaves.
  PoolVector<std::size_t> members = {};
};

/// Divides the leaves among buckets, and returns those in the order in which they fill. `times` says when the gradient
/// of each leaf is complete, and is negative for one to leave out.
PoolVector<Bucket> plan_buckets(std::span<const AnyTensor> leaves, std::span<const std::int64_t> times,
                                std::int64_t bucket_bytes);

/// The `gradients` of the bucket's members as `MeanQueue::start` takes them. One without a value counts as zeros.
AnyTensor packed(const Bucket& bucket, std::span<const AnyTensor> leaves, std::span<const AnyTensor> gradients);

/// The parts of `values`, each with the shape and device of its member's leaf.
TensorList unpacked(const Bucket& bucket, std::span<const AnyTensor> leaves, const AnyTensor& values);

}  // namespace kiln::detail
