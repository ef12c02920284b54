#include "kiln/quantization.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/backend.h"
#include "core/fail.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "ops/operators.h"

namespace kiln {
namespace detail {
namespace {

using Limits = std::numeric_limits<float>;

struct ValueRange {
  float lowest = 0;
  float highest = 0;
};

/// The range of the values as f32, widened to include zero.
ValueRange checked_range(const AnyTensor& x) {
  if (x.size() == 0) return {};
  const NoGrad untracked;
  const auto lowest = reduce_all(Fold::min, x).item<float>();
  const auto highest = reduce_all(Fold::max, x).item<float>();
  if (!std::isfinite(lowest) || !std::isfinite(highest)) {
    fail<ValueError>("quantize: the {} tensor holds {}, and only finite f32 values have codes", x.shape(),
                     std::isnan(lowest) ? "NaN" : "infinity or a value beyond f32");
  }
  return {std::min(lowest, 0.0F), std::max(highest, 0.0F)};
}

struct Single {
  Scheme scheme;
  float scale;
  std::int32_t zero_point;
};

Single calibrated(const Scheme& scheme, const ValueRange& range) {
  const SchemeFormat& format = SchemeFormat::of(scheme);
  const auto lowest_code = static_cast<float>(format.lowest_code);
  const auto highest_code = static_cast<float>(format.highest_code);
  const float steps = format.symmetric ? highest_code : highest_code - lowest_code;
  const float width = format.symmetric ? std::max(range.highest, -range.lowest) : range.highest - range.lowest;

  float scale = std::isfinite(width) ? width / steps : range.highest / steps - range.lowest / steps;
  if (scale == 0) scale = width == 0 ? 1 : Limits::denorm_min();
  const float zero_point =
      format.symmetric ? 0 : std::clamp(std::nearbyint(lowest_code - range.lowest / scale), lowest_code, highest_code);

  // Near the ends of f32, the outermost code must not come back as infinity.
  const float farthest = std::max(highest_code - zero_point, zero_point - lowest_code);
  if (!std::isfinite(scale * farthest)) scale = std::nextafter(Limits::max() / farthest, 0.0F);
  return {scheme, scale, static_cast<std::int32_t>(zero_point)};
}

/// The bytes of `x` as another dtype of the same size.
AnyTensor reinterpreted(const AnyTensor& x, DType dtype) {
  note_read(x);
  return noted_as_new(tensor_over(view_of(x).storage->block, view_of(x).layout, dtype));
}

AnyTensor encoded(const AnyTensor& x, const Single& single) {
  const NoGrad untracked;
  const Single* parameters = &single;
  const SchemeFormat& format = SchemeFormat::of(parameters->scheme);
  const AnyTensor steps = round(in_dtype(x, DType::f32) / parameters->scale) + parameters->zero_point;
  // At once, so that the floats can be freed.
  const AnyTensor integers = minimum(maximum(steps, format.lowest_code), format.highest_code).to(DType::i8).eval();
  AnyTensor result = reinterpreted(integers, DType::qfloat);
  auto made = make_ref<QuantizationParameters>(single.scheme, x.shape());
  made->run = std::max<std::int64_t>(x.size(), 1);
  made->scales = view_of(scalar(single.scale)).storage->block;
  if (!format.symmetric) made->zero_points = view_of(scalar(single.zero_point, {.dtype = DType::i8})).storage->block;
  view_of(result).quantization = std::move(made);
  return result;
}

const QuantizationParameters& parameters_of(const char* operation, const AnyTensor& x) {
  if (x.dtype() != DType::qfloat) fail<TypeError>("{}: the tensor is {}, not quantized", operation, x.dtype());
  return *view_of(x).quantization;
}

}  // namespace

AnyTensor quantize(const AnyTensor& x, const Scheme& scheme) {
  return encoded(x, calibrated(scheme, checked_range(x)));
}

AnyTensor quantize(const AnyTensor& x, const Scheme& scheme, double scale, std::int64_t zero_point) {
  const SchemeFormat& format = SchemeFormat::of(scheme);
  const auto narrow_scale = static_cast<float>(scale);
  if (!(narrow_scale > 0) || std::isinf(narrow_scale)) {
    fail<ValueError>("quantize: the scale is {}, but must be positive and finite in f32", scale);
  }
  const int lowest = format.symmetric ? 0 : format.lowest_code;
  const int highest = format.symmetric ? 0 : format.highest_code;
  if (zero_point < lowest || zero_point > highest) {
    fail<ValueError>("quantize: the zero point is {}, but {} needs one from {} to {}", zero_point, scheme, lowest,
                     highest);
  }
  checked_range(x);
  return encoded(x, {scheme, narrow_scale, static_cast<std::int32_t>(zero_point)});
}

AnyTensor quantize(const AnyTensor& x, const Quantization& parameters) {
  if (parameters.scale.size() != 1 || parameters.zero_point.size() != 1) {
    fail<ShapeError>("quantize: scale {} and zero point {}: {} takes one of each", parameters.scale.shape(),
                     parameters.zero_point.shape(), parameters.scheme);
  }
  return quantize(x, parameters.scheme, parameters.scale.item<double>(), parameters.zero_point.item<std::int64_t>());
}

AnyTensor decoded(const AnyTensor& x, DType dtype) {
  AnyTensor result = fusion::allocated(x.shape(), dtype, x.device());
  if (x.size() > 0) launch_on(x.device(), x.size()).decode(fusion::array_of(x), dtype, fusion::array_of(result).memory);
  return result;
}

AnyTensor dequantize(const AnyTensor& x) { return x.dtype() == DType::qfloat ? decoded(x, DType::f32) : x.clone(); }

AnyTensor codes(const AnyTensor& x) {
  parameters_of("codes", x);
  return decoded(x, DType::i8);
}

}  // namespace detail

Quantization quantization_of(const AnyTensor& x) {
  const detail::QuantizationParameters& parameters = detail::parameters_of("quantization_of", x);
  const int zero = parameters.zero_points ? static_cast<std::int8_t>(*parameters.zero_points->data()) : 0;
  return {parameters.scheme, scalar(*reinterpret_cast<float*>(parameters.scales->data())),
          scalar(zero, {.dtype = DType::i32})};
}

}  // namespace kiln
