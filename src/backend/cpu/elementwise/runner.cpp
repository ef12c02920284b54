// Cuts a range of indices into chunks that the temporaries can hold, and those into the rectangles that a loop takes.
#include "backend/cpu/elementwise/runner.h"

#include <algorithm>

#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/simd/sum_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// A copy takes a run of adjacent elements that is this long on its own, and passes shorter ones through the buffer.
constexpr std::int64_t long_copied_run = 128;

/// How many of `count` elements from `begin` lie before the next multiple of `row_length`.
std::int64_t within_row(std::int64_t begin, std::int64_t count, std::int64_t row_length) {
  return std::min(count, (begin < row_length ? 1 : quotient_of(begin, row_length) + 1) * row_length - begin);
}

}  // namespace

Runner::Runner(const BoundLoop& loop, BufferAddresses buffers)
    : loop_(loop), buffers_(buffers), workspace_(loop.workspace.data()) {
  if (workspace_ == nullptr) return;
  if (std::byte* own = worker_workspace()) workspace_ = own;
}

inline Runner::Indices Runner::indices_of(std::int64_t index) const {
  Indices indices;
  for (int axis = loop_.shape.rank() - 1; axis > 0; --axis) {
    const std::int64_t rest = quotient_of(index, loop_.shape[axis]);
    indices[axis] = index - rest * loop_.shape[axis];
    index = rest;
  }
  indices[0] = index;
  return indices;
}

inline std::byte* Runner::address_of(std::size_t direct_operand, const Indices& indices) const {
  std::int64_t offset = loop_.operands[direct_operand].offset;
  for (int axis = 0; axis < loop_.shape.rank(); ++axis) offset += indices[axis] * stride(axis, direct_operand);
  return memory_of(loop_.operands[direct_operand]) + offset;
}

inline void Runner::call_loop(LoopOperand* table, std::int64_t rows, std::int64_t columns) const {
  if (loop_.compiled.function != nullptr) return loop_.compiled.function(table, loop_.scalars, rows, columns);
  loop_.interpreted->compiled.run(table, loop_.scalars, rows, columns, workspace_ + loop_.interpreter_offset);
}

std::byte* Runner::run_chunk(std::int64_t begin, std::int64_t count, std::int64_t group, std::byte* to) {
  const Shape& shape = loop_.shape;
  const int last = shape.rank() - 1;
  const std::int64_t row_length = shape[last];
  const std::size_t operands = loop_.operands.size();
  Indices indices = indices_of(begin);
  LoopOperand table[max_loop_operands];
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t left = count - done;
    std::int64_t columns = std::min(left, row_length - indices[last]);
    std::int64_t rows = 1;
    // The rows of a rectangle are those of the index space, or else groups within one of them.
    const bool has_whole_rows = last > 0 && columns == row_length && (group == 0 || group == row_length);
    if (has_whole_rows) {
      rows = std::min(quotient_of(left, row_length), shape[last - 1] - indices[last - 1]);
    } else if (group > 0) {
      rows = quotient_of(columns, group);
      columns = group;
    }

    for (std::size_t i = 0; i < operands; ++i) {
      const BoundLoop::Operand& operand = loop_.operands[i];
      if (operand.method == BoundLoop::Method::direct) {
        table[i] = {address_of(i, indices), has_whole_rows ? stride(last - 1, i) : columns * stride(last, i)};
      } else if (operand.method == BoundLoop::Method::packed) {
        table[i] = {workspace_ + operand.offset + done * operand.size, columns * operand.size};
      } else {
        table[i] = {operand.memory + (begin + done) % operand.offset * operand.size, columns * operand.size};
      }
    }
    const std::int64_t result_stride = (group > 0 ? loop_.sum_lanes : columns) * loop_.result_size;
    if (to != nullptr) table[operands] = {to, result_stride};
    call_loop(table, rows, columns);

    if (to != nullptr) to += rows * result_stride;
    done += rows * columns;
    int axis = has_whole_rows ? last - 1 : last;
    indices[axis] += has_whole_rows ? rows : rows * columns;
    for (; axis > 0 && indices[axis] == shape[axis]; --axis) {
      indices[axis] = 0;
      ++indices[axis - 1];
    }
  }
  return to;
}

void Runner::run(std::int64_t begin, std::int64_t count, std::int64_t group, std::byte* to) {
  const std::span<const BoundLoop::Operand> operands = loop_.operands;
  const auto is_packed = [](const BoundLoop::Operand& operand) { return operand.method == BoundLoop::Method::packed; };
  while (count > 0) {
    std::int64_t length = std::min(count, loop_.chunk_length);
    // A chunk that is not the last ends with a group, and if it can with a row.
    if (length < count && group > 0) length -= length % group;
    if (length < count && group == 0 && loop_.row_length() <= length) length -= (begin + length) % loop_.row_length();
    for (const BoundLoop::Operand& input : operands.first(loop_.inputs)) {
      if (is_packed(input)) packed_view(input).read(begin, length, workspace_ + input.offset);
    }
    to = run_chunk(begin, length, group, to);
    for (const BoundLoop::Operand& output : operands.subspan(loop_.inputs)) {
      if (is_packed(output)) packed_view(output).write(begin, length, workspace_ + output.offset);
    }
    begin += length;
    count -= length;
  }
}

void Runner::evaluate(std::int64_t begin, std::int64_t count, std::byte* to) {
  loop_.is_copy() ? packed_view(loop_.operands[0]).read(begin, count, to) : run(begin, count, 0, to);
}

void Runner::evaluate_rows(std::int64_t begin, std::int64_t rows, std::int64_t columns, std::int64_t pitch,
                           std::byte* to) {
  if (columns == pitch) return evaluate(begin, rows * columns, to);
  const int last = loop_.shape.rank() - 1;
  const Indices indices = indices_of(begin);
  // One call of the loop is enough if the ranges are parts of its successive rows, or all lie in one of them.
  const bool in_one_row = indices[last] + (rows - 1) * pitch + columns <= loop_.row_length();
  const bool in_one_plane = last > 0 && pitch == loop_.row_length() && indices[last] + columns <= pitch &&
                            indices[last - 1] + rows <= loop_.shape[last - 1];
  const auto is_direct = [](const BoundLoop::Operand& operand) { return operand.method == BoundLoop::Method::direct; };
  if (loop_.is_copy() || !(in_one_row || in_one_plane) || !std::ranges::all_of(loop_.operands, is_direct)) {
    for (std::int64_t i = 0; i < rows; ++i) evaluate(begin + i * pitch, columns, to + i * pitch * loop_.result_size);
    return;
  }
  LoopOperand table[max_loop_operands];
  for (std::size_t i = 0; i < loop_.operands.size(); ++i) {
    table[i] = {address_of(i, indices), in_one_row ? pitch * stride(last, i) : stride(last - 1, i)};
  }
  table[loop_.operands.size()] = {to, pitch * loop_.result_size};
  call_loop(table, rows, columns);
}

const std::byte* Runner::dense_operand(std::int64_t index, const void* skipped) const {
  if (loop_.is_copy()) return nullptr;
  for (std::size_t i = 0; i < loop_.operands.size(); ++i) {
    bool is_dense = loop_.operands[i].method == BoundLoop::Method::direct;
    std::int64_t dense_stride = loop_.result_size;
    for (int axis = loop_.shape.rank() - 1; axis >= 0; --axis) {
      is_dense = is_dense && stride(axis, i) == dense_stride;
      dense_stride *= loop_.shape[axis];
    }
    if (!is_dense) continue;
    const std::byte* address = address_of(i, indices_of(index));
    if (address != skipped) return address;
  }
  return nullptr;
}

bool Runner::reads_in_place() const {
  if (!loop_.is_copy()) return false;
  const StridedView& view = loop_.packed_views[loop_.operands[0].view];
  return view.is_one_run() && view.run_stride() == 1;
}

const std::byte* Runner::read(std::int64_t begin, std::int64_t count) {
  if (loop_.is_copy()) {
    const StridedView& view = loop_.packed_views[loop_.operands[0].view];
    if (view.run_stride() == 1 && within_row(begin, count, view.run_length()) == count) {
      return memory_of(loop_.operands[0]) + position_of(view.layout(), begin) * loop_.result_size;
    }
  }
  evaluate(begin, count, workspace_);
  return workspace_;
}

void Runner::partial_sums(std::int64_t begin, std::int64_t groups, std::int64_t length, std::byte* to) {
  if (loop_.sum_lanes > 0) return run(begin, groups * length, length, to);
  const SumKernels& kernels = sum_kernels(loop_.dtype);
  // A plain load of rows that have gaps between them is read in place if each read stays within one.
  const bool has_gaps = loop_.is_copy() && length >= long_copied_run;
  const std::int64_t at_once = reads_in_place() ? groups : (has_gaps ? 1 : max_read / length);
  for (std::int64_t done = 0; done < groups; done += at_once) {
    const std::int64_t some = std::min(at_once, groups - done);
    kernels.partial_sums(read(begin + done * length, some * length), some, length,
                         to + done * kernels.lanes * loop_.result_size);
  }
}

void Runner::write(std::int64_t begin, std::int64_t count) {
  if (!loop_.has_strided_out) return evaluate(begin, count, loop_.contiguous_out + begin * loop_.result_size);
  if (!loop_.is_copy()) return run(begin, count, 0, nullptr);
  const StridedView out = packed_view(loop_.operands.back());
  const bool in_place = out.run_stride() == 1 && out.run_length() >= long_copied_run;
  while (count > 0) {
    const std::int64_t length = in_place ? within_row(begin, count, out.run_length()) : std::min(count, max_read);
    if (in_place) {
      evaluate(begin, length, out.address(begin));
    } else {
      out.write(begin, length, read(begin, length));
    }
    begin += length;
    count -= length;
  }
}

}  // namespace kiln::detail::cpu
