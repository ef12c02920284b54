// The operations quantize, calibrate and fake_quantize.
#include "autodiff/graph.h"
#include "backend/backend.h"
#include "core/fail.h"
#include "core/quantization/grouping.h"
#include "fusion/fusion.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/quantization.h"
#include "ops/element_stream.h"
#include "ops/operators.h"
#include "ops/quantization/calibration.h"
#include "ops/quantization/packing.h"
#include "ops/transfer.h"

namespace kiln::detail {
namespace {

AnyTensor in_blocks(const char* operation, const AnyTensor& x, const Scheme& scheme,
                    const CalibrationOptions& options) {
  if (options.percentile != 100) {
    fail<ValueError>("{}: {} has its own rule for its scales, and takes no percentile", operation, scheme);
  }
  const SchemeFormat& format = SchemeFormat::of(scheme);
  if (!format.has_encoder) {
    fail<ValueError>("{}: Kiln loads and multiplies {}, but has no encoder for it; choose another scheme", operation,
                     scheme);
  }
  shape_of_groups(operation, scheme, x.shape());
  const AnyTensor packed = fusion::allocated(packed_form(scheme, x.shape()).shape, DType::u8, Device::cpu());
  std::byte* next = fusion::array_of(packed).memory;
  ElementStream stream(x, DType::f32);
  for (auto bytes = stream.next(); !bytes.empty(); bytes = stream.next()) {
    const std::span values(reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float));
    const EncodeStatus outcome = launch_on(Device::cpu(), std::ssize(values)).encode(format, values, next);
    if (outcome == EncodeStatus::not_finite) throw_not_finite(operation, x);
    if (outcome == EncodeStatus::beyond_f16) {
      fail<ValueError>(
          "{}: the {} tensor reaches {}, which is too large for the f16 scales of {}; the int8 and int4 schemes have "
          "f32 scales",
          operation, x.shape(), reduce_all(ReduceOp::max, abs(x)).item<float>(), scheme);
    }
    next += format.bytes_for(std::ssize(values));
  }
  return assembled({scheme, x.shape(), on_device(packed, x.device())});
}

/// The codes before they are clamped, as f32.
AnyTensor nearest_codes(const GroupedValues& x, const GroupParameters& parameters) {
  return round(x.values / parameters.scales) + parameters.zero_points;
}

AnyTensor in_groups(const GroupedValues& x, const GroupParameters& parameters, const Scheme& scheme,
                    const Shape& shape) {
  const SchemeFormat& format = SchemeFormat::of(scheme);
  const AnyTensor clamped = minimum(maximum(nearest_codes(x, parameters), format.lowest_code), format.highest_code);
  return assembled({scheme, shape, packed_codes(format, clamped), parameters.scales,
                    format.symmetric ? AnyTensor() : parameters.zero_points.to(DType::i8)});
}

/// The values of `quantized` in the dtype of `x`, whose gradient they pass on where `passes` is true or has no value.
AnyTensor straight_through(const AnyTensor& x, const AnyTensor& quantized, const AnyTensor& passes) {
  AnyTensor result = quantized.to(plain_dtype(x.dtype()));
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures, [passes](const Backward& step) {
    return passes.has_value() ? where(passes, step.gradient, 0) : step.gradient;
  });
}

AnyTensor is_unclamped(const GroupedValues& x, const GroupParameters& parameters, const Scheme& scheme) {
  const SchemeFormat& format = SchemeFormat::of(scheme);
  const AnyTensor nearest = nearest_codes(x, parameters);
  return ((nearest >= format.lowest_code) & (nearest <= format.highest_code)).eval();
}

void check_takes_parameters(const char* operation, const Scheme& scheme) {
  if (SchemeFormat::of(scheme).has_blocks()) {
    fail<ValueError>("{}: {} has its own rule for its scales, and takes none; pass just the scheme", operation, scheme);
  }
}

}  // namespace

Quantization one_for_all(const Scheme& scheme, double scale, std::int64_t zero_point) {
  return {scheme, scalar(scale, {.dtype = DType::f64, .device = Device::cpu()}),
          scalar(zero_point, {.device = Device::cpu()})};
}

AnyTensor quantize(const AnyTensor& x, const Scheme& scheme, const CalibrationOptions& options) {
  const NoGrad untracked;
  if (SchemeFormat::of(scheme).has_blocks()) return in_blocks("quantize", x, scheme, options);
  const GroupedValues grouped("quantize", x, scheme);
  return in_groups(grouped, calibrated("quantize", grouped, scheme, options), scheme, x.shape());
}

AnyTensor quantize(const AnyTensor& x, const Quantization& parameters) {
  check_takes_parameters("quantize", parameters.scheme);
  const GroupedValues grouped("quantize", x, parameters.scheme);
  return in_groups(grouped, checked_parameters("quantize", grouped, parameters), parameters.scheme, x.shape());
}

Quantization calibrate(const AnyTensor& x, const Scheme& scheme, const CalibrationOptions& options) {
  const NoGrad untracked;
  if (SchemeFormat::of(scheme).has_blocks()) return quantization_of(in_blocks("calibrate", x, scheme, options));
  const GroupedValues grouped("calibrate", x, scheme);
  const GroupParameters found = calibrated("calibrate", grouped, scheme, options);
  return {scheme, found.scales.reshape(grouped.groups).as<dynamic>(),
          found.zero_points.to(DType::i32).reshape(grouped.groups).as<dynamic, Int>()};
}

AnyTensor fake_quantize(const AnyTensor& x, const Scheme& scheme, const CalibrationOptions& options) {
  if (SchemeFormat::of(scheme).has_blocks()) {
    return straight_through(x, in_blocks("fake_quantize", x, scheme, options), {});
  }
  const GroupedValues grouped("fake_quantize", x, scheme);
  const GroupParameters found = calibrated("fake_quantize", grouped, scheme, options);
  // Codes that cover the whole range clamp only by rounding, which is no reason to stop a gradient.
  const bool clips = is_tracked(x) && options.percentile < 100;
  return straight_through(x, in_groups(grouped, found, scheme, x.shape()),
                          clips ? is_unclamped(grouped, found, scheme).reshape(x.shape()) : AnyTensor());
}

AnyTensor fake_quantize(const AnyTensor& x, const Quantization& parameters) {
  const Scheme& scheme = parameters.scheme;
  check_takes_parameters("fake_quantize", scheme);
  if (is_tracked(parameters.scale)) {
    fail<GradientError>("fake_quantize: the scale is tracked, but gets no gradient; pass its detach()");
  }
  const GroupedValues grouped("fake_quantize", x, scheme);
  const GroupParameters given = checked_parameters("fake_quantize", grouped, parameters);
  return straight_through(x, in_groups(grouped, given, scheme, x.shape()),
                          is_tracked(x) ? is_unclamped(grouped, given, scheme).reshape(x.shape()) : AnyTensor());
}

}  // namespace kiln::detail
