// A row of the table of quantization formats, and the parameters that a quantized tensor carries.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "core/memory/ref.h"
#include "core/storage/block.h"
#include "kiln/scheme.h"
#include "kiln/shape.h"

namespace kiln::detail {

/// Kernels work on *levels*, which are codes made unsigned by adding `bias`.
struct SchemeFormat {
  static std::span<const SchemeFormat> all();
  static const SchemeFormat& of(const Scheme& scheme);

  /// The per-tensor scheme of this format.
  Scheme scheme() const;
  /// Whether it is one of GGUF's, whose blocks hold their own scales. The others store two's complement codes in the
  /// order of their positions, with the first of two 4-bit ones in the low half of a byte.
  bool has_blocks() const { return block_values > 0; }
  /// The bytes that `count` values take. The values must be whole blocks.
  std::int64_t bytes_for(std::int64_t count) const {
    if (has_blocks()) return count / block_values * block_bytes;
    return bits == 4 ? count / 2 + count % 2 : count;
  }

  const char* name;
  int bits;
  int bias;
  int lowest_code;
  int highest_code;
  /// Whether the zero point is always 0.
  bool symmetric;

  // The rest is for formats with blocks. The functions are those of a struct in block_formats.h.
  std::uint32_t gguf_type = 0;
  int block_values = 0;
  int block_bytes = 0;
  /// The number of values that share a scale.
  int span = 0;
  /// Whether a span also has an offset, which is added to its values.
  bool has_offsets = false;
  void (*read_levels)(const std::uint8_t* block, std::uint8_t* levels) = nullptr;
  void (*read_scales)(const std::uint8_t* block, float* scales, float* offsets) = nullptr;
  /// Whether `quantize` can make it.
  bool has_encoder = true;
};

/// What the bytes of a quantized tensor's storage mean. Positions in it count the elements of `shape` in row-major
/// order, whatever their size, so any layout can view them.
struct QuantizationParameters final : RefCounted {
  QuantizationParameters(const Scheme& its_scheme, const Shape& its_shape)
      : scheme(its_scheme), format(SchemeFormat::of(its_scheme)), shape(its_shape) {}

  Scheme scheme;
  const SchemeFormat& format;
  Shape shape;

  // Unless the format has blocks, the code `q` at position `p` stands for `scales[i] * (q - zero_points[i])`, where
  // `i` is `p / run % count`.
  std::int64_t run = 1;
  std::int64_t count = 1;
  /// Exactly `count` values of f32, which are computed and aligned.
  Ref<Block> scales;
  /// As many values of i8, or null if the format is symmetric.
  Ref<Block> zero_points;
};

}  // namespace kiln::detail
