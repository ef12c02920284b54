// Tensors of GGUF's types that are made of random bytes, and so need no encoder and have every field in use.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "core/quantization/scheme.h"
#include "kiln/native.h"
#include "ops/quantization/packing.h"

namespace kiln::test {

inline std::vector<Scheme> every_gguf_scheme() {
  std::vector<Scheme> all;
  for (const detail::SchemeFormat& format : detail::SchemeFormat::all()) {
    if (format.has_blocks()) all.push_back(format.scheme());
  }
  return all;
}

inline Tensor<2> matrix_of_blocks(const Scheme& scheme, const std::vector<std::uint8_t>& bytes, std::int64_t rows,
                                  std::int64_t columns) {
  const AnyTensor packed = from_span(bytes, {rows, detail::SchemeFormat::of(scheme).bytes_for(columns)});
  return detail::assembled({scheme, {rows, columns}, packed}).as<2>();
}

/// Whether the largest scale of a block is from 2^-10 to 8, and no offset is larger than that range.
inline bool has_ordinary_scales(const detail::SchemeFormat& format, const std::uint8_t* block) {
  std::array<float, 16> scales = {};
  std::array<float, 16> offsets = {};
  format.read_scales(block, scales.data(), offsets.data());
  const auto is_bounded = [](float value) { return std::abs(value) <= 8; };
  return std::ranges::all_of(scales, is_bounded) && std::ranges::all_of(offsets, is_bounded) &&
         std::ranges::any_of(scales, [](float scale) { return std::abs(scale) >= 0x1p-10F; });
}

/// With `any_scales`, the scales may also be tiny, huge, infinite or NaN.
inline Tensor<2> random_blocks(const Scheme& scheme, std::int64_t rows, std::int64_t columns, unsigned seed,
                               bool any_scales = false) {
  const detail::SchemeFormat& format = detail::SchemeFormat::of(scheme);
  std::mt19937 random(seed);
  std::vector<std::uint8_t> bytes(static_cast<std::size_t>(format.bytes_for(rows * columns)));
  for (std::uint8_t* block = bytes.data(); block != bytes.data() + bytes.size(); block += format.block_bytes) {
    do {
      std::generate_n(block, format.block_bytes, [&] { return static_cast<std::uint8_t>(random()); });
    } while (!any_scales && !has_ordinary_scales(format, block));
  }
  return matrix_of_blocks(scheme, bytes, rows, columns);
}

}  // namespace kiln::test
