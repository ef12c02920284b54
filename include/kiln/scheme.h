/// \file
/// The ways of storing floats as small integers.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

namespace kiln {

namespace detail {

struct SchemeFormat;

}  // namespace detail

/// How a quantized tensor maps its codes to values, `scale * (code - zero_point)`, and which values share a scale.
class Scheme {
 public:
  /// Codes from -128 to 127, spread over the range of the values widened to include zero. One scale serves all.
  static constexpr Scheme int8_affine() { return Scheme(Format::int8_affine); }
  /// Codes from -127 to 127, with a zero point of 0. One scale serves all.
  static constexpr Scheme int8_symmetric() { return Scheme(Format::int8_symmetric); }
  /// As `int8_affine`, with codes from -8 to 7, two to a byte.
  static constexpr Scheme int4_affine() { return Scheme(Format::int4_affine); }
  /// As `int8_symmetric`, with codes from -7 to 7, two to a byte.
  static constexpr Scheme int4_symmetric() { return Scheme(Format::int4_symmetric); }

  /// GGUF's types, byte for byte, with blocks of 32 values along the last axis.
  static constexpr Scheme q8_0() { return Scheme(Format::q8_0); }
  static constexpr Scheme q4_0() { return Scheme(Format::q4_0); }
  static constexpr Scheme q4_1() { return Scheme(Format::q4_1); }
  static constexpr Scheme q5_0() { return Scheme(Format::q5_0); }
  static constexpr Scheme q5_1() { return Scheme(Format::q5_1); }
  /// Those with blocks of 256.
  static constexpr Scheme q2_k() { return Scheme(Format::q2_k); }
  static constexpr Scheme q3_k() { return Scheme(Format::q3_k); }
  static constexpr Scheme q4_k() { return Scheme(Format::q4_k); }
  static constexpr Scheme q5_k() { return Scheme(Format::q5_k); }
  static constexpr Scheme q6_k() { return Scheme(Format::q6_k); }
  /// Those with sixteen unevenly spaced codes, in blocks of 32, 256, 32 and 64.
  static constexpr Scheme iq4_nl() { return Scheme(Format::iq4_nl); }
  static constexpr Scheme iq4_xs() { return Scheme(Format::iq4_xs); }
  static constexpr Scheme mxfp4() { return Scheme(Format::mxfp4); }
  static constexpr Scheme nvfp4() { return Scheme(Format::nvfp4); }
  /// Those for ternary weights, in blocks of 256.
  static constexpr Scheme tq1_0() { return Scheme(Format::tq1_0); }
  static constexpr Scheme tq2_0() { return Scheme(Format::tq2_0); }
  /// Those that take runs of codes from a codebook, in blocks of 256. They can be loaded, but `quantize` cannot make
  /// them.
  static constexpr Scheme iq1_s() { return Scheme(Format::iq1_s); }
  static constexpr Scheme iq1_m() { return Scheme(Format::iq1_m); }
  static constexpr Scheme iq2_xxs() { return Scheme(Format::iq2_xxs); }
  static constexpr Scheme iq2_xs() { return Scheme(Format::iq2_xs); }
  static constexpr Scheme iq2_s() { return Scheme(Format::iq2_s); }
  static constexpr Scheme iq3_xxs() { return Scheme(Format::iq3_xxs); }
  static constexpr Scheme iq3_s() { return Scheme(Format::iq3_s); }

  /// The reverse of `to_string`. Throws `ValueError` for any other text.
  static Scheme parse(std::string_view text);

  /// With a scale for each index along `axis`. Throws `ValueError` for one of GGUF's types.
  [[nodiscard]] constexpr Scheme per_channel(std::int64_t axis) const { return grouped(Grouping::channel, axis); }
  /// With a scale for every `size` values along the last axis. Throws `ValueError` for one of GGUF's types, or unless
  /// `size` is positive.
  [[nodiscard]] constexpr Scheme per_block(std::int64_t size) const { return grouped(Grouping::block, size); }

  /// What was given to `per_channel`.
  constexpr std::optional<std::int64_t> channel_axis() const {
    return grouping_ == Grouping::channel ? std::optional(extent_) : std::nullopt;
  }
  /// The number of values in a block, of which the last axis must be a multiple.
  std::optional<std::int64_t> block_size() const;

  friend constexpr bool operator==(const Scheme&, const Scheme&) = default;

 private:
  friend struct detail::SchemeFormat;

  enum class Format : std::uint8_t {
    int8_affine,
    int8_symmetric,
    int4_affine,
    int4_symmetric,
    q8_0,
    q4_0,
    q4_1,
    q5_0,
    q5_1,
    q4_k,
    q5_k,
    q6_k,
    q2_k,
    q3_k,
    iq4_nl,
    iq4_xs,
    mxfp4,
    nvfp4,
    tq1_0,
    tq2_0,
    iq1_s,
    iq1_m,
    iq2_xxs,
    iq2_xs,
    iq2_s,
    iq3_xxs,
    iq3_s,
  };
  enum class Grouping : std::uint8_t { of_format, channel, block };

  constexpr explicit Scheme(Format format) : format_(format) {}

  constexpr Scheme grouped(Grouping grouping, std::int64_t extent) const {
    if (format_ >= Format::q8_0 || (grouping == Grouping::block && extent < 1)) throw_grouping(grouping, extent);
    Scheme result = *this;
    result.grouping_ = grouping;
    result.extent_ = extent;
    return result;
  }
  [[noreturn]] void throw_grouping(Grouping grouping, std::int64_t extent) const;

  Format format_;
  Grouping grouping_ = Grouping::of_format;
  /// The axis of the channels, or the size of a block.
  std::int64_t extent_ = 0;
};

/// As it is spelled in C++, without empty brackets: "q8_0", "int8_affine", "int4_symmetric.per_block(32)".
std::string to_string(const Scheme& scheme);
std::ostream& operator<<(std::ostream& stream, const Scheme& scheme);

}  // namespace kiln
