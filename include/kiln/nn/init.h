/// \file
/// Initial values for weights, with PyTorch's formulas.
///
/// Each function overwrites a `Float` tensor, which may be a leaf, from the default generator. The values are drawn
/// only when they are first needed. A weight is [out, in, kernel...]: its fan-in is the product of all sizes but the
/// first, and its fan-out that of all but the second. Those that need the fans throw `ShapeError` for a vector.
#pragma once

#include <cstdint>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln::nn::init {

void constant(const AnyTensor& weight, double value);
void uniform(const AnyTensor& weight, double low, double high);
void normal(const AnyTensor& weight, double mean, double deviation);

/// With a variance of `gain^2 * 2 / (fan_in + fan_out)`, after Glorot and Bengio.
void xavier_uniform(const AnyTensor& weight, double gain = 1);
void xavier_normal(const AnyTensor& weight, double gain = 1);

enum class Fan : std::uint8_t { in, out };

/// The optional settings of `kaiming_uniform` and `kaiming_normal`.
struct KaimingOptions {
  detail::NamedOnly named = {};
  /// That of the rectifier after the layer.
  double negative_slope = 0;
  Fan fan = Fan::in;
};

/// With a variance of `2 / ((1 + negative_slope^2) * fan)`, after He and others.
void kaiming_uniform(const AnyTensor& weight, const KaimingOptions& options = {});
void kaiming_normal(const AnyTensor& weight, const KaimingOptions& options = {});

}  // namespace kiln::nn::init
