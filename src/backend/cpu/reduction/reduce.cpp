// Reductions, with the program that feeds them fused in.
//
// A long axis is reduced in groups of a fixed length, and the groups' results are reduced again in the same way. That
// tree keeps the rounding error logarithmic, and depends on the shape alone, never on how threads share the groups.
#include <algorithm>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/reduction/arg_reduce.h"
#include "backend/cpu/reduction/reduce_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// The length of a group when rows are wide. Each column of such a group is one chain of roundings.
constexpr std::int64_t column_group = 32;

/// Whether a group is read whole: rows so short are spread over the lanes of several vectors.
bool has_narrow_groups(const ReductionDims& dims) {
  return dims.inner < reduction_width || (dims.length <= column_group && dims.length * dims.inner <= max_read);
}

std::int64_t group_length(const ReductionDims& dims) {
  return dims.inner < reduction_width ? max_read / dims.inner / 16 * 16 : column_group;
}

/// Reduces [outer, length, inner] to [outer, groups, inner], and reads as many whole groups at a time as fit.
void reduce_narrow_groups(const ReduceKernels& kernels, const BoundLoop& loop, const ReductionDims& dims,
                          std::byte* out) {
  const std::int64_t length = dims.length;
  const std::int64_t inner = dims.inner;
  const std::int64_t group = std::min(length, group_length(dims));
  const std::int64_t groups = ceil_div(length, group);
  const std::int64_t units_per_read = groups == 1 ? max_read / (length * inner) : 1;
  parallel_ranges(dims.outer * groups, reduction_grain / (group * inner), [&](std::int64_t begin, std::int64_t end) {
    Runner runner(loop);
    for (std::int64_t unit = begin; unit < end; unit += units_per_read) {
      const std::int64_t outer = quotient_of(unit, groups);
      const std::int64_t start = (unit - outer * groups) * group;
      const std::int64_t units = std::min(units_per_read, end - unit);
      const std::int64_t rows = std::min(group, length - start);
      const std::byte* values = runner.read((outer * length + start) * inner, units * rows * inner);
      std::byte* results = out + unit * inner * loop.result_size;
      if (inner == 1) {
        kernels.each_row(values, units, rows, results);
      } else {
        kernels.each_column(values, units, rows, inner, results);
      }
    }
  });
}

/// Whether the groups are sums of floats that fill the interpreter's accumulator, which can then begin to add them up.
bool can_sum_in_registers(ReduceOp reduction, DType dtype, const ReductionDims& dims) {
  return reduction == ReduceOp::sum && kind_of(dtype) == Float && dims.inner == 1 &&
         std::min(dims.length, max_read) % long_run == 0;
}

/// Does the same as `reduce_narrow_groups`, for such sums. Only the last group of a row may be shorter.
void sum_groups_in_registers(const ReduceKernels& kernels, const BoundLoop& loop, const ReductionDims& dims,
                             std::byte* out) {
  const std::int64_t length = dims.length;
  const std::int64_t group = std::min(length, max_read);
  const std::int64_t groups = ceil_div(length, group);
  const std::int64_t sums_per_group = group / partial_sum_kernel(loop.dtype).factor;
  parallel_ranges(dims.outer * groups, reduction_grain / group, [&](std::int64_t unit, std::int64_t end) {
    Runner runner(loop);
    constexpr std::int64_t most_sums = 1024;
    alignas(allocation_alignment) std::byte sums[most_sums * sizeof(double)];
    while (unit < end) {
      const std::int64_t outer = quotient_of(unit, groups);
      const std::int64_t start = (unit - outer * groups) * group;
      const std::int64_t adjacent = length % group == 0 ? end - unit : (length - start) / group;
      const std::int64_t units = std::min({adjacent, end - unit, most_sums / sums_per_group});
      std::byte* results = out + unit * loop.result_size;
      if (units > 0) {
        runner.partial_sums(outer * length + start, units * group, sums);
        kernels.each_row(sums, units, sums_per_group, results);
      } else {
        kernels.each_row(runner.read(outer * length + start, length - start), 1, length - start, results);
      }
      unit += std::max<std::int64_t>(units, 1);
    }
  });
}

/// Does the same as `reduce_narrow_groups`, but reads only a few rows of a group at a time.
void reduce_wide_groups(const ReduceKernels& kernels, const BoundLoop& loop, const ReductionDims& dims,
                        std::byte* out) {
  const std::int64_t length = dims.length;
  const std::int64_t inner = dims.inner;
  const std::int64_t size = loop.result_size;
  const std::int64_t groups = ceil_div(length, column_group);
  const std::int64_t bands = ceil_div(inner, max_read);
  // Rows that are read in place need no buffer, so a whole group can be read at once.
  const bool in_place = loop.is_plain_load && loop.row_length == loop.count && bands == 1;
  const std::int64_t rows_per_read = in_place ? column_group : std::max<std::int64_t>(max_read / inner, 1);
  const std::int64_t unit_elements = std::min(length, column_group) * std::min(inner, max_read);
  parallel_ranges(dims.outer * groups * bands, ceil_div(reduction_grain, unit_elements),
                  [&](std::int64_t begin, std::int64_t end) {
                    Runner runner(loop);
                    for (std::int64_t unit = begin; unit < end; ++unit) {
                      const std::int64_t group = unit / bands;
                      const std::int64_t column = unit % bands * max_read;
                      const std::int64_t width = std::min(max_read, inner - column);
                      const std::int64_t first_row = group % groups * column_group;
                      const std::int64_t rows = std::min(column_group, length - first_row);
                      const std::int64_t start = (group / groups * length + first_row) * inner + column;
                      std::byte* results = out + (group * inner + column) * size;
                      for (std::int64_t row = 0; row < rows; row += rows_per_read) {
                        const std::int64_t count = std::min(rows_per_read, rows - row);
                        const std::byte* values = runner.read(start + row * inner, count * width);
                        const std::int64_t copied = row == 0 ? 1 : 0;
                        if (row == 0) std::memcpy(results, values, static_cast<std::size_t>(width * size));
                        kernels.into_row(values + copied * width * size, count - copied, width, results);
                      }
                    }
                  });
}

}  // namespace

void CpuBackend::reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) {
  const BoundLoop loop(program);
  const DType dtype = program.dtype();
  if (gives_indices(reduction)) {
    arg_reduce(reduction == ReduceOp::argmax, dtype, loop, dims, out);
    return;
  }
  auto reduce_groups = has_narrow_groups(dims) ? reduce_narrow_groups : reduce_wide_groups;
  if (can_sum_in_registers(reduction, dtype, dims)) reduce_groups = sum_groups_in_registers;
  const std::int64_t groups = ceil_div(dims.length, group_length(dims));
  if (groups == 1) {
    reduce_groups(reduce_kernels(reduction, dtype), loop, dims, out);
    return;
  }
  const Shape shape = {dims.outer * groups * dims.inner};
  const Memory partial = allocate(shape[0] * loop.result_size);
  reduce_groups(reduce_kernels(reduction, dtype), loop, dims, partial.data());
  const BoundProgram next = BoundProgram::identity({partial.data(), row_major(shape), dtype});
  reduce(reduction, next, {dims.outer, groups, dims.inner}, out);
}

}  // namespace kiln::detail::cpu
