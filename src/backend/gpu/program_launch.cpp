// Every decision about a program's kernel that depends on sizes, strides or addresses.
#include "backend/gpu/program_launch.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backend/gpu/array_reader.h"
#include "backend/gpu/dialect.h"
#include "backend/gpu/program_text.h"

namespace kiln::detail::gpu {
namespace {

Access access_for(const Array& array, const ProgramKernel& kernel) {
  if (!array.layout.is_contiguous()) return array.layout.distinct_count() == 1 ? Access::scalar : Access::strided;
  if (kernel.width == 1 || !kernel.is_aligned || array.dtype == DType::qfloat) return Access::contiguous;
  const auto bytes = static_cast<std::uintptr_t>(kernel.width * element_size(array.dtype));
  return reinterpret_cast<std::uintptr_t>(first_element(array)) % bytes == 0 ? Access::vector : Access::contiguous;
}

ProgramKey key_for(const BoundProgram& program, std::optional<ReduceOp> reduction, const Addressing& addressing) {
  const auto& [width, arrays, stores_result, rank, needs_64_bit_index] = addressing;
  ProgramKey key(program.code);
  key.add(reduction ? static_cast<int>(*reduction) : -1)
      .add(width)
      .add(stores_result)
      .add(rank)
      .add(needs_64_bit_index);
  for (const Access access : arrays) key.add(access);
  for (const Array& input : program.inputs) add_reader_to_key(key, input);
  return key;
}

}  // namespace

Launch bind_program(GpuBackend& backend, const BoundProgram& program, const ProgramKernel& kernel, const Array* out) {
  PoolVector<Array> arrays = program.inputs;
  for (std::size_t i = 0; i < program.side_memory.size(); ++i) arrays.push_back(program.side_output(i));
  if (out != nullptr) arrays.push_back(*out);

  Addressing addressing = {.width = kernel.width, .stores_result = out != nullptr};
  for (const Array& array : arrays) addressing.arrays.push_back(access_for(array, kernel));
  PoolVector<Layout> layouts;
  if (std::ranges::count(addressing.arrays, Access::strided) > 0) {
    for (const Array& array : arrays) layouts.push_back(array.layout);
    coalesce_together(layouts, 1);
    addressing.rank = layouts[0].rank();
    addressing.needs_64_bit_index = layouts[0].count() > std::numeric_limits<std::int32_t>::max();
  }

  Launch launch(backend, key_for(program, kernel.reduction, addressing));
  if (launch.needs_text()) render_program(launch, program.code, addressing);

  if (addressing.rank > 0) launch.integers("sizes", layouts[0].shape);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (addressing.arrays[i] == Access::strided) launch.integers(launch.name("strides{}", i), layouts[i].strides);
  }
  for (const auto& [op, dtype, operands] : program.code.instructions) {
    const std::size_t i = operands[0];
    if (op == Op::load) declare_reader(launch, launch.name("read{}", i), arrays[i], dtype);
    if (op == Op::constant) launch.element(dtype, launch.name("scalar{}", i), program.scalars[i]);
  }
  for (std::size_t i = program.inputs.size(); i < arrays.size(); ++i) {
    launch.pointer(type_name(arrays[i].dtype), launch.name("out{}", i), first_element(arrays[i]));
  }
  return launch;
}

}  // namespace kiln::detail::gpu
