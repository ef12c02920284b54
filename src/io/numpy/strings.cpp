// NumPy's arrays of strings, which become metadata.
#include <cstring>

#include "io/common/utf8.h"
#include "io/numpy/npy.h"

namespace kiln::detail::io {
namespace {

class NumpyStrings {
 public:
  NumpyStrings(const NpyHeader& header, std::string_view elements) : header_(header), elements_(elements) {}

  /// The part of the array from `axis` on, whose first element is at `position`.
  MetadataValue part(std::size_t axis, std::size_t position) const {
    const std::vector<std::int64_t>& sizes = header_.sizes;
    if (axis == sizes.size()) return string_at(position);
    std::size_t stride = 1;
    for (std::size_t other = 0; other < sizes.size(); ++other) {
      if (header_.fortran_order ? other < axis : other > axis) stride *= static_cast<std::size_t>(sizes[other]);
    }
    const auto count = static_cast<std::size_t>(sizes[axis]);
    if (axis + 1 == sizes.size()) {
      std::vector<std::string> strings(count);
      for (std::size_t i = 0; i < count; ++i) strings[i] = string_at(position + i * stride);
      return strings;
    }
    std::vector<MetadataValue> rows(count);
    for (std::size_t i = 0; i < count; ++i) rows[i] = part(axis + 1, position + i * stride);
    return MetadataValue::nested(std::move(rows));
  }

 private:
  /// An element is bytes or UTF-32, padded with zeros.
  std::string string_at(std::size_t position) const {
    const std::string_view element = elements_.substr(position * width_, width_);
    std::string text;
    if (header_.descr.find('U') == std::string::npos) {
      text = element;
    } else {
      for (std::size_t i = 0; i < element.size(); i += 4) {
        std::uint32_t code = 0;
        std::memcpy(&code, element.data() + i, sizeof(code));
        append_utf8(text, header_.order() == std::endian::native ? code : __builtin_bswap32(code));
      }
    }
    text.erase(text.find_last_not_of('\0') + 1);
    return text;
  }

  const NpyHeader& header_;
  std::string_view elements_;
  std::size_t width_ = numpy_string_width(header_.descr).value_or(0);
};

}  // namespace

std::optional<std::uint64_t> numpy_strings_cost(const NpyHeader& header) {
  const std::optional<std::size_t> width = numpy_string_width(header.descr);
  if (!width || header.sizes.size() > max_rank) return std::nullopt;
  // An axis of size 0 counts as 1, since the empty rows before it take memory too.
  std::uint64_t cost = *width + (header.sizes.size() > 1 ? header.sizes.size() * sizeof(MetadataValue) : 32);
  for (const std::int64_t size : header.sizes) {
    if (__builtin_mul_overflow(cost, std::max<std::int64_t>(size, 1), &cost)) return std::nullopt;
  }
  return cost;
}

std::optional<MetadataValue> numpy_strings(const NpyHeader& header, std::string_view elements) {
  std::size_t bytes = numpy_string_width(header.descr).value_or(0);
  for (const std::int64_t size : header.sizes) bytes *= static_cast<std::size_t>(size);
  if (elements.size() < bytes) return std::nullopt;
  return NumpyStrings(header, elements).part(0, 0);
}

}  // namespace kiln::detail::io
