/// \file
/// How far apart two values may be and still count as close.
#pragma once

#include "kiln/detail/named_only.h"

namespace kiln {

/// An element is close to the expected one if `|actual - expected| <= absolute + relative * |expected|`. An infinity
/// is close only to itself.
struct Tolerance {
  detail::NamedOnly named = {};
  double absolute = 1e-8;
  double relative = 1e-5;
  /// Whether NaN is close to NaN.
  bool equal_nan = false;
};

}  // namespace kiln
