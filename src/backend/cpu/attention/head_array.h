// An operand of attention or of rotary position embeddings, as a matrix for each head.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/strided/runs.h"
#include "backend/program.h"
#include "core/quantization/block_formats.h"

namespace kiln::detail::cpu {

/// An array [..., heads, rows, columns], whose leading axes are flattened into one index of heads.
struct HeadArray {
  HeadArray() = default;
  explicit HeadArray(const Array& array)
      : memory(array.memory),
        dtype(array.dtype),
        heads(permuted(array.layout, all_axes(array.layout.rank() - 2))),
        head_stride(heads.rank() > 0 ? heads.strides.back() : 0),
        row_stride(array.layout.strides[-2]),
        column_stride(array.layout.strides.back()),
        columns(array.layout.shape.back()) {}

  /// The bytes that `count` elements take. If the dtype is qfloat, they are whole blocks of Q8_0.
  std::int64_t bytes_for(std::int64_t count) const {
    using block_formats::Q8_0;
    return dtype == DType::qfloat ? count / Q8_0::values * Q8_0::bytes : count * element_size(dtype);
  }

  /// The address of a row.
  std::byte* row(std::int64_t head, std::int64_t index) const {
    return memory + bytes_for(position_of(heads, head) + index * row_stride);
  }

  std::byte* memory = nullptr;
  DType dtype = DType::f32;
  Layout heads;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t columns = 0;
};

}  // namespace kiln::detail::cpu
