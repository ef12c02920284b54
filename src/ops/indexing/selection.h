// Gathering and scattering elements. Each is the other's gradient.
#pragma once

#include <cstdint>
#include <optional>

#include "core/shape/layout.h"
#include "kiln/any_tensor.h"
#include "kiln/detail/op.h"
#include "kiln/detail/operand.h"

namespace kiln::detail {

/// Zeros of `shape`, with `values` added at the row-major positions that `part` gives them.
AnyTensor spread(const AnyTensor& values, const Shape& shape, const Layout& part);

/// Where a changed copy of a tensor is made.
enum class Destination : std::uint8_t {
  new_memory,
  /// The tensor's own, if nothing else can reach it. The caller must then drop the tensor.
  in_place,
};

/// `x` with `values`, broadcast and converted, at the distinct row-major positions `part`. Neither is quantized.
AnyTensor overwritten(const AnyTensor& x, const Layout& part, const Operand& values,
                      Destination destination = Destination::new_memory);

/// Indices of i64 along an axis.
struct Selection {
  AnyTensor indices;
  int axis;
  /// Negative indices count from the end, rather than being out of range.
  bool from_end = true;
};

/// `gather` of arguments whose shapes have been checked. The result has no value if it meets an index out of range.
AnyTensor try_gather(const AnyTensor& x, const Selection& selection);

/// `scatter` likewise, as `Backend::scatter` defines `combine`. `values` has the dtype of `x`, which is not quantized,
/// and the shape of the indices.
AnyTensor try_scatter(std::optional<Op> combine, const AnyTensor& x, const Selection& selection,
                      const AnyTensor& values, Destination destination = Destination::new_memory);

/// Zeros of `shape`, with each of `values` added where `gather` would find it. The indices are i64, and in range.
AnyTensor scatter_sum(const AnyTensor& values, const Shape& shape, int axis, const AnyTensor& indices);

/// `gather` for such indices, of which negative ones count from the end.
AnyTensor gather_unchecked(const AnyTensor& x, int axis, const AnyTensor& indices);

/// The indices of the true elements of a Bool tensor that has axes, as [count, rank].
AnyTensor true_indices(const AnyTensor& mask);

/// An untracked view of `x` in which each axis that broadcasting repeats, except `kept`, has size 1.
AnyTensor without_repeats(const AnyTensor& x, int kept = -1);

}  // namespace kiln::detail
