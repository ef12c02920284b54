// Attention composed of ordinary operations, and the settings that it shares with the fast kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/any_tensor.h"

namespace kiln::detail {

inline Shape matrices_of(Shape leading, std::int64_t rows, std::int64_t columns) {
  leading.push_back(rows);
  leading.push_back(columns);
  return leading;
}

struct AttentionSettings {
  /// The shape that an operand broadcasts to.
  Shape whole(std::size_t operand, const AnyTensor& x) const {
    return operand == 3 ? scores() : matrices_of(operand == 0 ? heads : key_heads, x.dim(-2), x.dim(-1));
  }
  Shape scores() const { return matrices_of(heads, queries, keys); }

  /// All leading axes.
  Shape heads;
  Shape key_heads;
  std::int64_t queries;
  std::int64_t keys;
  DType dtype;
  double scale;
  bool causal;
};

/// The operands are the queries, the keys, the values and the mask, which may have no value.
AnyTensor attention_reference(const AttentionSettings& settings, std::span<const AnyTensor> operands);

}  // namespace kiln::detail
