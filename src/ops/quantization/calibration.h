// Choosing or checking the scales and zero points of the schemes whose blocks do not hold their own.
#pragma once

#include "kiln/quantization.h"

namespace kiln::detail {

/// The values of a tensor, shaped so that the parameters of their groups broadcast against them.
struct GroupedValues {
  /// Throws if the scheme cannot divide `x`.
  GroupedValues(const char* operation, const AnyTensor& x, const Scheme& scheme);

  /// The values are untracked, and converted to f32.
  AnyTensor values;
  /// The axes along which a group runs.
  Axes within;
  /// The shape of the parameters as users see them, and as they broadcast.
  Shape groups;
  Shape broadcasting;
};

/// The scales and zero points, as f32 in a shape that broadcasts against the values.
struct GroupParameters {
  AnyTensor scales;
  AnyTensor zero_points;
};

/// These throw `ValueError` if a value is not finite.
GroupParameters calibrated(const char* operation, const GroupedValues& x, const Scheme& scheme,
                           const CalibrationOptions& options);
GroupParameters checked_parameters(const char* operation, const GroupedValues& x, const Quantization& given);

[[noreturn]] void throw_not_finite(const char* operation, const AnyTensor& x);

}  // namespace kiln::detail
