/// \file
/// Quantized tensors: `Float` tensors of dtype `qfloat`.
///
/// Views keep the codes, and so do plain copies of views that line up with the scheme's groups. Every other operation
/// reads the dequantized f32 values and returns plain floats. A quantized tensor cannot be written to, and is not
/// tracked.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "kiln/detail/named_only.h"
#include "kiln/joining.h"
#include "kiln/scheme.h"
#include "kiln/tensor.h"

namespace kiln {

/// The parameters of a quantized tensor.
struct Quantization {
  Scheme scheme;
  /// f32, with one for each group: [] for the whole tensor, [channels], or [..., blocks].
  Tensor<dynamic> scale;
  /// i32, with the shape of `scale`.
  Tensor<dynamic, Int> zero_point;
};

/// How the int8 and int4 schemes choose the range that the codes of a group cover.
struct CalibrationOptions {
  detail::NamedOnly named = {};
  /// Above 50. The range ends at this percentile of the magnitudes if the scheme is symmetric, and else at this one of
  /// the values from either end. What lies beyond is clamped.
  double percentile = 100;
};

namespace detail {

Quantization one_for_all(const Scheme& scheme, double scale, std::int64_t zero_point);
AnyTensor quantize(const AnyTensor& x, const Scheme& scheme, const CalibrationOptions& options);
AnyTensor quantize(const AnyTensor& x, const Quantization& parameters);
Quantization calibrate(const AnyTensor& x, const Scheme& scheme, const CalibrationOptions& options);
AnyTensor fake_quantize(const AnyTensor& x, const Scheme& scheme, const CalibrationOptions& options);
AnyTensor fake_quantize(const AnyTensor& x, const Quantization& parameters);
AnyTensor dequantize(const AnyTensor& x);
AnyTensor codes(const AnyTensor& x);
AnyTensor cat_quantized(const TensorList& tensors, std::int64_t axis);

}  // namespace detail

/// Quantizes with parameters that cover the values of each group. Throws `ShapeError` unless the scheme's blocks divide
/// the last axis, and `ValueError` if `x` holds NaN, infinity, or a value too large for the f16 scales of a GGUF type.
template <int Rank, Kind K>
[[nodiscard]] auto quantize(const Tensor<Rank, K>& x, const Scheme& scheme, const CalibrationOptions& options = {}) {
  return detail::typed<Rank, K>(detail::quantize(detail::float_operand("quantize", x), scheme, options));
}

/// Quantizes with the given parameters, of which a single one serves all groups; values beyond their range take the
/// nearest code. Throws `ValueError` for a GGUF type, or unless the scales are positive and finite and the zero points
/// suit the scheme.
template <int Rank, Kind K>
[[nodiscard]] auto quantize(const Tensor<Rank, K>& x, const Quantization& parameters) {
  return detail::typed<Rank, K>(detail::quantize(detail::float_operand("quantize", x), parameters));
}
template <int Rank, Kind K>
[[nodiscard]] auto quantize(const Tensor<Rank, K>& x, const Scheme& scheme, double scale, detail::Size zero_point = 0) {
  return quantize(x, detail::one_for_all(scheme, scale, zero_point));
}

/// The parameters that `quantize` would choose, to be used on other tensors.
template <int Rank, Kind K>
[[nodiscard]] Quantization calibrate(const Tensor<Rank, K>& x, const Scheme& scheme,
                                     const CalibrationOptions& options = {}) {
  return detail::calibrate(detail::float_operand("calibrate", x), scheme, options);
}

/// The values that `quantize` would store, in the dtype of `x`. The gradient passes straight through, except to values
/// that given parameters or a percentile clamp. Throws `GradientError` for a scale that is tracked.
template <int Rank, Kind K>
[[nodiscard]] auto fake_quantize(const Tensor<Rank, K>& x, const Scheme& scheme,
                                 const CalibrationOptions& options = {}) {
  return detail::typed<Rank, K>(detail::fake_quantize(detail::float_operand("fake_quantize", x), scheme, options));
}
template <int Rank, Kind K>
[[nodiscard]] auto fake_quantize(const Tensor<Rank, K>& x, const Quantization& parameters) {
  return detail::typed<Rank, K>(detail::fake_quantize(detail::float_operand("fake_quantize", x), parameters));
}
template <int Rank, Kind K>
[[nodiscard]] auto fake_quantize(const Tensor<Rank, K>& x, const Scheme& scheme, double scale,
                                 detail::Size zero_point = 0) {
  return fake_quantize(x, detail::one_for_all(scheme, scale, zero_point));
}

/// The values of a quantized tensor as f32. A plain tensor is cloned.
template <int Rank, Kind K>
[[nodiscard]] auto dequantize(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::dequantize(detail::float_operand("dequantize", x)));
}

/// The stored integers, as one i8 for each element. Throws `TypeError` unless `x` is quantized.
template <int Rank, Kind K>
[[nodiscard]] auto codes(const Tensor<Rank, K>& x) {
  KILN_REQUIRE_KIND("codes", x, floats, "codes needs a quantized tensor, whose kind is Float");
  return detail::typed<Rank, Int, K>(detail::codes(x));
}

/// As `cat`, but the parts are quantized and the result keeps their codes. Parts that each have a single scale give a
/// result with one for each index along `axis`, unless they all have the same. Throws `TypeError` unless the parts have
/// one scheme, `ShapeError` for a view that cuts across its groups, and `ValueError` if parts with different parameters
/// for each channel are joined along another axis.
template <detail::TensorRange Parts>
[[nodiscard]] auto cat_quantized(const Parts& parts, detail::Size axis = 0) {
  using Part = typename Parts::value_type;
  for ([[maybe_unused]] const Part& part : parts) {
    KILN_REQUIRE_KIND("cat_quantized", part, floats, "cat_quantized needs quantized tensors, whose kind is Float");
    KILN_REQUIRE_RANK("cat_quantized", part, 1, max_rank, "cat_quantized needs tensors with an axis");
  }
  return detail::typed<detail::static_rank<Part>, detail::static_kind<Part>>(
      detail::cat_quantized({parts.begin(), parts.end()}, axis));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> cat_quantized(std::initializer_list<Tensor<Rank, K>> parts, detail::Size axis = 0) {
  return cat_quantized<decltype(parts)>(parts, axis);
}
[[nodiscard]] inline AnyTensor cat_quantized(const detail::MixedParts<false>& parts, detail::Size axis = 0) {
  return cat_quantized<detail::TensorList>(parts.list, axis);
}

/// The scheme of `x`, or of the tensor that it views if it cuts across that one's groups. Throws `TypeError` unless `x`
/// is quantized.
[[nodiscard]] Scheme scheme_of(const AnyTensor& x);

/// Throws `TypeError` unless `x` is quantized, and `ShapeError` for a view that cuts across its groups.
[[nodiscard]] Quantization quantization_of(const AnyTensor& x);

/// What q4_1, q5_1, q4_k and q5_k add to `scale * code`, as f32 with the shape of the scale. Zeros for other schemes.
/// Throws as `quantization_of` does.
[[nodiscard]] Tensor<dynamic> offsets_of(const AnyTensor& x);

}  // namespace kiln
