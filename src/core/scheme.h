// The table of quantization formats, and the parameters that a quantized tensor carries.
#pragma once

#include <cstdint>

#include "core/ref.h"
#include "kiln/scheme.h"

namespace kiln::detail {

struct SchemeFormat {
  static const SchemeFormat& of(const Scheme& scheme);

  const char* name;
  int lowest_code;
  int highest_code;
  /// The zero point is 0.
  bool symmetric;
};

/// A code `q` stands for `scale * (q - zero_point)`.
struct QuantizationParameters final : RefCounted {
  QuantizationParameters(const Scheme& its_scheme, float its_scale, std::int32_t its_zero_point)
      : scheme(its_scheme), scale(its_scale), zero_point(its_zero_point) {}

  Scheme scheme;
  float scale;
  std::int32_t zero_point;
};

}  // namespace kiln::detail
