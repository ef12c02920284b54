/// \file
/// The commonest activations as layers, for a `Sequential`. That takes any other function as a lambda.
#pragma once

#include "kiln/activations.h"
#include "kiln/nn/module.h"
#include "kiln/trigonometry.h"

namespace kiln::nn {

struct Identity {
  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return x.clone(); }
  KILN_MODULE()
};

/// Merges all axes but the first.
struct Flatten {
  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return x.template flatten<1>(); }
  KILN_MODULE()
};

struct ReLU {
  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return relu(x); }
  KILN_MODULE()
};

struct LeakyReLU {
  double negative_slope = 0.01;

  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return leaky_relu(x, negative_slope); }
  KILN_MODULE()
};

/// `prelu`, with one slope for all, or one for each entry of axis 1.
class PReLU {
 public:
  explicit PReLU(detail::Size slopes = 1, double initial = 0.25);

  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return prelu(x, weight); }

  Tensor<1> weight;
  KILN_MODULE(weight)
};

struct GELU {
  GeluApproximation approximate = GeluApproximation::none;

  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return gelu(x, {approximate}); }
  KILN_MODULE()
};

struct SiLU {
  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return silu(x); }
  KILN_MODULE()
};

struct Sigmoid {
  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return sigmoid(x); }
  KILN_MODULE()
};

struct Tanh {
  [[nodiscard]] auto operator()(const detail::TensorHandle auto& x) const { return tanh(x); }
  KILN_MODULE()
};

}  // namespace kiln::nn
