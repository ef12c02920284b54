// Conversions between types of elements.
#include <limits>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/floating_point.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"
#include "onnx/operators/narrow_types.h"

namespace kiln::onnx {
namespace {

PowerRounding power_rounding(const Attributes& attributes) {
  return attributes.choice<PowerRounding>(
      "round_mode", "up",
      {{"up", PowerRounding::up}, {"down", PowerRounding::down}, {"nearest", PowerRounding::nearest}});
}

Value cast_to_narrow(const Call& c, ElementType type) {
  const AnyTensor x = c[0];
  if (holding_dtype(type) != DType::f32) {
    const AnyTensor whole = rounded_to(x, type, false);
    // ONNX's text leaves a float that is out of range undefined, and its node cases expect 0.
    return {x.kind() == Float ? where(whole.to(DType::f32) == round(x), whole, 0) : whole, type};
  }
  const bool saturate = c.attributes.flag("saturate", true);
  AnyTensor y = type == ElementType::float8e8m0 ? rounded_to_power_of_two(x, power_rounding(c.attributes), saturate)
                                                : rounded_to(x, type, saturate);
  // Before opset 24, these two types do not saturate an infinity.
  if (c.opset() < 24 && x.kind() == Float &&
      (type == ElementType::float8e4m3fnuz || type == ElementType::float8e5m2fnuz))
    y = where(is_inf(x), std::numeric_limits<double>::quiet_NaN(), y);
  // Subtracting this zero lets the gradient through, as a cast to any other float does.
  if (x.requires_grad()) y = y - where(is_finite(x), x.detach() - x, 0).to(DType::f32);
  return {y, type};
}

/// A quantized weight counts as f32, and so stays quantized.
AnyTensor converted_unless_same(const AnyTensor& x, DType dtype) {
  return result_dtype_for(x) == dtype ? x : x.to(dtype);
}

Outputs run_cast(const Call& c) {
  const std::int64_t target = c.attributes.integer("to");
  if (is_narrow(element_type(target))) return cast_to_narrow(c, element_type(target));
  return converted_unless_same(c[0], dtype_named(target));
}

// The second input gives only its type, so a scalar stays on the CPU, where the next node takes it as a number.
Outputs run_cast_like(const Call& c) {
  if (const ElementType type = c.value(1).narrow; type != ElementType::undefined) return cast_to_narrow(c, type);
  return converted_unless_same(c.tensor(0), result_dtype_for(c.tensor(1)));
}

/// Whether the bits of a value can be had from the dtype that holds it.
bool has_plain_bits(DType dtype, ElementType type) {
  return kind_of(dtype) != Complex && !(is_narrow(type) && kind_of(dtype) == Float);
}

Outputs run_bit_cast(const Call& c) {
  const ElementType source = c.value(0).narrow;
  const ElementType target = element_type(c.attributes.integer("to"));
  const DType dtype = dtype_named(c.attributes.integer("to"));
  const AnyTensor input = c[0];
  if (!has_plain_bits(input.dtype(), source))
    fail<TypeError>("Kiln cannot read the bits of {}",
                    is_narrow(source) ? to_string(source) : to_string(input.dtype()));
  if (is_narrow(source) || is_narrow(target)) {
    if (stored_bits(source) != stored_bits(target))
      fail<TypeError>("{} has another width than the type of the input", target);
    return Value(rounded_to(input, target, false), target);
  }
  const AnyTensor x = input.kind() == Bool ? input.to(DType::u8) : input.to(result_dtype_for(input));
  if (dtype == DType::boolean) return bit_cast<Int>(x, DType::u8).to(dtype);
  return kind_of(dtype) == Float ? bit_cast<Float>(x, dtype) : bit_cast<Int>(x, dtype);
}

std::string cast_refusal(const Node& node) {
  power_rounding(node.attributes);
  const ElementType type = element_type(node.attributes.integer("to"));
  const std::optional<DType> dtype = holding_dtype(type);
  const bool is_possible = dtype && (node.type != "BitCast" || has_plain_bits(*dtype, type));
  return is_possible ? std::string() : "the type " + to_string(type);
}

constexpr Operator cast_row(std::string_view type, std::int64_t since, Outputs (*run)(const Call&),
                            std::string_view attributes, std::string (*refusal)(const Node&)) {
  Operator row = elementwise_row(type, since, run, attributes, refusal);
  row.sets_types = true;
  return row;
}

}  // namespace

Family cast_operators() {
  static constexpr Operator rows[] = {
      cast_row("Cast", 6, run_cast, "to saturate round_mode", cast_refusal),
      cast_row("CastLike", 15, run_cast_like, "saturate round_mode", refusal_by<power_rounding>),
      cast_row("BitCast", 26, run_bit_cast, "to", cast_refusal),
  };
  return rows;
}

}  // namespace kiln::onnx
