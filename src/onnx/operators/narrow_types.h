// Rounding to the types that Kiln holds in a wider dtype, such as int4 and float8e5m2.
#pragma once

#include <cstdint>

#include "kiln/tensor.h"
#include "onnx/format/element_type.h"

namespace kiln::onnx {

/// The nearest values of a narrow type, with ties to even, in the dtype that holds it. With `saturate`, what is out of
/// range becomes the nearest end of the range. Otherwise an integer wraps around, and a float becomes NaN, or infinite
/// if the type has infinities. Floats of 4 and 6 bits always saturate, and NaN gives 0. float8e8m0 rounds up. Throws
/// `TypeError` for a type that is not narrow.
AnyTensor rounded_to(const AnyTensor& x, ElementType type, bool saturate);

/// `nearest` sends a tie up.
enum class PowerRounding : std::uint8_t { up, down, nearest };

/// The values of float8e8m0, which are the powers of two from 2^-127 to 2^127, and NaN. The sign is dropped.
AnyTensor rounded_to_power_of_two(const AnyTensor& x, PowerRounding rounding, bool saturate);

}  // namespace kiln::onnx
