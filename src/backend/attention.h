// Attention and rotary position embeddings, as they are described to a back end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "backend/program.h"

namespace kiln::detail {

inline Shape matrices_of(Shape leading, std::int64_t rows, std::int64_t columns) {
  leading.push_back(rows);
  leading.push_back(columns);
  return leading;
}

/// The operands of attention are, in this order, the queries, the keys, the values and an optional mask.
struct AttentionSettings {
  /// The shape to which the operand with this number is broadcast from its own `shape`.
  Shape broadcast_shape(std::size_t operand, const Shape& shape) const {
    return operand == 3 ? scores() : matrices_of(operand == 0 ? heads : key_heads, shape[-2], shape[-1]);
  }
  Shape scores() const { return matrices_of(heads, queries, keys); }

  /// The batch axes and the heads of the queries and of the result.
  Shape heads;
  /// The same for the keys and values. Their number of heads divides that of the queries.
  Shape key_heads;
  std::int64_t queries;
  std::int64_t keys;
  /// The dtype of the arithmetic and of all results, which is f32 or f64.
  DType dtype;
  double scale;
  bool causal;
};

/// The four operands, with any strides. Each has the dtype of the settings, but beside f32 an operand whose last stride
/// is 1 may be f16 or bf16. The mask may also be boolean, and has no memory if it is absent.
using AttentionArrays = std::array<Array, 4>;

/// The operands after broadcasting, with the settings that their shapes do not tell.
struct Attention {
  Array queries;
  Array keys;
  Array values;
  /// It is [..., heads, queries, keys].
  std::optional<Array> mask;
  DType dtype;
  double scale;
  bool causal;
};

/// Each gradient is row-major, in the shape of its broadcast operand. One that is not wanted is null.
struct AttentionGradients {
  std::byte* queries = nullptr;
  std::byte* keys = nullptr;
  std::byte* values = nullptr;
  /// This one is summed over the queries or the keys where its size is 1.
  std::optional<Array> mask = {};
};

/// Rotates each pair of elements in a row by an angle of its own.
struct Rope {
  /// Whether a pair is two neighbours. If not, it is one element from each half of the row.
  bool interleaved;
  DType dtype;
};

}  // namespace kiln::detail
