// The operators that multiply or convolve codes.
//
// `pack_quantized_weights` replaces a stored weight and its zero points by one quantized tensor. In a node with the
// attribute "centered", that has the scale 1. In the two operators of the domain "kiln" it has the weight's own scales.
// Either way its first axis is that of the outputs, and its last is that of the inputs.
#include <optional>

#include "kiln/arithmetic.h"
#include "kiln/padding.h"
#include "kiln/products.h"
#include "kiln/reduction.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/convolution.h"
#include "onnx/operators/families.h"
#include "onnx/operators/integer_sums.h"
#include "onnx/operators/windows.h"

namespace kiln::onnx {
namespace {

/// A parameter of a matrix, which a vector gives for each index along `axis`.
AnyTensor matrix_parameter(const AnyTensor& parameter, const Shape& shape, std::int64_t axis) {
  if (!parameter.has_value() || parameter.rank() < 2 || parameter.size() == 1)
    return spread_parameter(parameter, shape, axis);
  Shape broadcast = shape;
  broadcast[checked_axis(axis == -1 ? -2 : -1, shape.rank())] = 1;
  return parameter.expand(broadcast);
}

/// Sums of wider integers would not be exact.
AnyTensor byte_codes(const Call& c, std::size_t index) {
  AnyTensor codes = c[index];
  if (codes.kind() != Float && !holds_bytes(codes))
    fail<TypeError>("input {} is {}, and must be u8 or i8", index, codes.dtype());
  return codes;
}

AnyTensor centered_rows(const Call& c, std::size_t zero_point) {
  return compact_values_of_codes(byte_codes(c, 0), {}, matrix_parameter(c.optional(zero_point), c[0].shape(), -2));
}

/// The right operand of a product, as [..., in, out].
AnyTensor centered_columns(const Call& c, std::size_t codes, std::size_t zero_point) {
  if (c.attributes.flag("centered")) return c[codes].transpose();
  const AnyTensor b = c.attributes.flag("transB") ? byte_codes(c, codes).transpose() : byte_codes(c, codes);
  const AnyTensor zero = matrix_parameter(c.optional(zero_point), b.shape(), -1);
  if (b.rank() != 2) return values_of_codes(b, {}, zero);
  return compact_values_of_codes(b.transpose(), {}, zero.has_value() && zero.rank() == 2 ? zero.transpose() : zero)
      .transpose();
}

/// The scale of the sums of a product.
AnyTensor scale_of_sums(const Call& c, std::size_t a_scale, std::size_t b_scale, const AnyTensor& columns) {
  const AnyTensor of_columns = matrix_parameter(c[b_scale], columns.shape(), -1).to(DType::f32);
  const AnyTensor scale = matrix_parameter(c[a_scale], c[0].shape(), -2).to(DType::f32) * of_columns;
  // A vector leaves its axis out of the result.
  if (scale.rank() >= 2 && c[0].rank() == 1) return scale.squeeze(-2);
  return scale.rank() >= 2 && columns.rank() == 1 ? scale.squeeze(-1) : scale;
}

Outputs requantized_sums(const Call& c, const AnyTensor& sums, const AnyTensor& scale, std::size_t y_scale) {
  const AnyTensor step = matrix_parameter(c[y_scale], sums.shape(), -2).to(DType::f32);
  return rounded_codes(c, sums * (scale / step), matrix_parameter(c.optional(y_scale + 1), sums.shape(), -2),
                       code_type_among(c, {y_scale + 1, 0, 2}));
}

AnyTensor plus_optional(const AnyTensor& y, const AnyTensor& bias) { return bias.has_value() ? y + bias : y; }

AnyTensor in_dtype_of(const AnyTensor& y, const AnyTensor& model) {
  return model.dtype() == DType::qfloat || model.kind() != Float ? y : y.to(model.dtype());
}

Outputs run_matmul_integer(const Call& c) {
  return integer_result(c, integer_matmul(centered_rows(c, 2), centered_columns(c, 1, 3), DType::i32),
                        ElementType::int32);
}

Outputs run_qlinear_matmul(const Call& c) {
  const AnyTensor a = centered_rows(c, 2);
  const AnyTensor b = centered_columns(c, 3, 5);
  const FloatActivations unrounded;
  const bool has_float_codes =
      c.value(0).narrow != ElementType::undefined || c.value(3).narrow != ElementType::undefined;
  return requantized_sums(c, has_float_codes ? matmul(a, b) : integer_matmul(a, b, DType::f32),
                          scale_of_sums(c, 1, 4, b), 6);
}

Outputs run_qgemm(const Call& c) {
  if (c[0].rank() != 2 || c[3].rank() != 2)
    fail<ShapeError>("A is {} and B is {}; both must be matrices", c[0].shape(), c[3].shape());
  const AnyTensor codes = byte_codes(c, 0);
  const AnyTensor a =
      compact_values_of_codes(c.attributes.flag("transA") ? codes.transpose() : codes, {}, single_parameter(c, 2));
  const AnyTensor b = centered_columns(c, 3, 5);
  AnyTensor sums = integer_matmul(a, b, DType::f32);
  if (c.has(6)) sums = sums + c[6].expand(sums.shape()).to(DType::f32);
  const AnyTensor scale =
      c.attributes.number("alpha", 1) * c[1].reshape(Shape{}) * matrix_parameter(c[4], b.shape(), -1);
  return c.has(7) ? requantized_sums(c, sums, scale, 7) : sums * scale;
}

Outputs run_matmul_integer_to_float(const Call& c) {
  const AnyTensor b = centered_columns(c, 1, 5);
  const AnyTensor y = integer_matmul(centered_rows(c, 4), b, DType::f32) * scale_of_sums(c, 2, 3, b);
  return in_dtype_of(plus_optional(y, c.optional(6)), c[2]);
}

Outputs run_dynamic_quantize_matmul(const Call& c) {
  const DynamicCodes a = dynamic_codes(c[0]);
  const AnyTensor b = centered_columns(c, 1, 3);
  AnyTensor scale = a.scale * matrix_parameter(c[2], b.shape(), -1);
  if (scale.rank() >= 2 && a.codes.rank() == 1) scale = scale.squeeze(-2);
  const AnyTensor y = integer_matmul(compact_values_of_codes(a.codes, {}, a.zero_point), b, DType::f32) * scale;
  return in_dtype_of(plus_optional(y, c.optional(4)), c[0]);
}

AnyTensor convolved_codes(const Call& c, std::size_t codes, std::size_t zero_point, DType dtype) {
  AnyTensor weight = byte_codes(c, codes);
  if (!c.attributes.flag("centered")) {
    weight = weight.movedim(1, -1);
    weight = compact_values_of_codes(weight, {}, spread_parameter(c.optional(zero_point), weight.shape(), 0));
  }
  return integer_convolution(c.attributes, byte_codes(c, 0), single_parameter(c, 2), weight, dtype);
}

Outputs run_conv_integer(const Call& c) {
  return integer_result(c, convolved_codes(c, 1, 3, DType::i32), ElementType::int32);
}

Outputs run_qlinear_conv(const Call& c) {
  AnyTensor sums = convolved_codes(c, 3, 5, DType::f32);
  if (c.has(8)) sums = sums + spread_parameter(c[8], sums.shape(), 1).to(DType::f32);
  return requantized_sums(c, sums, c[1].reshape(Shape{}) * spread_parameter(c[4], sums.shape(), 1), 6);
}

/// The inputs are x, the weight, a bias, the scale and the zero point of x if that is codes, and an offset for each
/// block of the weight. The weight may be longer than "depth", to be whole blocks.
Outputs run_packed_matmul(const Call& c) {
  AnyTensor x = c.attributes.flag("transA") ? c[0].transpose() : c[0];
  if (c.attributes.flag("gemm") && x.rank() != 2) fail<ShapeError>("A is {}, and must be a matrix", x.shape());
  if (c.attributes.flag("dynamic")) {
    const DynamicCodes found = dynamic_codes(x);
    x = compact_values_of_codes(found.codes, found.scale, found.zero_point);
  } else if (c.has(3)) {
    x = compact_values_of_codes(x, matrix_parameter(c[3], x.shape(), -2),
                                matrix_parameter(c.optional(4), x.shape(), -2));
  }
  std::optional<FloatActivations> unrounded;
  if (!c.attributes.flag("may_round")) unrounded.emplace();
  const AnyTensor weight = c[1];
  const std::int64_t depth = c.attributes.integer("depth");
  AnyTensor y = linear(x, depth == weight.dim(1) ? weight : weight.narrow(1, 0, depth));
  if (c.has(5)) {
    Shape blocks = x.shape();
    blocks.back() = c[5].dim(1);
    blocks.push_back(weight.dim(1) / blocks.back());
    const AnyTensor whole = pad(x, {{.axis = -1, .before = 0, .after = weight.dim(1) - depth}});
    y = y + linear(sum(whole.reshape(blocks).to(y.dtype()), -1), c[5]);
  }
  if (const float alpha = c.attributes.number("alpha", 1); alpha != 1) y = y * alpha;
  if (const float beta = c.attributes.number("beta", 1); c.has(2) && beta != 0)
    y = y + (beta == 1 ? c[2] : c[2] * beta).expand(y.shape());
  return in_dtype_of(y, c.has(3) ? c[3] : c[0]);
}

/// The inputs are the codes of x, the weight, a bias, and the scale and the zero point of x.
Outputs run_packed_conv(const Call& c) {
  const AnyTensor scale = single_parameter(c, 3);
  const AnyTensor zero_point = single_parameter(c, 4);
  const AnyTensor weight = c[1];
  if (!holds_bytes(c[0]) || c.device() != Device::cpu()) {
    const AnyTensor x = values_of_codes(c[0], scale, zero_point);
    return in_dtype_of(convolve(c.attributes, x, weight.movedim(-1, 1).to(x.dtype()), c.optional(2)), scale);
  }
  const FloatActivations unrounded;
  const AnyTensor rows = windows_of_codes(c.attributes, c[0], scale, zero_point, weight);
  return in_dtype_of(linear(rows, weight.flatten(1, -1), c.optional(2)), scale).movedim(-1, 1);
}

constexpr Operator integer_product_row(std::string_view type, std::int64_t since, Outputs (*run)(const Call&),
                                       InputSet parameters, std::string_view attributes = {}) {
  return {.type = type,
          .since = since,
          .run = run,
          .attributes = attributes,
          .statistics = parameters,
          .sets_types = true,
          .refusal = refuse_many_axes};
}

constexpr std::string_view integer_conv_attributes = "auto_pad dilations group kernel_shape pads strides";

constexpr Operator integer_product_table[] = {
    integer_product_row("MatMulInteger", 10, run_matmul_integer, {2, 3}),
    integer_product_row("QLinearMatMul", 10, run_qlinear_matmul, {1, 2, 4, 5, 6, 7}),
    integer_product_row("ConvInteger", 10, run_conv_integer, {2, 3}, integer_conv_attributes),
    integer_product_row("QLinearConv", 10, run_qlinear_conv, {1, 2, 4, 5, 6, 7}, integer_conv_attributes),
    integer_product_row("com.microsoft.QGemm", 1, run_qgemm, {1, 2, 4, 5, 7, 8}, "alpha transA transB"),
    integer_product_row("com.microsoft.MatMulIntegerToFloat", 1, run_matmul_integer_to_float, {2, 3, 4, 5}),
    integer_product_row("com.microsoft.DynamicQuantizeMatMul", 1, run_dynamic_quantize_matmul, {2, 3}),
    integer_product_row("kiln.PackedMatMul", 1, run_packed_matmul, {1, 3, 4, 5}),
    integer_product_row("kiln.PackedConv", 1, run_packed_conv, {1, 3, 4}),
};

}  // namespace

Family integer_product_operators() { return integer_product_table; }

}  // namespace kiln::onnx
