// One element as text, the same in a printed tensor and in an error. The locale has no effect.
#pragma once

#include <optional>
#include <string>

#include "kiln/detail/scalar.h"
#include "kiln/dtype.h"

namespace kiln::detail {

/// The smallest f64 has this many decimals, and no float has more.
inline constexpr int max_precision = 1074;

/// Appends `value`, an element of a tensor of `dtype`. A float has `precision` decimals (at most `max_precision`), or
/// else the shortest digits that read back to the same value in that dtype. A complex number is two such floats, as in
/// `1.0-2.5i`.
void append_element(std::string& text, const Scalar& value, DType dtype, std::optional<int> precision = {});

inline std::string element_text(const Scalar& value, DType dtype) {
  std::string text;
  append_element(text, value, dtype);
  return text;
}

}  // namespace kiln::detail
