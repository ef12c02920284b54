/// \file
/// Activation functions. The softmaxes are in softmax.h.
///
/// Each runs as one pass and fuses with its neighbours, and so does its gradient. Nothing overflows inside, and an
/// infinite element gives the function's limit.
#pragma once

#include <cstdint>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

enum class GeluApproximation : std::uint8_t {
  none,
  /// `0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)))`, as in GPT-2.
  tanh,
};

struct GeluOptions {
  GeluApproximation approximate = GeluApproximation::none;
};

struct SoftplusOptions {
  detail::NamedOnly named = {};
  double beta = 1;
  /// Where `beta * x` is above it, the result is `x`.
  double threshold = 20;
};

namespace detail {

AnyTensor leaky_relu(const AnyTensor& x, double negative_slope);
AnyTensor prelu(const AnyTensor& x, const AnyTensor& weight);
AnyTensor elu(const AnyTensor& x, double alpha);
AnyTensor selu(const AnyTensor& x);
AnyTensor celu(const AnyTensor& x, double alpha);
AnyTensor gelu(const AnyTensor& x, const GeluOptions& options);
AnyTensor silu(const AnyTensor& x);
AnyTensor mish(const AnyTensor& x);
AnyTensor log_sigmoid(const AnyTensor& x);
AnyTensor hard_sigmoid(const AnyTensor& x);
AnyTensor hard_swish(const AnyTensor& x);
AnyTensor softplus(const AnyTensor& x, const SoftplusOptions& options);
AnyTensor softsign(const AnyTensor& x);
AnyTensor glu(const AnyTensor& x, std::int64_t axis);

}  // namespace detail

/// `maximum(x, 0)`, whose gradient at zero is zero.
template <int Rank, Kind K>
[[nodiscard]] auto relu(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::relu>(x);
}

/// `x` where it is positive, else `negative_slope * x`.
template <int Rank, Kind K>
[[nodiscard]] auto leaky_relu(const Tensor<Rank, K>& x, detail::Constant negative_slope = 0.01) {
  return detail::typed<Rank, K>(detail::leaky_relu(detail::float_operand("leaky_relu", x), negative_slope.value));
}

/// `leaky_relu` with learned slopes: one for all elements, or one for each channel of [batch, channels, ...]. Throws
/// `ShapeError` for another number of them.
template <int Rank, Kind K, int WeightRank, Kind WeightKind>
[[nodiscard]] auto prelu(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weight) {
  KILN_REQUIRE_KIND("prelu", weight, floats, "prelu needs a Float weight of shape [], [1] or [channels]");
  KILN_REQUIRE_RANK("prelu", weight, 0, 1, "prelu needs a Float weight of shape [], [1] or [channels]");
  return detail::typed<Rank, K, WeightKind>(detail::prelu(detail::float_operand("prelu", x), weight));
}

/// `x` where it is positive, else `alpha * (exp(x) - 1)`.
template <int Rank, Kind K>
[[nodiscard]] auto elu(const Tensor<Rank, K>& x, detail::Constant alpha = 1) {
  return detail::typed<Rank, K>(detail::elu(detail::float_operand("elu", x), alpha.value));
}

/// `1.0507 * elu(x, 1.6733)`, the self-normalizing form.
template <int Rank, Kind K>
[[nodiscard]] auto selu(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::selu(detail::float_operand("selu", x)));
}

/// `x` where it is positive, else `alpha * (exp(x / alpha) - 1)`. Throws `ValueError` for an `alpha` of zero.
template <int Rank, Kind K>
[[nodiscard]] auto celu(const Tensor<Rank, K>& x, detail::Constant alpha = 1) {
  return detail::typed<Rank, K>(detail::celu(detail::float_operand("celu", x), alpha.value));
}

/// `x` times the standard normal distribution function of `x`.
template <int Rank, Kind K>
[[nodiscard]] auto gelu(const Tensor<Rank, K>& x, const GeluOptions& options = {}) {
  return detail::typed<Rank, K>(detail::gelu(detail::float_operand("gelu", x), options));
}

/// `x * sigmoid(x)`, also called swish.
template <int Rank, Kind K>
[[nodiscard]] auto silu(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::silu(detail::float_operand("silu", x)));
}

/// `x * tanh(softplus(x))`.
template <int Rank, Kind K>
[[nodiscard]] auto mish(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::mish(detail::float_operand("mish", x)));
}

/// `1 / (1 + exp(-x))`.
template <int Rank, Kind K>
[[nodiscard]] auto sigmoid(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::sigmoid>(x);
}

/// `log(sigmoid(x))`.
template <int Rank, Kind K>
[[nodiscard]] auto log_sigmoid(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::log_sigmoid(detail::float_operand("log_sigmoid", x)));
}

/// `clamp(x / 6 + 1 / 2, 0, 1)`.
template <int Rank, Kind K>
[[nodiscard]] auto hard_sigmoid(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::hard_sigmoid(detail::float_operand("hard_sigmoid", x)));
}

/// `x * hard_sigmoid(x)`.
template <int Rank, Kind K>
[[nodiscard]] auto hard_swish(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::hard_swish(detail::float_operand("hard_swish", x)));
}

/// `log(1 + exp(beta * x)) / beta`. Throws `ValueError` for a `beta` of zero.
template <int Rank, Kind K>
[[nodiscard]] auto softplus(const Tensor<Rank, K>& x, const SoftplusOptions& options = {}) {
  return detail::typed<Rank, K>(detail::softplus(detail::float_operand("softplus", x), options));
}

/// `x / (1 + abs(x))`.
template <int Rank, Kind K>
[[nodiscard]] auto softsign(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::softsign(detail::float_operand("softsign", x)));
}

/// `a * sigmoid(b)`, where `a` and `b` are the halves of `x` along `axis`. Throws `ShapeError` if its size is odd.
template <int Rank, Kind K>
[[nodiscard]] auto glu(const Tensor<Rank, K>& x, detail::Size axis = -1) {
  KILN_REQUIRE_RANK("glu", x, 1, max_rank, "glu needs a tensor with at least one axis");
  return detail::typed<Rank, K>(detail::glu(detail::float_operand("glu", x), axis));
}

}  // namespace kiln
