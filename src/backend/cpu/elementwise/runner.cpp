#include "backend/cpu/elementwise/runner.h"

#include <algorithm>

#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// How many of `count` elements from `begin` lie before the next multiple of `row_length`.
std::int64_t within_row(std::int64_t begin, std::int64_t count, std::int64_t row_length) {
  return std::min(count, (begin < row_length ? 1 : quotient_of(begin, row_length) + 1) * row_length - begin);
}

}  // namespace

Runner::Runner(const Plan& plan) : plan_(plan), results_(worker_workspace()) {
  if (results_ == nullptr) results_ = plan.workspace.data();
  std::byte* next = results_ + plan.read_bytes();
  for (const Slot slot : plan.temporaries) {
    slots_[slot] = next;
    next += plan.temporary_bytes;
  }
  for (const auto& [slot, walk] : plan.invariants) {
    plan.walks[walk].read(0, std::min(plan.chunk_length, plan.count), slots_[slot]);
  }
}

void Runner::run_chunk(const PoolVector<Code>& code, std::int64_t begin, std::int64_t count, std::byte* to) {
  slots_[Plan::result_slot] = to;
  for (const auto& [slot, walk] : plan_.bindings) slots_[slot] = plan_.walks[walk].address(begin);
  for (const Plan::Step& step : plan_.steps) {
    if (step.interpreter != nullptr) {
      step.interpreter(&code[step.index], slots_, count);
    } else if (step.kernel != nullptr) {
      const auto [a, b, c] = step.operands;
      step.kernel(slots_[step.out], slots_[a], slots_[b], slots_[c], count);
    } else {
      plan_.walks[step.index].read(begin, count, slots_[step.out]);
    }
  }
}

void Runner::evaluate(std::int64_t begin, std::int64_t count, std::byte* to) {
  while (count > 0) {
    const std::int64_t length = within_row(begin, std::min(count, plan_.chunk_length), plan_.row_length);
    run_chunk(plan_.code, begin, length, to);
    begin += length;
    count -= length;
    to += length * plan_.result_size;
  }
}

const std::byte* Runner::read(std::int64_t begin, std::int64_t count) {
  if (plan_.is_plain_load && within_row(begin, count, plan_.row_length) == count) return plan_.walks[0].address(begin);
  evaluate(begin, count, results_);
  return results_;
}

void Runner::partial_sums(std::int64_t begin, std::int64_t count, std::byte* to) {
  const PartialSumKernel kernel = partial_sum_kernel(plan_.dtype);
  while (count > 0) {
    std::int64_t length = within_row(begin, std::min(count, plan_.chunk_length), plan_.row_length);
    if (!plan_.partial_sum_code.empty() && length % long_run == 0) {
      run_chunk(plan_.partial_sum_code, begin, length, to);
    } else {
      length = std::min(count, max_read);
      kernel.run(read(begin, length), length, to);
    }
    begin += length;
    count -= length;
    to += quotient_of(length, kernel.factor) * plan_.result_size;
  }
}

void Runner::write(std::int64_t begin, std::int64_t count, const Walk& out) {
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
