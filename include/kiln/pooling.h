/// \file
/// Pooling over the last one, two or three axes of [batch, channels, sizes...], or of one sample without the batch
/// axis.
///
/// An input that is empty along those axes, or smaller than a window, throws `ShapeError`, and an option out of range
/// `ValueError`.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/detail/named_only.h"
#include "kiln/indexed.h"
#include "kiln/spatial.h"
#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of max pooling over `N` axes.
template <int N>
struct MaxPoolOptions {
  detail::NamedOnly named = {};
  /// 0 stands for the kernel's size.
  Spatial<N> stride = 0;
  /// At most half of the kernel. It is never the largest.
  Spatial<N> padding = 0;
  Spatial<N> dilation = 1;
  /// Also takes a last window that reaches beyond the padding.
  bool ceil_mode = false;
};

/// Those of average pooling.
template <int N>
struct AvgPoolOptions {
  detail::NamedOnly named = {};
  /// 0 stands for the kernel's size.
  Spatial<N> stride = 0;
  /// Zeros, at most half of the kernel.
  Spatial<N> padding = 0;
  /// Also takes a last window that reaches beyond the padding.
  bool ceil_mode = false;
  /// Whether the padding counts towards the number that a window's sum is divided by.
  bool count_include_pad = true;
  /// Replaces that number.
  std::optional<std::int64_t> divisor = {};
};

namespace detail {

/// A kernel and its options, with one entry for each axis.
struct PoolSettings {
  template <int N>
  PoolSettings(const Spatial<N>& size, const MaxPoolOptions<N>& options)
      : kernel(size.values()),
        stride(options.stride.values()),
        padding(options.padding.values()),
        dilation(options.dilation.values()),
        ceil_mode(options.ceil_mode) {}
  template <int N>
  PoolSettings(const Spatial<N>& size, const AvgPoolOptions<N>& options)
      : PoolSettings(size, MaxPoolOptions<N>{
                               .stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode}) {
    count_include_pad = options.count_include_pad;
    divisor = options.divisor;
  }

  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation;
  bool ceil_mode;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor;
};

/// Both set `indices` unless it is null.
AnyTensor max_pool(const AnyTensor& x, const PoolSettings& settings, AnyTensor* indices = nullptr);
AnyTensor adaptive_max_pool(const AnyTensor& x, const Shape& sizes, AnyTensor* indices = nullptr);
AnyTensor avg_pool(const AnyTensor& x, const PoolSettings& settings);
AnyTensor adaptive_avg_pool(const AnyTensor& x, const Shape& sizes);

/// The untyped handle of `x`, which is pooled over `N` axes.
template <int N, int Rank, Kind K>
auto& pooled_operand(const char* operation, const Tensor<Rank, K>& x) {
  KILN_REQUIRE_RANK(operation, x, N + 1, N + 2,
                    "pooling over N axes needs an input [batch, channels, N sizes] or [channels, N sizes]");
  return operand_in<kinds::ordered>(operation, x);
}

/// The same for an average.
template <int N, int Rank, Kind K>
auto& averaged_operand(const char* operation, const Tensor<Rank, K>& x) {
  pooled_operand<N>(operation, x);
  return float_operand(operation, x);
}

template <int Rank, Kind K, class Settings>
Indexed<Rank, K> pool_with_indices(AnyTensor (*pool)(const AnyTensor&, const Settings&, AnyTensor*), const AnyTensor& x,
                                   const Settings& settings) {
  AnyTensor indices;
  AnyTensor values = pool(x, settings, &indices);
  return {typed<Rank, K>(std::move(values)), typed<Rank, Int, K>(std::move(indices))};
}

}  // namespace detail

/// The largest value of each window, or NaN if it has one. The first such element gets the gradient.
template <int Rank, Kind K>
[[nodiscard]] auto max_pool1d(const Tensor<Rank, K>& x, const Spatial<1>& kernel,
                              const MaxPoolOptions<1>& options = {}) {
  return detail::typed<Rank, K>(detail::max_pool(detail::pooled_operand<1>("max_pool1d", x), {kernel, options}));
}
template <int Rank, Kind K>
[[nodiscard]] auto max_pool2d(const Tensor<Rank, K>& x, const Spatial<2>& kernel,
                              const MaxPoolOptions<2>& options = {}) {
  return detail::typed<Rank, K>(detail::max_pool(detail::pooled_operand<2>("max_pool2d", x), {kernel, options}));
}
template <int Rank, Kind K>
[[nodiscard]] auto max_pool3d(const Tensor<Rank, K>& x, const Spatial<3>& kernel,
                              const MaxPoolOptions<3>& options = {}) {
  return detail::typed<Rank, K>(detail::max_pool(detail::pooled_operand<3>("max_pool3d", x), {kernel, options}));
}

/// The same, with the row-major position of each among the pooled axes.
template <int Rank, Kind K>
[[nodiscard]] auto max_pool1d_with_indices(const Tensor<Rank, K>& x, const Spatial<1>& kernel,
                                           const MaxPoolOptions<1>& options = {}) {
  return detail::pool_with_indices<Rank, K>(detail::max_pool, detail::pooled_operand<1>("max_pool1d_with_indices", x),
                                            {kernel, options});
}
template <int Rank, Kind K>
[[nodiscard]] auto max_pool2d_with_indices(const Tensor<Rank, K>& x, const Spatial<2>& kernel,
                                           const MaxPoolOptions<2>& options = {}) {
  return detail::pool_with_indices<Rank, K>(detail::max_pool, detail::pooled_operand<2>("max_pool2d_with_indices", x),
                                            {kernel, options});
}
template <int Rank, Kind K>
[[nodiscard]] auto max_pool3d_with_indices(const Tensor<Rank, K>& x, const Spatial<3>& kernel,
                                           const MaxPoolOptions<3>& options = {}) {
  return detail::pool_with_indices<Rank, K>(detail::max_pool, detail::pooled_operand<3>("max_pool3d_with_indices", x),
                                            {kernel, options});
}

/// The mean of each window.
template <int Rank, Kind K>
[[nodiscard]] auto avg_pool1d(const Tensor<Rank, K>& x, const Spatial<1>& kernel,
                              const AvgPoolOptions<1>& options = {}) {
  return detail::typed<Rank, K>(detail::avg_pool(detail::averaged_operand<1>("avg_pool1d", x), {kernel, options}));
}
template <int Rank, Kind K>
[[nodiscard]] auto avg_pool2d(const Tensor<Rank, K>& x, const Spatial<2>& kernel,
                              const AvgPoolOptions<2>& options = {}) {
  return detail::typed<Rank, K>(detail::avg_pool(detail::averaged_operand<2>("avg_pool2d", x), {kernel, options}));
}
template <int Rank, Kind K>
[[nodiscard]] auto avg_pool3d(const Tensor<Rank, K>& x, const Spatial<3>& kernel,
                              const AvgPoolOptions<3>& options = {}) {
  return detail::typed<Rank, K>(detail::avg_pool(detail::averaged_operand<3>("avg_pool3d", x), {kernel, options}));
}

/// Max pooling to the given `size`. Window i of n covers from `i * length / n`, rounded down, to
/// `(i + 1) * length / n`, rounded up.
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_max_pool1d(const Tensor<Rank, K>& x, const Spatial<1>& size) {
  return detail::typed<Rank, K>(
      detail::adaptive_max_pool(detail::pooled_operand<1>("adaptive_max_pool1d", x), size.values()));
}
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_max_pool2d(const Tensor<Rank, K>& x, const Spatial<2>& size) {
  return detail::typed<Rank, K>(
      detail::adaptive_max_pool(detail::pooled_operand<2>("adaptive_max_pool2d", x), size.values()));
}
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_max_pool3d(const Tensor<Rank, K>& x, const Spatial<3>& size) {
  return detail::typed<Rank, K>(
      detail::adaptive_max_pool(detail::pooled_operand<3>("adaptive_max_pool3d", x), size.values()));
}

/// The same, with positions.
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_max_pool1d_with_indices(const Tensor<Rank, K>& x, const Spatial<1>& size) {
  return detail::pool_with_indices<Rank, K>(
      detail::adaptive_max_pool, detail::pooled_operand<1>("adaptive_max_pool1d_with_indices", x), size.values());
}
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_max_pool2d_with_indices(const Tensor<Rank, K>& x, const Spatial<2>& size) {
  return detail::pool_with_indices<Rank, K>(
      detail::adaptive_max_pool, detail::pooled_operand<2>("adaptive_max_pool2d_with_indices", x), size.values());
}
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_max_pool3d_with_indices(const Tensor<Rank, K>& x, const Spatial<3>& size) {
  return detail::pool_with_indices<Rank, K>(
      detail::adaptive_max_pool, detail::pooled_operand<3>("adaptive_max_pool3d_with_indices", x), size.values());
}

/// Average pooling over those windows. A `size` of 1 gives the mean of each channel.
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_avg_pool1d(const Tensor<Rank, K>& x, const Spatial<1>& size) {
  return detail::typed<Rank, K>(
      detail::adaptive_avg_pool(detail::averaged_operand<1>("adaptive_avg_pool1d", x), size.values()));
}
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_avg_pool2d(const Tensor<Rank, K>& x, const Spatial<2>& size) {
  return detail::typed<Rank, K>(
      detail::adaptive_avg_pool(detail::averaged_operand<2>("adaptive_avg_pool2d", x), size.values()));
}
template <int Rank, Kind K>
[[nodiscard]] auto adaptive_avg_pool3d(const Tensor<Rank, K>& x, const Spatial<3>& size) {
  return detail::typed<Rank, K>(
      detail::adaptive_avg_pool(detail::averaged_operand<3>("adaptive_avg_pool3d", x), size.values()));
}

}  // namespace kiln
