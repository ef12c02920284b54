/// \file
/// The ways of storing floats as small integers.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

namespace kiln {

namespace detail {

struct SchemeFormat;

}  // namespace detail

/// How a quantized tensor maps its codes to values: `scale * (code - zero_point)`.
class Scheme {
 public:
  /// Codes from -128 to 127, spread over the range of the values widened to include zero. One scale serves all.
  static constexpr Scheme int8_affine() { return Scheme(Format::int8_affine); }
  /// Codes from -127 to 127, with a zero point of 0. One scale serves all.
  static constexpr Scheme int8_symmetric() { return Scheme(Format::int8_symmetric); }

  friend constexpr bool operator==(const Scheme&, const Scheme&) = default;

 private:
  friend struct detail::SchemeFormat;

  enum class Format : std::uint8_t { int8_affine, int8_symmetric };

  constexpr explicit Scheme(Format format) : format_(format) {}

  Format format_;
};

/// "int8_affine" or "int8_symmetric".
std::string to_string(const Scheme& scheme);
std::ostream& operator<<(std::ostream& stream, const Scheme& scheme);

}  // namespace kiln
