// Reading runs of quantized and 16-bit elements.
#pragma once

#include <cstdint>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// Each reads the `count` elements of the memory of `array` from position `first` on, whatever the array's layout. They
/// are fastest on whole blocks.
struct UnpackKernels {
  /// The values, as `dequantize` or a cast gives them.
  void (*widen)(const Array& array, std::int64_t first, std::int64_t count, float* out);
  /// The codes of a quantized array plus its format's bias.
  void (*levels)(const Array& array, std::int64_t first, std::int64_t count, std::uint8_t* out);
  /// For formats with blocks, where the run is whole blocks: the scale of each span, and its offset if it has one.
  void (*scales)(const Array& array, std::int64_t first, std::int64_t count, float* scales, float* offsets);
};

/// For an array of qfloat, f16 or bf16.
UnpackKernels unpack_kernels(const Array& array);

}  // namespace kiln::detail::cpu
