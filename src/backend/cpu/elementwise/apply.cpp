// A single element-wise operation on a few elements, without the cost of a program.
#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {

void CpuBackend::apply(Op op, DType dtype, const Shape& shape, std::span<const Dense> operands, std::byte* out) {
  constexpr std::int64_t piece = 512;
  const std::int64_t count = count_of(shape);
  const BlockKernel kernel = block_kernel(op, dtype);
  const std::int64_t size = element_size(dtype);
  alignas(allocation_alignment) std::byte repeated[3][piece * sizeof(double)];
  std::array<const std::byte*, 3> data = {};
  std::array<std::int64_t, 3> steps = {};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const std::int64_t own_size = op == Op::where && i == 0 ? 1 : size;
    data[i] = operands[i].data;
    steps[i] = operands[i].repeats ? 0 : own_size;
    if (!operands[i].repeats) continue;
    visit_size(own_size, [&]<class T>(std::type_identity<T>) {
      T element;
      std::memcpy(&element, data[i], sizeof(T));
      std::fill_n(reinterpret_cast<T*>(repeated[i]), std::min(count, piece), element);
    });
    data[i] = repeated[i];
  }
  for (std::int64_t done = 0; done < count; done += piece) {
    kernel(out + done * (is_comparison(op) ? 1 : size), data[0] + done * steps[0], data[1] + done * steps[1],
           data[2] + done * steps[2], std::min(piece, count - done));
  }
}

}  // namespace kiln::detail::cpu
