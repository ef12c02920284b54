/// \file
/// Random tensors. A seed gives the same stream on any number of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kiln/generator.h"
#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of a random tensor.
struct RandomOptions {
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  /// The default is `default_generator()`.
  Generator* generator = nullptr;
};

namespace detail {

AnyTensor rand(const Shape& shape, const RandomOptions& options);
AnyTensor randn(const Shape& shape, const RandomOptions& options);
AnyTensor complex_rand(const Shape& shape, const RandomOptions& options);
AnyTensor complex_randn(const Shape& shape, const RandomOptions& options);
AnyTensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const RandomOptions& options);

}  // namespace detail

/// Uniform in [0, 1).
template <class Sizes = Shape>
[[nodiscard]] auto rand(const Sizes& sizes, const RandomOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>()>(detail::rand(sizes, options));
}
template <std::size_t N>
[[nodiscard]] auto rand(const detail::Size (&sizes)[N], const RandomOptions& options = {}) {
  return rand<detail::Size[N]>(sizes, options);
}

/// The same with the kind named. Both parts of `rand<Complex>` are uniform in [0, 1).
template <Kind K, class Sizes = Shape>
[[nodiscard]] auto rand(const Sizes& sizes, const RandomOptions& options = {}) {
  static_assert(K == Float || K == Complex, "kiln: rand and randn give Float or Complex tensors; see randint");
  return detail::typed<detail::rank_of<Sizes>(), K>((K == Float ? detail::rand : detail::complex_rand)(sizes, options));
}
template <Kind K, std::size_t N>
[[nodiscard]] auto rand(const detail::Size (&sizes)[N], const RandomOptions& options = {}) {
  return rand<K, detail::Size[N]>(sizes, options);
}

/// Normal, with mean 0 and variance 1.
template <class Sizes = Shape>
[[nodiscard]] auto randn(const Sizes& sizes, const RandomOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>()>(detail::randn(sizes, options));
}
template <std::size_t N>
[[nodiscard]] auto randn(const detail::Size (&sizes)[N], const RandomOptions& options = {}) {
  return randn<detail::Size[N]>(sizes, options);
}

/// The same with the kind named. Each part of `randn<Complex>` has variance 1/2, as in PyTorch.
template <Kind K, class Sizes = Shape>
[[nodiscard]] auto randn(const Sizes& sizes, const RandomOptions& options = {}) {
  static_assert(K == Float || K == Complex, "kiln: rand and randn give Float or Complex tensors; see randint");
  return detail::typed<detail::rank_of<Sizes>(), K>(
      (K == Float ? detail::randn : detail::complex_randn)(sizes, options));
}
template <Kind K, std::size_t N>
[[nodiscard]] auto randn(const detail::Size (&sizes)[N], const RandomOptions& options = {}) {
  return randn<K, detail::Size[N]>(sizes, options);
}

/// Uniform integers in [low, high). Throws `ValueError` if there are none, or the dtype cannot hold them all.
template <class Sizes = Shape>
[[nodiscard]] auto randint(detail::Size low, detail::Size high, const Sizes& sizes, const RandomOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>(), Int>(detail::randint(low, high, sizes, options));
}
template <std::size_t N>
[[nodiscard]] auto randint(detail::Size low, detail::Size high, const detail::Size (&sizes)[N],
                           const RandomOptions& options = {}) {
  return randint<detail::Size[N]>(low, high, sizes, options);
}

/// The integers from 0 to `count - 1` in random order.
[[nodiscard]] Tensor<1, Int> randperm(detail::Size count, const RandomOptions& options = {});

}  // namespace kiln
