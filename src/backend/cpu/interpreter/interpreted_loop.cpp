// Running the steps of an interpreted loop, a chunk at a time.
#include "backend/cpu/interpreter/interpreted_loop.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

void repeat_element(const std::byte* element, std::int64_t size, std::int64_t count, std::byte* to) {
  visit_size(size, [&]<class T>(std::type_identity<T>) {
    T value;
    std::memcpy(&value, element, sizeof(T));
    std::fill_n(reinterpret_cast<T*>(to), count, value);
  });
}

}  // namespace

void InterpretedLoop::run(const LoopOperand* operands, const Bits* scalars, std::int64_t rows, std::int64_t columns,
                          std::byte* workspace) const {
  std::byte* slots[max_loop_operands + max_temporaries];
  const std::size_t operand_count = column_strides.size();
  std::byte** next = slots + operand_count;
  // No step writes to the slot of a scalar.
  for (Slot i = 0; i < scalar_count; ++i) *next++ = const_cast<std::byte*>(scalars[i].bytes);
  for (Slot i = 0; i < temporaries; ++i) *next++ = workspace + i * temporary_bytes;

  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; column += chunk_length) {
      const std::int64_t count = std::min(chunk_length, columns - column);
      for (std::size_t i = 0; i < operand_count; ++i) {
        slots[i] = operands[i].data + row * operands[i].row_stride + column * column_strides[i];
      }
      for (const auto& [slot, element, size, changes_with_row] : broadcasts) {
        if (column == 0 && (row == 0 || changes_with_row)) repeat_element(slots[element], size, count, slots[slot]);
      }
      for (const Step& step : steps) {
        const auto [a, b, c] = step.in;
        if (step.interpreter != nullptr) {
          step.interpreter(code.data() + step.first, slots, count);
        } else if (step.kernel != nullptr) {
          step.kernel(slots[step.out], slots[a], slots[b], slots[c], count);
        } else {
          std::copy_n(slots[a], count * column_strides.back(), slots[step.out]);
        }
      }
    }
  }
}

}  // namespace kiln::detail::cpu
