/// \file
/// Pooling as layers, over the last `N` axes. Each has the arguments of the function of its name.
#pragma once

#include "kiln/nn/module.h"
#include "kiln/pooling.h"

namespace kiln::nn {

template <int N>
class MaxPool {
 public:
  explicit MaxPool(const Spatial<N>& kernel, const MaxPoolOptions<N>& options = {}) : settings_(kernel, options) {}

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(detail::max_pool(detail::pooled_operand<N>("MaxPool", x), settings_));
  }

 private:
  detail::PoolSettings settings_;
  KILN_MODULE()
};

template <int N>
class AvgPool {
 public:
  explicit AvgPool(const Spatial<N>& kernel, const AvgPoolOptions<N>& options = {}) : settings_(kernel, options) {}

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(detail::avg_pool(detail::averaged_operand<N>("AvgPool", x), settings_));
  }

 private:
  detail::PoolSettings settings_;
  KILN_MODULE()
};

template <int N>
class AdaptiveMaxPool {
 public:
  explicit AdaptiveMaxPool(const Spatial<N>& size) : size_(size.values()) {}

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(detail::adaptive_max_pool(detail::pooled_operand<N>("AdaptiveMaxPool", x), size_));
  }

 private:
  Shape size_;
  KILN_MODULE()
};

template <int N>
class AdaptiveAvgPool {
 public:
  explicit AdaptiveAvgPool(const Spatial<N>& size) : size_(size.values()) {}

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(detail::adaptive_avg_pool(detail::averaged_operand<N>("AdaptiveAvgPool", x), size_));
  }

 private:
  Shape size_;
  KILN_MODULE()
};

using MaxPool1d = MaxPool<1>;
using MaxPool2d = MaxPool<2>;
using MaxPool3d = MaxPool<3>;
using AvgPool1d = AvgPool<1>;
using AvgPool2d = AvgPool<2>;
using AvgPool3d = AvgPool<3>;
using AdaptiveMaxPool1d = AdaptiveMaxPool<1>;
using AdaptiveMaxPool2d = AdaptiveMaxPool<2>;
using AdaptiveMaxPool3d = AdaptiveMaxPool<3>;
using AdaptiveAvgPool1d = AdaptiveAvgPool<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPool<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPool<3>;

}  // namespace kiln::nn
