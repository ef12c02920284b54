/// \file
/// Random choices: coin flips, draws by weight, and dropout. All that is random in them comes from their generator.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/random.h"
#include "kiln/tensor.h"

namespace kiln {

struct CategoricalOptions {
  /// Whether a class can be drawn more than once.
  bool replacement = false;
  /// The default is `default_generator()`.
  Generator* generator = nullptr;
};

struct DropoutOptions {
  /// If false, nothing is dropped or drawn.
  bool training = true;
  /// The default is `default_generator()`.
  Generator* generator = nullptr;
};

namespace detail {

AnyTensor bernoulli(double probability, const Shape& shape, Kind kind, const RandomOptions& options);
AnyTensor bernoulli(const AnyTensor& probabilities, Kind kind, const RandomOptions& options);
AnyTensor categorical(const AnyTensor& weights, std::int64_t count, const CategoricalOptions& options);
AnyTensor dropout(const AnyTensor& x, double probability, const DropoutOptions& options);

}  // namespace detail

/// One with the given probability, else zero: `bernoulli(0.3, {2, 3})`, `bernoulli<Bool>(0.5, x.shape())`. Throws
/// `ValueError` unless it is from 0 to 1.
template <Kind K = Float, class Sizes = Shape>
[[nodiscard]] auto bernoulli(double probability, const Sizes& sizes, const RandomOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>(), K>(detail::bernoulli(probability, sizes, K, options));
}
template <Kind K = Float, std::size_t N>
[[nodiscard]] auto bernoulli(double probability, const detail::Size (&sizes)[N], const RandomOptions& options = {}) {
  return bernoulli<K, detail::Size[N]>(probability, sizes, options);
}

/// The same with a probability for each element. A `Float` result has their dtype by default, and is not tracked.
template <Kind K = Float, int Rank, Kind Given>
[[nodiscard]] auto bernoulli(const Tensor<Rank, Given>& probabilities, const RandomOptions& options = {}) {
  return detail::typed<Rank, K, Given>(
      detail::bernoulli(detail::float_operand("bernoulli", probabilities), K, options));
}

/// Draws `count` classes for each row of `weights` [..., classes], each with a probability in proportion to its weight,
/// and gives them as [..., count] in the order drawn. This is PyTorch's `multinomial`. Throws `ValueError` for a weight
/// that is negative or not finite, and for a row with too few positive weights to draw from.
template <int Rank, Kind K>
[[nodiscard]] auto categorical(const Tensor<Rank, K>& weights, detail::Size count,
                               const CategoricalOptions& options = {}) {
  detail::float_operand("categorical", weights);
  KILN_REQUIRE_RANK("categorical", weights, 1, max_rank, "categorical needs weights with an axis of classes");
  return detail::typed<Rank, Int, K>(detail::categorical(weights, count, options));
}

/// Multiplies each element by zero with the given probability, and the others by `1 / (1 - probability)`. It saves one
/// byte an element for the gradient. Throws `ValueError` unless the probability is from 0 to 1.
template <int Rank, Kind K>
[[nodiscard]] auto dropout(const Tensor<Rank, K>& x, double probability = 0.5, const DropoutOptions& options = {}) {
  return detail::typed<Rank, K>(detail::dropout(detail::float_operand("dropout", x), probability, options));
}
/// To turn it off, write `dropout(x, p, {.training = false})`.
template <int Rank, Kind K>
void dropout(const Tensor<Rank, K>& x, std::same_as<bool> auto training) = delete;

}  // namespace kiln
