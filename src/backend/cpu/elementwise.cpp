// Element-wise programs and single operations.
#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/runner.h"
#include "backend/cpu/thread_pool.h"
#include "backend/cpu/transposed_copy.h"

namespace kiln::detail::cpu {
namespace {

void run_in_order(const Program& program, const Array& out) {
  // Where the result replaces an input, its lines have been read anyway.
  const bool streams =
      out.layout.count() * element_size(out.dtype) >= streamed_result_bytes && out.layout.is_contiguous() &&
      std::ranges::none_of(program.inputs, [&](const Array& input) { return input.memory == out.memory; });
  const Plan plan(program, streams);
  const Walk destination(out);
  parallel_ranges(plan.count, elementwise_grain, [&](std::int64_t begin, std::int64_t end) {
    Runner(plan).write(begin, end - begin, destination);
    if (streams) finish_streaming();
  });
}

}  // namespace

void CpuBackend::run(const Program& program, const Array& out) {
  if (std::none_of(program.inputs.begin(), program.inputs.end(), is_transposed)) {
    run_in_order(program, out);
  } else if (program.code.size() == 1 && out.layout.is_contiguous()) {
    copy_transposed(program.inputs[0], out.memory + out.layout.offset * element_size(out.dtype));
  } else {
    // A pass of its own for a transposed input costs less than a cache miss for each of its elements.
    Program reordered = program;
    PoolVector<Memory> copies;
    for (Array& input : reordered.inputs) {
      if (!is_transposed(input)) continue;
      std::byte* copy = copies.emplace_back(allocate(input.layout.count() * element_size(input.dtype))).data();
      copy_transposed(input, copy);
      input = {copy, row_major(program.shape), input.dtype};
    }
    run_in_order(reordered, out);
  }
}

void CpuBackend::apply(Op op, DType dtype, const Shape& shape, std::span<const Dense> operands, std::byte* out) {
  const std::int64_t count = count_of(shape);
  alignas(allocation_alignment) std::byte repeated[3][max_apply * sizeof(double)];
  std::array<const std::byte*, 3> data = {};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    data[i] = operands[i].data;
    if (!operands[i].repeats) continue;
    visit_size(op == Op::where && i == 0 ? 1 : element_size(dtype), [&]<class T>(std::type_identity<T>) {
      T element;
      std::memcpy(&element, data[i], sizeof(T));
      std::fill_n(reinterpret_cast<T*>(repeated[i]), count, element);
    });
    data[i] = repeated[i];
  }
  block_kernel(op, dtype)(out, data[0], data[1], data[2], count);
}

}  // namespace kiln::detail::cpu
