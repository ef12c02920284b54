// Rendering a program as the text of a kernel, in the dialect.
#pragma once

#include <cstdint>

#include "backend/gpu/launch.h"
#include "backend/program.h"

namespace kiln::detail::gpu {

/// How a thread finds its elements of an array.
enum class Access : std::uint8_t {
  /// The array is one element, broadcast.
  scalar,
  contiguous,
  /// The array is contiguous and aligned, so a thread's elements are one vector.
  vector,
  strided,
};

/// All that the text of a program depends on, apart from the program and the readers of its inputs.
struct Addressing {
  /// The number of adjacent elements that a thread takes at once: 1 or 4.
  int width;
  /// For the inputs, the side outputs, and then the result if it is stored.
  PoolVector<Access> arrays = {};
  bool stores_result = false;
  /// The number of axes of the strided arrays after coalescing, or 0 if no array is strided.
  int rank = 0;
  bool needs_64_bit_index = false;
};

/// Defines `T`, the type of the program's values, `WIDTH`, and the macro `EVALUATE`. That macro takes the variables
/// `at`, an index, and `valid`, the number of elements from there on, up to `WIDTH`. It leaves their values in
/// `result[]`, and stores the outputs.
///
/// The text uses these names, which the caller declares: `readN` for input N, `scalarN` for scalar N, `outN` for an
/// output that is array N, and `sizes` and `stridesN` for the strided arrays.
void render_program(Launch& launch, const Program& program, const Addressing& addressing);

}  // namespace kiln::detail::gpu
