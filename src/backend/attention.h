// A back end's own kernels for attention and rotary position embeddings.
#pragma once

#include <cstddef>
#include <optional>

#include "backend/program.h"

namespace kiln::detail {

/// The arrays have any strides and the same leading axes, but that the last of those, the heads, may be shorter by a
/// whole factor in `keys` and `values`. Each is of `dtype`; or, if that is f32 and its last stride is 1, f16 or bf16.
struct Attention {
  Array queries;
  Array keys;
  Array values;
  /// [..., heads, queries, keys]. It may also be boolean.
  std::optional<Array> mask;
  /// Of the arithmetic and all results: f32 or f64.
  DType dtype;
  double scale;
  bool causal;
};

/// Row-major, each in the shape of its array. Null where one is not wanted.
struct AttentionGradients {
  std::byte* queries = nullptr;
  std::byte* keys = nullptr;
  std::byte* values = nullptr;
  /// Row-major too, and summed over the queries or the keys where its size is 1.
  std::optional<Array> mask = {};
};

/// The terms are those of `Backend`. The kernels need memory in proportion to their arguments and results.
class AttentionKernels {
 public:
  /// `statistics`, unless null, receives two numbers for each query, which the backward pass needs.
  virtual void attend(const Attention& attention, std::byte* statistics, std::byte* out) const = 0;
  virtual void attend_backward(const Attention& attention, const Array& result, const std::byte* statistics,
                               const Array& gradient, const AttentionGradients& out) const = 0;

  /// Turns each pair of elements in the rows of `x` by its angle. A pair is two neighbours, or else one element from
  /// each half. The arrays are f32 with a last stride of 1; the last two have one layout, and a row for each of `x`.
  virtual void rotate(const Array& x, const Array& cosines, const Array& sines, bool neighbours, float* out) const = 0;

 protected:
  ~AttentionKernels() = default;
};

}  // namespace kiln::detail
