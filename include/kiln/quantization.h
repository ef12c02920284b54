/// \file
/// Quantized tensors: `Float` tensors of dtype `qfloat`.
///
/// Views and plain copies keep the codes where the scheme allows. Every other operation reads the dequantized f32
/// values and returns plain floats. A quantized tensor cannot be written to, and is not tracked.
#pragma once

#include "kiln/scheme.h"
#include "kiln/tensor.h"

namespace kiln {

/// The parameters of a quantized tensor.
struct Quantization {
  Scheme scheme;
  /// f32, of rank 0 where one scale serves the whole tensor.
  Tensor<dynamic> scale;
  /// i32, with the shape of `scale`.
  Tensor<dynamic, Int> zero_point;
};

namespace detail {

AnyTensor quantize(const AnyTensor& x, const Scheme& scheme);
AnyTensor quantize(const AnyTensor& x, const Scheme& scheme, double scale, std::int64_t zero_point);
AnyTensor quantize(const AnyTensor& x, const Quantization& parameters);
AnyTensor dequantize(const AnyTensor& x);
AnyTensor codes(const AnyTensor& x);

}  // namespace detail

/// Quantizes with a scale and zero point that cover the values of `x`. All arithmetic is f32, and halves round to
/// even. Throws `ValueError` if `x` holds NaN or infinity.
template <int Rank, Kind K>
[[nodiscard]] auto quantize(const Tensor<Rank, K>& x, const Scheme& scheme) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::quantize(x, scheme));
}

/// Quantizes with the given parameters; values beyond their range take the nearest code. Throws `ValueError` unless
/// the scale is positive and finite and the zero point suits the scheme.
template <int Rank, Kind K>
[[nodiscard]] auto quantize(const Tensor<Rank, K>& x, const Scheme& scheme, double scale, detail::Size zero_point = 0) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::quantize(x, scheme, scale, zero_point));
}
/// Likewise: `quantize(y, quantization_of(q))`.
template <int Rank, Kind K>
[[nodiscard]] auto quantize(const Tensor<Rank, K>& x, const Quantization& parameters) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::quantize(x, parameters));
}

/// The values of a quantized tensor as f32. A plain tensor is cloned.
template <int Rank, Kind K>
[[nodiscard]] auto dequantize(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::dequantize(x));
}

/// The stored integers, as i8. Throws `TypeError` unless `x` is quantized.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, Int> codes(const Tensor<Rank, K>& x) {
  static_assert(K == Float, "kiln: codes needs a quantized tensor, whose kind is Float");
  return detail::typed<Rank, Int>(detail::codes(x));
}

/// Throws `TypeError` unless `x` is quantized.
[[nodiscard]] Quantization quantization_of(const AnyTensor& x);

}  // namespace kiln
