// Kernels that unpack contiguous quantized or 16-bit elements. The matmul also uses them to widen its operands.
#pragma once

#include <cstdint>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// Each kernel reads `count` elements from the memory of `array`, starting at position `first` and ignoring the array's
/// layout. They are fastest on whole blocks.
struct UnpackKernels {
  /// Writes the values as f32, exactly as `dequantize` or a cast gives them.
  void (*widen)(const Array& array, std::int64_t first, std::int64_t count, float* out);
  /// Writes the levels of a quantized array: its integer codes plus the format's bias.
  void (*levels)(const Array& array, std::int64_t first, std::int64_t count, std::uint8_t* out);
  /// Writes the scale of each span, and its offset if it has one. It is only for block formats, and for whole blocks.
  void (*scales)(const Array& array, std::int64_t first, std::int64_t count, float* scales, float* offsets);
};

/// The kernels for `array`, whose dtype is qfloat, f16 or bf16.
UnpackKernels unpack_kernels(const Array& array);

}  // namespace kiln::detail::cpu
