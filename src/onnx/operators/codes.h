// Converts between floats and the codes of a quantized graph.
//
// An integer tensor cannot be tracked. So the codes of tracked values travel as floats that hold the same integers, and
// every operator that reads codes takes those too.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "onnx/runtime/call.h"

namespace kiln::onnx {

/// What a node does with integer results that depend on tracked values. `trace_code_gradients` puts it in this
/// attribute.
inline constexpr const char* tracked_codes_attribute = "tracked_codes";
enum class TrackedCodes : std::uint8_t {
  /// It throws `GradientError`, since the gradient would be lost on its way.
  refused,
  /// It gives floats.
  carried,
  /// It gives integers, which only leave the model.
  dropped,
};

/// The type of a tensor of codes, or `undefined` for plain floats.
ElementType code_type_of(const Value& codes);

/// That of the first of these inputs that has one. Throws `TypeError` if none has.
ElementType code_type_among(const Call& c, std::initializer_list<std::size_t> inputs);

/// The result of a node that has computed integers, whichever dtype holds them so far.
Value integer_result(const Call& c, const AnyTensor& integers, ElementType type);

/// Rounds `steps`, adds the zero point if it has a value, and saturates. The gradient passes straight through, except
/// where a code is clamped.
Value rounded_codes(const Call& c, const AnyTensor& steps, const AnyTensor& zero_point, ElementType type);

/// `(codes - zero_point) * scale` in f32, or in f64 if the scale is. Either parameter may have no value.
AnyTensor values_of_codes(const AnyTensor& codes, const AnyTensor& scale, const AnyTensor& zero_point);

/// The same as a quantized tensor, which reaches the integer kernels, if the codes are bytes and the parameters are one
/// for all or one for each index of the first axis.
AnyTensor compact_values_of_codes(const AnyTensor& codes, const AnyTensor& scale, const AnyTensor& zero_point);

/// Whether the dtype is i8 or u8.
bool holds_bytes(const AnyTensor& codes);

/// Codes of i8 or u8 as i8. The unsigned ones are lowered by `offset`.
AnyTensor signed_codes(const AnyTensor& codes, int offset = 128);

/// Scales or zero points in a shape that broadcasts to `shape`. They are one for all, one for each index along `axis`,
/// or one for every `block` indices if that is not 0. Throws `ShapeError` if they are none of these. A tensor without a
/// value is returned as it is.
AnyTensor spread_parameter(const AnyTensor& parameter, const Shape& shape, std::int64_t axis, std::int64_t block = 0);

/// An optional input with one element, as a scalar.
AnyTensor single_parameter(const Call& c, std::size_t index);

/// The number of blocks that cover `size` values. Throws `ValueError` unless `block` is positive.
std::int64_t blocks_covering(std::int64_t size, std::int64_t block);

struct DynamicCodes {
  /// They are u8, or floats if they are tracked.
  AnyTensor codes;
  AnyTensor scale;
  AnyTensor zero_point;
};

/// The results of DynamicQuantizeLinear. The two parameters are never tracked.
DynamicCodes dynamic_codes(const AnyTensor& x);

}  // namespace kiln::onnx
