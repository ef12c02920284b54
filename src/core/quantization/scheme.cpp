#include "core/quantization/scheme.h"

#include <array>
#include <charconv>
#include <ostream>

#include "core/fail.h"
#include "core/quantization/block_formats.h"

namespace kiln {
namespace detail {
namespace {

constexpr SchemeFormat integer_format(const char* name, int bits, bool symmetric) {
  const int bias = 1 << (bits - 1);
  return {name, bits, bias, symmetric ? 1 - bias : -bias, bias - 1, symmetric};
}

/// In the order of `Scheme::Format`.
constexpr auto scheme_formats = [] {
  std::array<SchemeFormat, 27> formats = {
      integer_format("int8_affine", 8, false), integer_format("int8_symmetric", 8, true),
      integer_format("int4_affine", 4, false), integer_format("int4_symmetric", 4, true)};
  std::size_t next = 4;
  block_formats::for_each([&]<class F>(F, const char* name, std::uint32_t gguf_type) {
    formats[next++] = {name,
                       F::bits,
                       F::bias,
                       -F::bias,
                       (1 << F::bits) - 1 - F::bias,
                       true,
                       gguf_type,
                       F::values,
                       F::bytes,
                       F::span,
                       F::has_offsets,
                       F::read_levels,
                       F::read_scales,
                       block_formats::has_encoder<F>};
  });
  return formats;
}();

}  // namespace

std::span<const SchemeFormat> SchemeFormat::all() { return scheme_formats; }

const SchemeFormat& SchemeFormat::of(const Scheme& scheme) {
  return scheme_formats[static_cast<std::size_t>(scheme.format_)];
}

Scheme SchemeFormat::scheme() const { return Scheme(static_cast<Scheme::Format>(this - scheme_formats.data())); }

}  // namespace detail

Scheme Scheme::parse(std::string_view text) {
  // The number in the brackets, if there is one, settles which few spellings the text could be.
  const std::size_t bracket = text.find('(');
  std::int64_t extent = 0;
  if (bracket != std::string_view::npos) std::from_chars(text.data() + bracket + 1, text.data() + text.size(), extent);
  std::string names;
  for (const detail::SchemeFormat& format : detail::SchemeFormat::all()) {
    const Scheme whole = format.scheme();
    if (text == format.name) return whole;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", format.name);
    if (format.has_blocks()) continue;
    if (text == to_string(whole.per_channel(extent))) return whole.per_channel(extent);
    if (extent > 0 && text == to_string(whole.per_block(extent))) return whole.per_block(extent);
  }
  detail::fail<ValueError>(
      "Scheme::parse: \"{}\" is none of {}; the int8 and int4 ones may end in .per_channel(AXIS) or .per_block(SIZE)",
      text, names);
}

std::optional<std::int64_t> Scheme::block_size() const {
  if (grouping_ == Grouping::block) return extent_;
  const detail::SchemeFormat& format = detail::SchemeFormat::of(*this);
  return format.has_blocks() ? std::optional<std::int64_t>(format.block_values) : std::nullopt;
}

void Scheme::throw_grouping(Grouping grouping, std::int64_t extent) const {
  const char* operation = grouping == Grouping::block ? "per_block" : "per_channel";
  if (format_ >= Format::q8_0) detail::fail<ValueError>("{}: {} has blocks of its own", operation, *this);
  detail::fail<ValueError>("{}: the size is {}, but must be positive", operation, extent);
}

std::string to_string(const Scheme& scheme) {
  const detail::SchemeFormat& format = detail::SchemeFormat::of(scheme);
  if (const auto axis = scheme.channel_axis()) return fmt::format("{}.per_channel({})", format.name, *axis);
  const auto size = scheme.block_size();
  return size && !format.has_blocks() ? fmt::format("{}.per_block({})", format.name, *size) : format.name;
}

std::ostream& operator<<(std::ostream& stream, const Scheme& scheme) { return stream << to_string(scheme); }

}  // namespace kiln
