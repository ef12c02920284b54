// Reading a quantized tensor: its values, its codes and its parameters.
#include <array>

#include "core/fail.h"
#include "core/quantization/grouping.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/quantization.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"
#include "ops/quantization/packing.h"
#include "ops/transfer.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace detail {
namespace {

const QuantizationParameters& parameters_of(const char* operation, const AnyTensor& x) {
  if (x.dtype() != DType::qfloat) fail<TypeError>("{}: the tensor is {}, not quantized", operation, x.dtype());
  return *view_of(x).quantization;
}

Alignment checked_alignment(const char* operation, const AnyTensor& x) {
  const QuantizationParameters& parameters = parameters_of(operation, x);
  const std::optional<Alignment> alignment = alignment_of(parameters, view_of(x).layout);
  if (!alignment) {
    fail<ShapeError>("{}: this {} view cuts across the groups of {} as {}; ask the tensor that it views", operation,
                     x.shape(), parameters.shape, parameters.scheme);
  }
  note_read(x);
  return *alignment;
}

/// The codes of a tensor whose format `stores_i8`, in its own layout.
AnyTensor stored_codes(const AnyTensor& x) {
  note_read(x);
  return tensor_over(view_of(x).storage->block(), view_of(x).layout, DType::i8);
}

/// Dequantizes element-wise, so that it fuses with its reader. Codes, zero points and their differences are exact in
/// f32.
AnyTensor scaled_codes(const AnyTensor& x, const Operand& zero_points, const Operand& scales) {
  const AnyTensor integers = stored_codes(x);
  const std::array<Operand, 2> operands = {integers, zero_points};
  return fusion::elementwise({Op::subtract, DType::f32, DType::f32, x.shape(), x.device()}, operands) * scales;
}

struct SpanParameters {
  AnyTensor scales;
  AnyTensor offsets;
};

/// The scales and offsets of an aligned tensor whose format has blocks.
SpanParameters parameters_of_spans(const AnyTensor& x) {
  const SchemeFormat& format = view_of(x).quantization->format;
  Shape shape = x.shape();
  shape.back() /= format.span;
  SpanParameters result = {fusion::allocated(shape, DType::f32, Device::cpu()),
                           fusion::converted(0, shape, DType::f32, Device::cpu())};
  const AnyTensor blocks = in_row_major(on_device(parts_of(x)->packed, Device::cpu()), DType::u8);
  const auto* next = first_element<std::uint8_t>(blocks);
  auto* scales = first_element<float>(result.scales);
  auto* offsets = reinterpret_cast<float*>(fusion::pin_for_writing(result.offsets).data());
  const std::int64_t count = count_of(shape);
  for (std::int64_t span = 0; span < count; span += format.block_values / format.span, next += format.block_bytes) {
    format.read_scales(next, scales + span, offsets + span);
  }
  return {on_device(result.scales, x.device()), on_device(result.offsets, x.device())};
}

}  // namespace

AnyTensor dequantize(const AnyTensor& x) {
  const DefaultFloatingPointMode mode;
  if (x.dtype() != DType::qfloat) return x.clone();
  const QuantizationParameters& parameters = *view_of(x).quantization;
  if (!stores_i8(parameters.format) || x.size() == 0) return decoded(x, DType::f32);
  if (parameters.count == 1 && x.device() == Device::cpu()) {
    const int zero_point =
        parameters.zero_points ? load_scalar(parameters.zero_points->data(), DType::i8).as<int>() : 0;
    return scaled_codes(x, zero_point, load_scalar(parameters.scales->data(), DType::f32).as<float>());
  }
  const std::optional<Layout> groups = group_of_each(parameters, view_of(x).layout);
  if (!groups) return decoded(x, DType::f32);
  const AnyTensor scales = tensor_over(parameters.scales, *groups, DType::f32);
  if (!parameters.zero_points) return scaled_codes(x, 0, scales);
  return scaled_codes(x, tensor_over(parameters.zero_points, *groups, DType::i8), scales);
}

AnyTensor codes(const AnyTensor& x) {
  return stores_i8(parameters_of("codes", x).format) ? fusion::copy(stored_codes(x)) : decoded(x, DType::i8);
}

}  // namespace detail

Scheme scheme_of(const AnyTensor& x) {
  const detail::QuantizationParameters& parameters = detail::parameters_of("scheme_of", x);
  const auto alignment = detail::alignment_of(parameters, detail::view_of(x).layout);
  return alignment ? alignment->scheme : parameters.scheme;
}

Quantization quantization_of(const AnyTensor& x) {
  const auto [scheme, groups] = detail::checked_alignment("quantization_of", x);
  const detail::QuantizationParameters& parameters = *detail::view_of(x).quantization;
  const AnyTensor scale = parameters.scales ? detail::tensor_over(parameters.scales, groups, DType::f32).clone()
                                            : detail::parameters_of_spans(x).scales;
  const AnyTensor zero_point = parameters.zero_points
                                   ? detail::tensor_over(parameters.zero_points, groups, DType::i8).to(DType::i32)
                                   : detail::fusion::converted(0, scale.shape(), DType::i32, x.device());
  return {scheme, scale.as<dynamic>(), zero_point.as<dynamic, Int>()};
}

Tensor<dynamic> offsets_of(const AnyTensor& x) {
  const auto [scheme, groups] = detail::checked_alignment("offsets_of", x);
  if (detail::SchemeFormat::of(scheme).has_blocks()) return detail::parameters_of_spans(x).offsets.as<dynamic>();
  return detail::fusion::converted(0, groups.shape, DType::f32, x.device()).as<dynamic>();
}

}  // namespace kiln
