// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include "kiln/arithmetic.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

AnyTensor linear_parameter(const Call& c, std::size_t index) {
  return spread_parameter(c.optional(index), c[0].shape(), c.attributes.integer("axis", 1),
                          c.attributes.integer("block_size", 0));
}

AnyTensor required_scale(const Call& c) { return c.has(1) ? linear_parameter(c, 1) : c[1]; }

/// The dtype in which QuantizeLinear divides. The specification has prescribed one since opset 23.
DType division_dtype(const Call& c, const AnyTensor& scale) {
  if (const std::int64_t precision = c.attributes.integer("precision", 0); precision != 0) {
    if (kind_of(dtype_named(precision)) != Float) return DType::f64;
    return dtype_named(precision);
  }
  if (scale.kind() == Int || scale.dtype() == DType::f64) return DType::f64;
  return c.opset() >= 23 && scale.dtype() != DType::qfloat ? scale.dtype() : DType::f32;
}

Outputs run_quantize_linear(const Call& c) {
  const ElementType stated = element_type(c.attributes.integer("output_dtype", 0));
  ElementType type = stated != ElementType::undefined ? stated : ElementType::uint8;
  if (c.has(2)) type = code_type_among(c, {2});
  if (stated != ElementType::undefined && stated != type)
    fail<TypeError>("output_dtype is {}, but the zero point is {}", stated, type);
  const AnyTensor scale = required_scale(c);
  const DType dtype = division_dtype(c, scale);
  const AnyTensor steps = c[0].to(dtype) / scale.to(dtype);
  return rounded_codes(c, dtype == DType::f64 ? steps : steps.to(DType::f32), linear_parameter(c, 2), type);
}

Outputs run_dequantize_linear(const Call& c) {
  const AnyTensor scale = required_scale(c);
  const AnyTensor values = values_of_codes(c[0], scale, linear_parameter(c, 2));
  if (const std::int64_t type = c.attributes.integer("output_dtype", 0); type != 0) return values.to(dtype_named(type));
  return scale.dtype() == DType::f16 || scale.dtype() == DType::bf16 ? values.to(scale.dtype()) : values;
}

Outputs run_dynamic_quantize_linear(const Call& c) {
  const DynamicCodes found = dynamic_codes(c[0]);
  return {integer_result(c, found.codes, ElementType::uint8), found.scale, found.zero_point};
}

std::string refuse_output_dtype(const Node& node) {
  const std::int64_t type = node.attributes.integer("output_dtype", 0);
  return type == 0 || holding_dtype(element_type(type))
             ? ""
             : fmt::format("the output type {}", to_string(element_type(type)));
}

constexpr Operator linear_quantization_row(std::string_view type, std::int64_t since, Outputs (*run)(const Call&),
                                           std::string_view attributes) {
  return {.type = type,
          .since = since,
          .run = run,
          .attributes = attributes,
          .statistics = {1, 2},
          .sets_types = true,
          .refusal = refuse_output_dtype};
}

constexpr Operator quantization_table[] = {
    linear_quantization_row("QuantizeLinear", 10, run_quantize_linear,
                            "axis block_size output_dtype precision saturate"),
    linear_quantization_row("DequantizeLinear", 10, run_dequantize_linear, "axis block_size output_dtype"),
    linear_quantization_row("com.microsoft.QuantizeLinear", 1, run_quantize_linear, "axis"),
    linear_quantization_row("com.microsoft.DequantizeLinear", 1, run_dequantize_linear, "axis"),
    {.type = "DynamicQuantizeLinear", .since = 11, .run = run_dynamic_quantize_linear, .sets_types = true},
};

}  // namespace

Family quantization_operators() { return quantization_table; }

}  // namespace kiln::onnx
