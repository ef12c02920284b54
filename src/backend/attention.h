// Attention and rotary position embeddings, as they are described to a back end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "backend/program.h"
#include "core/precision.h"
#include "kiln/generator.h"

namespace kiln::detail {

inline Shape matrices_of(Shape leading, std::int64_t rows, std::int64_t columns) {
  leading.push_back(rows);
  leading.push_back(columns);
  return leading;
}

/// Dropout of attention's weights. Each row of scores takes whole blocks of the random stream, with 32 bits for a key.
struct AttentionDropout {
  static constexpr std::int64_t keys_per_block = 4;
  static constexpr std::int64_t blocks_for(std::int64_t keys) { return (keys + keys_per_block - 1) / keys_per_block; }

  Generator::State start;
  /// A weight is kept if its uniform f32 number is at least this multiple of 2^-24.
  double threshold;
  /// The factor of the weights that are kept.
  double scale;
};

/// The operands of attention are, in this order, the queries, the keys, the values, an optional mask, and optional
/// sinks of [..., heads, 1, 1].
inline constexpr std::size_t attention_operand_count = 5;

struct AttentionSettings {
  /// The shape to which the operand with this number is broadcast from its own `shape`.
  Shape broadcast_shape(std::size_t operand, const Shape& shape) const {
    if (operand == 4) return matrices_of(heads, queries, 1);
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
  Precision precision;
  double scale;
  bool causal;
  /// It is less than the greater of the two lengths.
  std::optional<std::int64_t> window;
  std::optional<double> soft_cap;
  std::optional<AttentionDropout> dropout;
};

/// The operands, with any strides. An absent one has no memory. Each has the dtype of the settings, and the mask may
/// also be boolean. Beside f32, an operand whose last stride is 1 may be f16 or bf16, and keys and values whose rows
/// are whole blocks may be Q8_0.
using AttentionArrays = std::array<Array, attention_operand_count>;

/// Each gradient is row-major, in the shape of its broadcast operand. One that is not wanted is null.
struct AttentionGradients {
  std::byte* queries = nullptr;
  std::byte* keys = nullptr;
  std::byte* values = nullptr;
  /// This one is summed over the queries or the keys where its size is 1.
  std::optional<Array> mask = {};
  std::byte* sinks = nullptr;
};

/// Rotates each of the first `pairs` pairs of elements in a row by the row's position times the pair's frequency.
struct Rope {
  /// Whether a pair is two neighbours. If not, its elements are `pairs` apart.
  bool interleaved;
  DType dtype;
  std::int64_t pairs;
  /// It is added to every position.
  std::int64_t offset;
  /// Unless frequencies are given, that of pair `i` is `base^(-i / pairs)`.
  double base;
  /// The factor of the rotated elements.
  double scale;
  /// Whether the angles are negated, as for the gradient.
  bool reversed = false;
};

}  // namespace kiln::detail
