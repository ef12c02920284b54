#include "onnx/operators/codes.h"

#include <algorithm>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/reduction.h"
#include "kiln/repetition.h"
#include "onnx/operators/narrow_types.h"
#include "ops/quantization/packing.h"

namespace kiln::onnx {
namespace {

struct CodeRange {
  ElementType type;
  double lowest;
  double highest;
};

constexpr CodeRange code_ranges[] = {
    {ElementType::uint8, 0, 255},
    {ElementType::int8, -128, 127},
    {ElementType::uint16, 0, 65535},
    {ElementType::int16, -32768, 32767},
    {ElementType::uint4, 0, 15},
    {ElementType::int4, -8, 7},
    {ElementType::uint2, 0, 3},
    {ElementType::int2, -2, 1},
    {ElementType::float8e4m3fn, -448, 448},
    {ElementType::float8e4m3fnuz, -240, 240},
    {ElementType::float8e5m2, -57344, 57344},
    {ElementType::float8e5m2fnuz, -57344, 57344},
    {ElementType::float4e2m1, -6, 6},
    {ElementType::float6e2m3, -7.5, 7.5},
    {ElementType::float6e3m2, -28, 28},
};

const CodeRange& code_range_of(ElementType type) {
  const auto* found = std::ranges::find(code_ranges, type, &CodeRange::type);
  if (found == std::end(code_ranges)) fail<TypeError>("values cannot be quantized to {}", type);
  return *found;
}

DType dtype_of_codes(ElementType type) { return dtype_named(static_cast<std::int64_t>(type)); }

/// `codes`, with the gradient of `steps` where `unclamped` is in the range.
AnyTensor with_gradient_of(const AnyTensor& steps, const AnyTensor& codes, const AnyTensor& unclamped,
                           const CodeRange& range) {
  if (!steps.requires_grad()) return codes;
  return codes + where((unclamped >= range.lowest) & (unclamped <= range.highest), steps - steps.detach(), 0);
}

AnyTensor nearest_integer_codes(const AnyTensor& steps, const AnyTensor& zero_point, const CodeRange& range) {
  AnyTensor nearest = round(steps.detach());
  if (zero_point.has_value()) nearest = nearest + zero_point.to(steps.dtype());
  return with_gradient_of(steps, clamp(nearest, range.lowest, range.highest), nearest, range);
}

bool is_one_for_each_row(const AnyTensor& parameter, const AnyTensor& codes) {
  return parameter.rank() == codes.rank() && parameter.size() == codes.dim(0) && parameter.dim(0) == codes.dim(0);
}

}  // namespace

ElementType code_type_of(const Value& codes) {
  if (codes.narrow != ElementType::undefined || !codes.tensor.has_value()) return codes.narrow;
  for (const ElementType type : {ElementType::uint8, ElementType::int8, ElementType::uint16, ElementType::int16}) {
    if (holding_dtype(type) == codes.tensor.dtype()) return type;
  }
  return ElementType::undefined;
}

ElementType code_type_among(const Call& c, std::initializer_list<std::size_t> inputs) {
  for (const std::size_t index : inputs) {
    if (const ElementType type = code_type_of(c.value(index)); type != ElementType::undefined) return type;
  }
  fail<TypeError>("input {} must be a zero point that gives the type of the result", *inputs.begin());
}

Value integer_result(const Call& c, const AnyTensor& integers, ElementType type) {
  if (integers.requires_grad()) {
    const auto handling = static_cast<TrackedCodes>(c.attributes.integer(tracked_codes_attribute, 0));
    if (handling == TrackedCodes::carried) return integers;
    if (handling == TrackedCodes::refused) {
      fail<GradientError>(
          "its input is tracked, but a later node needs its result as integers, which would lose the gradient; call "
          "the model under NoGrad, or detach what is tracked");
    }
  }
  return {integers.detach().to(dtype_of_codes(type)), type};
}

Value rounded_codes(const Call& c, const AnyTensor& steps, const AnyTensor& zero_point, ElementType type) {
  const CodeRange& range = code_range_of(type);
  if (kind_of(dtype_of_codes(type)) == Int)
    return integer_result(c, nearest_integer_codes(steps, zero_point, range), type);
  const AnyTensor shifted = zero_point.has_value() ? steps.detach() + zero_point : steps.detach();
  const AnyTensor codes = rounded_to(shifted, type, c.attributes.flag("saturate", true));
  return {with_gradient_of(steps, codes, shifted, range).to(dtype_of_codes(type)), type};
}

AnyTensor values_of_codes(const AnyTensor& codes, const AnyTensor& scale, const AnyTensor& zero_point) {
  const DType dtype = scale.has_value() && scale.dtype() == DType::f64 ? DType::f64 : DType::f32;
  AnyTensor values = codes.to(dtype);
  if (zero_point.has_value()) values = values - zero_point.to(dtype);
  return scale.has_value() ? values * scale.to(dtype) : values;
}

AnyTensor compact_values_of_codes(const AnyTensor& codes, const AnyTensor& scale, const AnyTensor& zero_point) {
  bool suits = holds_bytes(codes) && codes.size() > 0 &&
               (!scale.has_value() || (!scale.requires_grad() && scale.dtype() != DType::f64)) &&
               (!zero_point.has_value() || zero_point.dtype() == codes.dtype());
  bool is_per_row = false;
  for (const AnyTensor* parameter : {&scale, &zero_point}) {
    if (!parameter->has_value() || parameter->size() == 1) continue;
    is_per_row = true;
    suits = suits && is_one_for_each_row(*parameter, codes);
  }
  if (!suits) return values_of_codes(codes, scale, zero_point);

  const auto for_each_group = [&](const AnyTensor& parameter, DType dtype, int otherwise) {
    const Shape groups = {is_per_row ? codes.dim(0) : 1};
    if (parameter.has_value()) return parameter.reshape({-1}).expand(groups).to(dtype);
    return AnyTensor(full(groups, otherwise, {.dtype = DType::i8, .device = codes.device()})).to(dtype);
  };
  return detail::assembled({is_per_row ? Scheme::int8_affine().per_channel(0) : Scheme::int8_affine(), codes.shape(),
                            signed_codes(codes), for_each_group(scale, DType::f32, 1),
                            signed_codes(for_each_group(zero_point, codes.dtype(), 0))});
}

bool holds_bytes(const AnyTensor& codes) { return codes.dtype() == DType::i8 || codes.dtype() == DType::u8; }

AnyTensor signed_codes(const AnyTensor& codes, int offset) {
  return codes.dtype() == DType::i8 ? codes : (codes.to(DType::i32) - offset).to(DType::i8);
}

AnyTensor spread_parameter(const AnyTensor& parameter, const Shape& shape, std::int64_t axis, std::int64_t block) {
  if (!parameter.has_value()) return parameter;
  if (parameter.size() == 1) return parameter.reshape(Shape{});
  axis = checked_axis(axis, shape.rank());
  Shape expected = shape;
  if (block != 0) {
    expected[axis] = blocks_covering(shape[axis], block);
    if (parameter.shape() != expected) {
      fail<ShapeError>("the scale or zero point is {}, but blocks of {} along axis {} of {} need {}", parameter.shape(),
                       block, axis, shape, expected);
    }
    if (shape[axis] == 0) return parameter;
    return repeat(parameter, std::min(block, shape[axis]), axis).narrow(axis, 0, shape[axis]);
  }
  if (parameter.shape() != Shape{shape[axis]}) {
    fail<ShapeError>("the scale or zero point is {}, but axis {} of {} needs one for all or [{}]", parameter.shape(),
                     axis, shape, shape[axis]);
  }
  std::ranges::fill(expected, 1);
  expected[axis] = shape[axis];
  return parameter.reshape(expected);
}

AnyTensor single_parameter(const Call& c, std::size_t index) {
  if (!c.has(index)) return {};
  const AnyTensor parameter = c[index];
  if (parameter.size() != 1) fail<ShapeError>("input {} is {}, and must have one element", index, parameter.shape());
  return parameter.reshape(Shape{});
}

std::int64_t blocks_covering(std::int64_t size, std::int64_t block) {
  if (block < 1) fail<ValueError>("the size of a block is {}, and must be positive", block);
  return size / block + (size % block != 0 ? 1 : 0);
}

DynamicCodes dynamic_codes(const AnyTensor& x) {
  const AnyTensor values = x.to(DType::f32);
  const AnyTensor all =
      x.size() > 0 ? values.detach().eval() : AnyTensor(zeros({1}, {.dtype = DType::f32, .device = x.device()}));
  const AnyTensor lowest = minimum(min(all), 0);
  const AnyTensor range = maximum(max(all), 0) - lowest;
  const AnyTensor scale = where(range == 0, 1, range / 255).eval();
  const AnyTensor zero_point = round(clamp(-lowest / scale, 0, 255)).to(DType::u8).eval();
  const AnyTensor steps = values / scale;
  const AnyTensor codes = nearest_integer_codes(steps.detach(), zero_point, code_range_of(ElementType::uint8));
  // The range covers all of the values, so a code is clamped only by rounding, which is no reason to stop a gradient.
  return {steps.requires_grad() ? codes + (steps - steps.detach()) : codes.to(DType::u8), scale, zero_point};
}

}  // namespace kiln::onnx
