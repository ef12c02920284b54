// Weighted sums of windows: the computation behind a convolution's output, and behind each phase of its transpose.
//
// With many output channels the vectors run across them, and the windows' elements are broadcast from a patch: a matrix
// product whose left side is never written out. With few, as in a depthwise convolution, they run along the rows.
#pragma once

#include <cstdint>

#include "backend/convolution.h"
#include "backend/cpu/convolution/patch.h"
#include "backend/cpu/convolution/weights.h"
#include "backend/program.h"

namespace kiln::detail::cpu {

struct Correlation {
  /// Above this, vectors across the output channels waste less than loading a vector for each multiplication does.
  bool runs_along_rows() const { return output_channels <= 4; }
  std::int64_t taps() const { return sweep[1].taps * sweep[2].taps * sweep[3].taps; }
  std::int64_t windows() const { return sweep[0].outputs * sweep[1].outputs * sweep[2].outputs * sweep[3].outputs; }
  std::int64_t input_plane() const { return sweep[1].inputs * sweep[1].input_stride; }

  Sweep sweep;
  std::int64_t groups;
  /// Of one group.
  std::int64_t input_channels;
  std::int64_t output_channels;
  /// The distance between the output's channels.
  std::int64_t output_plane;
};

/// The one that gives the output of `convolution`.
Correlation correlation_of(const Convolution& convolution);

/// An `epilogue` needs a row-major output.
template <class T>
void correlate(const Correlation& correlation, const T* input, const Weights<T>& weights, const BoundProgram* epilogue,
               T* out);

/// The gradient of the weight [groups, output_channels, input_channels, taps...], given that of a row-major output.
template <class T>
void correlate_with_output(const Correlation& correlation, const T* input, const T* output, T* out);

}  // namespace kiln::detail::cpu
