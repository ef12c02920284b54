// Every decision about a CPU loop that depends on sizes, strides or scalars.
#include "backend/cpu/elementwise/bound_loop.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// An input this large is unlikely to be in L2.
constexpr std::int64_t prefetched_input_bytes = std::int64_t{768} << 10;

constexpr std::int64_t longest_chunk = 1024;

/// The most that all the temporaries of one thread may take.
constexpr std::int64_t max_temporary_bytes = std::int64_t{64} << 10;

/// Returns the period of `input` if it is short and repeats so often that tiling it pays, and else 0.
std::int64_t short_period(const StridedView& input, std::int64_t count) {
  if (input.is_one_run() || input.layout().strides[0] != 0) return 0;
  const std::int64_t period = count / input.layout().shape[0];
  return period <= 4 * longest_chunk && count >= 2 * (period + longest_chunk) ? period : 0;
}

/// A bias that is added to short rows would be gathered again for each chunk. Instead it is tiled once, far enough for
/// a chunk that begins anywhere in its period.
void tile_input(BoundLoop& loop, StridedView& input, std::int64_t period, DType dtype) {
  const std::int64_t size = element_size(dtype);
  const std::int64_t bytes = (period + longest_chunk) * size;
  std::byte* tiled = loop.tiles.emplace_back(allocate_host(bytes)).data();
  input.read(0, period, tiled);
  for (std::int64_t done = period * size; done < bytes; done *= 2) {
    std::copy_n(tiled, std::min(done, bytes - done), tiled + done);
  }
  input = StridedView(Array{tiled, {{loop.count / period, period}, {0, 1}}, dtype});
  loop.chunk_length = longest_chunk;
}

/// Adds `array` to the loop's operands, and chooses how to read it. If it `is_result`, the program only copies it.
InputAccess bind_input(BoundLoop& loop, const Array& array, bool is_result) {
  StridedView& input = loop.operands.emplace_back(array);
  const std::int64_t stride = input.run_stride();
  const bool has_long_runs = input.is_one_run() || input.run_length() >= long_run;
  // Runs that end within an accumulator of the interpreter are worth tiling too.
  const bool is_ragged = input.run_length() % long_run != 0 && !is_result;
  const std::int64_t period = has_long_runs && !is_ragged ? 0 : short_period(input, loop.count);
  const bool in_place = has_long_runs && period == 0 && (stride == 0 || stride == 1);
  if (in_place) loop.row_length = std::min(loop.row_length, input.run_length());

  if (is_result) {
    loop.is_plain_load = in_place && stride == 1;
    return InputAccess::gathered;
  }
  if (period > 0) {
    tile_input(loop, input, period, array.dtype);
    return InputAccess::contiguous;
  }
  if (!in_place) return InputAccess::gathered;
  if (stride == 0) return input.is_one_run() ? InputAccess::scalar : InputAccess::scalar_per_chunk;
  const bool is_large = input.layout().distinct_count() * element_size(array.dtype) >= prefetched_input_bytes;
  return is_large ? InputAccess::prefetched : InputAccess::contiguous;
}

/// Lets the broadcasts of equal scalars share a temporary, and returns how many temporaries they take.
std::int64_t share_equal_broadcasts(BoundLoop& loop) {
  const auto& broadcasts = loop.compiled().broadcasts;
  loop.first_equal_broadcast.reserve(broadcasts.size());
  std::int64_t distinct = 0;
  for (const CompiledLoop::Broadcast& each : broadcasts) {
    const std::byte* element = loop.operands[each.operand].address(0);
    const auto size = static_cast<std::size_t>(element_size(each.dtype));
    const auto first = std::ranges::find_if(broadcasts, [&](const CompiledLoop::Broadcast& other) {
      return other.dtype == each.dtype && std::memcmp(loop.operands[other.operand].address(0), element, size) == 0;
    });
    loop.first_equal_broadcast.push_back(static_cast<std::uint16_t>(first - broadcasts.begin()));
    if (first->slot == each.slot) ++distinct;
  }
  return distinct;
}

/// A chunk is a whole number of the interpreter's accumulators, as many as leave half of a 32 KiB L1 to the inputs.
std::int64_t chunk_length_for(std::int64_t bytes_per_element) {
  constexpr std::int64_t budget = std::int64_t{16} << 10;
  const std::int64_t fitting = std::clamp(budget / bytes_per_element / long_run * long_run, long_run, longest_chunk);
  return std::min(fitting, max_temporary_bytes / bytes_per_element / 8 * 8);
}

}  // namespace

BoundLoop::BoundLoop(const BoundProgram& program, bool streams)
    : count(count_of(program.shape)),
      row_length(count),
      chunk_length(count),
      dtype(program.dtype()),
      result_size(element_size(dtype)) {
  const std::size_t inputs = program.inputs.size();
  operands.reserve(inputs + program.scalars.size() + program.side_memory.size());
  std::array<InputAccess, max_program_leaves> accesses;
  for (std::size_t i = 0; i < inputs; ++i) accesses[i] = bind_input(*this, program.inputs[i], program.code.size() == 1);
  for (const Instruction& instruction : program.code.instructions) {
    if (instruction.op != Op::constant) continue;
    // A `StridedView` can also write, which the loop never does to a scalar.
    auto* scalar = const_cast<std::byte*>(program.scalars[instruction.operands[0]].bytes);
    operands.emplace_back(scalar, element_size(instruction.dtype), count);
  }
  for (std::size_t i = 0; i < program.side_memory.size(); ++i) operands.emplace_back(program.side_output(i));

  entry = compile_loop(program.code, {accesses.data(), inputs}, streams);

  const std::int64_t temporaries = std::ssize(compiled().temporaries) + share_equal_broadcasts(*this);
  if (temporaries > 0) {
    chunk_length = chunk_length_for(temporaries * compiled().widest_temporary);
    temporary_bytes = chunk_length * compiled().widest_temporary;
  }
  static_assert(max_read * std::int64_t{sizeof(double)} + max_temporary_bytes <= worker_workspace_bytes);
  const std::int64_t bytes = read_bytes() + temporaries * temporary_bytes;
  workspace =
      Memory(static_cast<std::byte*>(allocate(static_cast<std::size_t>(bytes))), bytes,
             [](std::byte* data, std::int64_t size) noexcept { deallocate(data, static_cast<std::size_t>(size)); });
}

}  // namespace kiln::detail::cpu
