// The inner loops of bands.h.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// A kernel computes this many rows together, which share their loads.
inline constexpr std::int64_t band_rows_at_once = 4;

/// The columns of padding that a row of windows of `side` may have at either end.
constexpr std::int64_t most_band_padding(std::int64_t side) { return side == 3 ? 1 : 0; }

/// At least `band_rows_at_once` rows of windows.
struct Band {
  /// The rows of the input that the windows cover. One element before and after each must be readable.
  const float* const* inputs;
  std::int64_t height;
  std::int64_t width;
  /// The columns of padding before a row, and whether the last window has one after it.
  std::int64_t padding;
  bool overhangs;
  const float* weights;
  float* out;
  /// The index of each maximum in its plane follows from the row of the plane that `inputs` starts at.
  std::int32_t* indices;
  std::int64_t top;
  std::int64_t input_width;
};

struct BandKernels {
  using Kernel = void (*)(const Band& band);

  Kernel sum = nullptr;
  Kernel max = nullptr;
  Kernel max_with_indices = nullptr;
  /// The transpose of `sum`, for windows that are side by side. It takes the weights in reverse order.
  Kernel spread = nullptr;
};

/// The kernels for rows of `width` square windows of `side`, which are `stride` apart. Any of them may be null.
BandKernels band_kernels(std::int64_t side, std::int64_t stride, std::int64_t width);

}  // namespace kiln::detail::cpu
