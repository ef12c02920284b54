// The chunk loop that runs a bound loop on one thread.
#include "backend/cpu/elementwise/runner.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// How many of `count` elements from `begin` lie before the next multiple of `row_length`.
std::int64_t within_row(std::int64_t begin, std::int64_t count, std::int64_t row_length) {
  return std::min(count, (begin < row_length ? 1 : quotient_of(begin, row_length) + 1) * row_length - begin);
}

}  // namespace

Runner::Runner(const BoundLoop& loop) : loop_(loop), compiled_(loop.compiled()), results_(worker_workspace()) {
  if (results_ == nullptr) results_ = loop.workspace.data();
  std::byte* next = results_ + loop.read_bytes();
  const auto take_temporary = [&] { return std::exchange(next, next + loop.temporary_bytes); };
  for (const auto& [slot, operand] : compiled_.scalars) slots_[slot] = loop.operands[operand].address(0);
  for (const Slot slot : compiled_.temporaries) slots_[slot] = take_temporary();
  for (std::size_t i = 0; i < compiled_.broadcasts.size(); ++i) {
    const CompiledLoop::Broadcast& broadcast = compiled_.broadcasts[i];
    if (const std::size_t first = loop.first_equal_broadcast[i]; first != i) {
      slots_[broadcast.slot] = slots_[compiled_.broadcasts[first].slot];
    } else {
      slots_[broadcast.slot] = take_temporary();
      loop.operands[broadcast.operand].read(0, std::min(loop.chunk_length, loop.count), slots_[broadcast.slot]);
    }
  }
}

void Runner::run_chunk(const Bytecode* code, std::int64_t begin, std::int64_t count, std::byte* to) {
  slots_[result_slot] = to;
  for (const auto& [slot, operand] : compiled_.bindings) slots_[slot] = loop_.operands[operand].address(begin);
  for (const CompiledLoop::Step& step : compiled_.steps) {
    if (step.interpreter != nullptr) {
      step.interpreter(code + step.index, slots_, count);
    } else if (step.kernel != nullptr) {
      const auto [a, b, c] = step.in;
      step.kernel(slots_[step.out], slots_[a], slots_[b], slots_[c], count);
    } else {
      loop_.operands[step.index].read(begin, count, slots_[step.out]);
    }
  }
}

void Runner::evaluate(std::int64_t begin, std::int64_t count, std::byte* to) {
  while (count > 0) {
    const std::int64_t length = within_row(begin, std::min(count, loop_.chunk_length), loop_.row_length);
    run_chunk(compiled_.code.data(), begin, length, to);
    begin += length;
    count -= length;
    to += length * loop_.result_size;
  }
}

const std::byte* Runner::read(std::int64_t begin, std::int64_t count) {
  if (loop_.is_plain_load && within_row(begin, count, loop_.row_length) == count)
    return loop_.operands[0].address(begin);
  evaluate(begin, count, results_);
  return results_;
}

void Runner::partial_sums(std::int64_t begin, std::int64_t count, std::byte* to) {
  const PartialSumKernel kernel = partial_sum_kernel(loop_.dtype);
  while (count > 0) {
    std::int64_t length = within_row(begin, std::min(count, loop_.chunk_length), loop_.row_length);
    if (!compiled_.partial_sum_code.empty() && length % long_run == 0) {
      run_chunk(compiled_.partial_sum_code.data(), begin, length, to);
    } else {
      length = std::min(count, max_read);
      kernel.run(read(begin, length), length, to);
    }
    begin += length;
    count -= length;
    to += quotient_of(length, kernel.factor) * loop_.result_size;
  }
}

void Runner::write(std::int64_t begin, std::int64_t count, const StridedView& out) {
  const bool in_place = out.run_stride() == 1 && (out.is_one_run() || out.run_length() >= long_run);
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
