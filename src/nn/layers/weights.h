// The leaves that layers begin with, on the default device.
#pragma once

#include <cmath>
#include <cstdint>

#include "kiln/creation.h"
#include "kiln/nn/init.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {

/// `layer` names the caller in the error for a negative size.
inline AnyTensor constant_leaf(const char* layer, const Shape& shape, double value) {
  return full(layer, shape, value, Float, {}).require_grad();
}

/// Uniform within `1 / sqrt(fan)` of zero, which is PyTorch's default for most weights and biases.
inline AnyTensor uniform_leaf(const char* layer, const Shape& shape, std::int64_t fan) {
  const DefaultFloatingPointMode mode;
  AnyTensor leaf = constant_leaf(layer, shape, 0);
  const double bound = fan > 0 ? 1 / std::sqrt(static_cast<double>(fan)) : 0;
  nn::init::uniform(leaf, -bound, bound);
  return leaf;
}

}  // namespace kiln::detail
