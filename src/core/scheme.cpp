#include "core/scheme.h"

#include <ostream>

namespace kiln {

const detail::SchemeFormat& detail::SchemeFormat::of(const Scheme& scheme) {
  // In the order of Scheme::Format.
  static constexpr SchemeFormat formats[] = {
      {.name = "int8_affine", .lowest_code = -128, .highest_code = 127, .symmetric = false},
      {.name = "int8_symmetric", .lowest_code = -127, .highest_code = 127, .symmetric = true},
  };
  return formats[static_cast<int>(scheme.format_)];
}

std::string to_string(const Scheme& scheme) { return detail::SchemeFormat::of(scheme).name; }

std::ostream& operator<<(std::ostream& stream, const Scheme& scheme) { return stream << to_string(scheme); }

}  // namespace kiln
