// Chooses how far to unroll and interleave a loop, and which invariants stay in registers.
#include "backend/cpu/jit/loop_code.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/jit/unroll.h"
#include "backend/cpu/jit/vectorize.h"

namespace kiln::detail::cpu::jit {
namespace {

/// The most operations in all three unrollings together.
constexpr std::size_t max_operations = 4000;

/// A main loop with more operations than this would leave the processor's cache of decoded instructions.
constexpr std::size_t max_main_operations = 1000;

/// A body is repeated until the loop's own instructions are small beside this many.
constexpr std::size_t ample_operations = 32;

/// An operation may need this many registers at once, for its operands and its result.
constexpr int min_free_registers = 5;

/// The invariants, with those that are used most first.
std::vector<NodeId> invariants_by_use(const VectorCode& code) {
  const auto count = std::ranges::count_if(code, [](const Node& node) { return is_invariant(node.op); });
  std::vector<int> uses(count);
  for (const Node& node : code) {
    for (const NodeId operand : node.operands) {
      if (operand != no_node && operand < count) ++uses[operand];
    }
  }
  std::vector<NodeId> invariants(count);
  std::iota(invariants.begin(), invariants.end(), 0);
  std::ranges::sort(invariants, {}, [&](NodeId id) { return std::pair(-uses[id], id); });
  return invariants;
}

}  // namespace

std::optional<LoopCode> make_loop_code(const LoopForm& form, int registers) {
  const VectorCode body = vectorize(form, max_operations / 2);
  if (body.empty()) return std::nullopt;
  VectorCode single = unroll(body, {});
  LoopCode loop;
  if (form.result == ResultUse::partial_sums) loop.accumulators = form.program.dtype() == DType::f64 ? 2 : 1;
  loop.first_accumulator = registers - loop.accumulators;

  Unrolling unrolling;
  const int pressure = register_pressure(single);
  // Long chains gain more by overlapping than they lose by spilling up to half of their values.
  while (unrolling.interleaved < max_unrolled && unrolling.interleaved * pressure < loop.first_accumulator &&
         2 * unrolling.interleaved * single.size() <= max_main_operations) {
    unrolling.interleaved *= 2;
  }
  unrolling.vectors = std::max(unrolling.interleaved, form.result == ResultUse::stream ? 2 : 1);
  if (loop.accumulators > 0 || single.size() < ample_operations) unrolling.vectors = max_unrolled;
  loop.main_vectors = unrolling.vectors;
  if (single.size() * (unrolling.vectors + (unrolling.vectors > 1 ? 2 : 1)) > max_operations) return std::nullopt;
  VectorCode main = unroll(body, unrolling);

  loop.resident = invariants_by_use(single);
  const int spare = loop.first_accumulator - std::max(register_pressure(main) + 1, min_free_registers);
  // Invariants that are not resident need some registers to pass through.
  if (std::ssize(loop.resident) > spare) loop.resident.resize(std::max(spare - 2, 0));
  loop.first_resident = loop.first_accumulator - static_cast<int>(loop.resident.size());

  loop.main = allocate_registers(std::move(main), false, loop.first_resident, loop.resident);
  if (unrolling.vectors > 1)
    loop.single = allocate_registers(std::move(single), false, loop.first_resident, loop.resident);
  loop.tail = allocate_registers(unroll(body, {.is_tail = true}), true, loop.first_resident, loop.resident);
  return loop;
}

}  // namespace kiln::detail::cpu::jit
