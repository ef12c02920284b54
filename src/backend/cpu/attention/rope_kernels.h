// The vector loops of rotary position embeddings.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

struct RopeKernels {
  /// Writes `scale` times the cosine and the sine of `position * turns[i]` whole turns, for each of the `pairs`.
  void (*tabulate)(double position, const double* turns, std::int64_t pairs, float scale, float* cosines, float* sines);
  /// Rotates the pairs of one row.
  void (*rotate)(const float* x, const float* cosines, const float* sines, std::int64_t pairs, float* out);
};

/// A pair is two adjacent elements if `neighbours`, and else two that are `pairs` apart.
RopeKernels rope_kernels(bool neighbours);

}  // namespace kiln::detail::cpu
