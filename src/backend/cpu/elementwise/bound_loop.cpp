// Every decision about a CPU loop that depends on sizes or strides.
#include "backend/cpu/elementwise/bound_loop.h"

#include <algorithm>
#include <array>

#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/simd/sum_kernels.h"

namespace kiln::detail::cpu {
namespace {

using Method = BoundLoop::Method;

/// Shorter runs of adjacent or equal elements are packed together, so that a loop has long rows. A compiled loop goes
/// from row to row in a few instructions, while the interpreter decodes its steps again.
constexpr std::int64_t shortest_compiled_run = 8;
constexpr std::int64_t shortest_interpreted_run = 256;

/// Rows shorter than this spend much of their time on their tails, and a call should cover more elements.
constexpr std::int64_t long_run = 64;

constexpr std::int64_t longest_period = 4096;
constexpr std::int64_t max_packed_bytes = std::int64_t{32} << 10;
static_assert(max_read * std::int64_t{sizeof(double)} + max_packed_bytes + max_interpreter_workspace <=
              worker_workspace_bytes);
static_assert(max_loop_operands * sizeof(double) * 8 <= max_packed_bytes);

/// The longest sequence of elements with one stride at the end of a layout.
struct Run {
  std::int64_t length = 1;
  std::int64_t stride = 0;
};

Run last_run(const Layout& layout) {
  Run run;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    if (layout.shape[axis] == 1) continue;
    if (run.length == 1) run.stride = layout.strides[axis];
    if (layout.strides[axis] != run.stride * run.length) break;
    run.length *= layout.shape[axis];
  }
  return run;
}

/// The number of elements after which those of `layout` repeat.
std::int64_t period_of(const Layout& layout) {
  std::int64_t period = layout.count();
  for (int axis = 0; axis < layout.rank() && (layout.strides[axis] == 0 || layout.shape[axis] == 1); ++axis) {
    period /= layout.shape[axis];
  }
  return period;
}

class Scheduler {
 public:
  Scheduler(BoundLoop& loop, const BoundProgram& program, const LoopOptions& options)
      : loop_(loop), program_(program), options_(options), arrays_(program.inputs) {
    if (options.out != nullptr && options.out->layout.is_contiguous()) {
      loop.contiguous_out = options.out->memory + options.out->layout.offset * loop.result_size;
    }
    loop.has_strided_out = options.out != nullptr && loop.contiguous_out == nullptr;
    if (options.order != nullptr || !program.side_memory.empty() || loop.has_strided_out) {
      own_arrays();
      for (std::size_t i = 0; i < program.side_memory.size(); ++i) owned_.push_back(program.side_output(i));
      if (loop.has_strided_out) owned_.push_back(*options.out);
      if (options.order != nullptr) {
        for (Array& array : owned_) array.layout = permuted(array.layout, *options.order);
      }
      arrays_ = owned_;
    }
    loop.operands.resize(arrays_.size());
    for (const BufferLink& link : options.links)
      loop.operands[link.operand].buffer = static_cast<std::int32_t>(link.buffer);
  }

  void run() {
    if (find_compiled_loop()) {
      bind_operands();
    } else if (program_.code.size() == 1) {
      bind_copy();
    } else {
      choose_methods(shortest_interpreted_run);
      loop_.interpreted = interpreted_loop({program_.code, {accesses_.data(), loop_.inputs}});
      bind_operands();
    }
    const std::int64_t interpreter_bytes = loop_.interpreted ? loop_.interpreted->compiled.workspace_bytes() : 0;
    loop_.interpreter_offset = round_up(workspace_bytes_, allocation_alignment);
    if (const std::int64_t bytes = loop_.interpreter_offset + interpreter_bytes; bytes > 0) {
      loop_.workspace =
          Memory(static_cast<std::byte*>(allocate(static_cast<std::size_t>(bytes))), bytes,
                 [](std::byte* data, std::int64_t size) noexcept { deallocate(data, static_cast<std::size_t>(size)); });
    }
  }

 private:
  void own_arrays() {
    if (owned_.empty()) owned_.assign(arrays_.begin(), arrays_.end());
    arrays_ = owned_;
  }

  void reserve_results() {
    workspace_bytes_ = round_up(std::min(max_read, loop_.count) * loop_.result_size, allocation_alignment);
  }

  void bind_copy() {
    const bool is_read_in_place = loop_.inputs == 1 && arrays_[0].layout.is_contiguous();
    if ((options_.buffers_results || loop_.has_strided_out) && !is_read_in_place) reserve_results();
    for (std::size_t i = 0; i < arrays_.size(); ++i) pack(loop_.operands[i], arrays_[i]);
    if (loop_.inputs > 0) return;
    // A `StridedView` can also write, which a loop never does to a scalar.
    const Array scalar = {const_cast<std::byte*>(program_.scalars[0].bytes), broadcast({}, program_.shape),
                          loop_.dtype};
    pack(*loop_.operands.emplace(loop_.operands.begin()), scalar);
  }

  void pack(BoundLoop::Operand& operand, const Array& array) {
    operand.memory = array.memory;
    operand.view = static_cast<std::uint16_t>(loop_.packed_views.size());
    loop_.packed_views.emplace_back(array);
  }

  bool find_compiled_loop() {
    const std::int64_t length = options_.summed_length;
    // The strided kernels are better at copies. Of the sums of plain loads, only those of many short rows gain.
    const bool is_copy = program_.code.size() == 1;
    if (is_copy && (length == 0 || length >= long_run || loop_.count <= max_read)) return false;
    if (!jit::may_compile(program_.code)) return false;
    choose_methods(shortest_compiled_run);
    if (has_small_planes()) choose_methods(long_run);

    // Each call of a loop that sums has to see whole groups.
    const SumKernels* kernels = length > 0 && loop_.row_length() % length == 0 ? &sum_kernels(loop_.dtype) : nullptr;
    const bool sums = kernels != nullptr && loop_.chunk_length >= std::min(length, kernels->group_length);
    if (is_copy && !sums) return false;
    const ResultUse use = sums ? ResultUse::partial_sums : (options_.streams ? ResultUse::stream : ResultUse::store);
    loop_.compiled = jit::find_loop({program_.code, {accesses_.data(), loop_.inputs}, use}, loop_.count);
    if (loop_.compiled.function == nullptr) return false;
    if (sums) loop_.sum_lanes = kernels->lanes;
    return true;
  }

  /// Whether one call of the loop would cover only a few elements.
  bool has_small_planes() const {
    const int rank = loop_.shape.rank();
    return rank > 2 && loop_.shape[rank - 1] * loop_.shape[rank - 2] < long_run;
  }

  void choose_methods(std::int64_t shortest_run) {
    std::int64_t packed_size = 0;
    loop_.chunk_length = loop_.count;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const Method method = loop_.operands[i].method = choose_method(i, shortest_run);
      if (method == Method::packed) packed_size += element_size(arrays_[i].dtype);
      if (method != Method::direct) loop_.chunk_length = std::min(loop_.count, max_read);
    }
    if (packed_size > 0) loop_.chunk_length = std::min(loop_.chunk_length, max_packed_bytes / packed_size / 8 * 8);
    merge_axes();
  }

  Method choose_method(std::size_t index, std::int64_t shortest_run) {
    const bool is_input = index < loop_.inputs;
    const bool has_values = is_input && loop_.operands[index].buffer < 0;
    Run run = last_run(arrays_[index].layout);
    const auto is_long = [&] { return run.length >= shortest_run || run.length == loop_.count; };
    if (has_values && is_long() && run.stride != 0 && run.stride != 1 && is_read_many_times(arrays_[index])) {
      replace_by_compact_copy(index);
      run = last_run(arrays_[index].layout);
    }
    const Array& array = arrays_[index];
    const bool is_direct = is_long() && (run.stride == 0 || run.stride == 1);
    accesses_[index] = InputAccess::contiguous;
    if (has_values && (!is_direct || (run.length < long_run && options_.summed_length == 0))) {
      const std::int64_t period = period_of(array.layout);
      if (period <= longest_period && loop_.count >= (is_direct ? 8 : 2) * (period + max_read)) return Method::tiled;
    }
    if (!is_direct) return Method::packed;
    if (run.stride == 0 && is_input) {
      accesses_[index] = run.length == loop_.count ? InputAccess::scalar : InputAccess::per_row;
    }
    return Method::direct;
  }

  /// Copies each distinct element of an input once, in the order in which the loop reads them.
  void replace_by_compact_copy(std::size_t index) {
    own_arrays();
    Array& array = owned_[index];
    Array distinct = array;
    for (int axis = 0; axis < array.layout.rank(); ++axis) {
      if (array.layout.strides[axis] == 0) distinct.layout.shape[axis] = 1;
    }
    const std::int64_t count = distinct.layout.count();
    array.memory = loop_.copies.emplace_back(allocate_host(count * element_size(array.dtype))).data();
    array.layout = broadcast(row_major(distinct.layout.shape), array.layout.shape);
    StridedView(distinct).read(0, count, array.memory);
  }

  void merge_axes() {
    const std::size_t operands = arrays_.size();
    const Shape& shape = arrays_.empty() ? program_.shape : arrays_[0].layout.shape;
    loop_.shape = {};
    loop_.strides.clear();
    loop_.strides.reserve(2 * operands);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 1) continue;
      const auto stride = [&](std::size_t i) {
        const bool is_direct = loop_.operands[i].method == Method::direct;
        return is_direct ? arrays_[i].layout.strides[axis] * element_size(arrays_[i].dtype) : 0;
      };
      bool merges = loop_.shape.rank() > 0;
      const std::size_t previous = loop_.strides.size() - (merges ? operands : 0);
      for (std::size_t i = 0; i < operands && merges; ++i)
        merges = loop_.strides[previous + i] == stride(i) * shape[axis];
      if (merges) {
        loop_.shape.back() *= shape[axis];
        loop_.strides.resize(previous);
      } else {
        loop_.shape.push_back(shape[axis]);
      }
      for (std::size_t i = 0; i < operands; ++i) loop_.strides.push_back(stride(i));
    }
    if (loop_.shape.rank() > 0) return;
    loop_.shape.push_back(1);
    loop_.strides.resize(operands);
  }

  void bind_operands() {
    if (options_.buffers_results && loop_.sum_lanes == 0) reserve_results();
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const Array& array = arrays_[i];
      BoundLoop::Operand& operand = loop_.operands[i];
      operand.memory = array.memory;
      operand.size = static_cast<std::uint8_t>(element_size(array.dtype));
      if (operand.method == Method::direct) {
        operand.offset = array.layout.offset * operand.size;
      } else if (operand.method == Method::tiled) {
        tile(operand, array);
      } else {
        pack(operand, array);
        operand.offset = workspace_bytes_;
        workspace_bytes_ += round_up(loop_.chunk_length, 8) * operand.size;
      }
    }
  }

  void tile(BoundLoop::Operand& operand, const Array& array) {
    const std::int64_t period = operand.offset = period_of(array.layout);
    const std::int64_t bytes = (period + loop_.chunk_length) * operand.size;
    operand.memory = loop_.copies.emplace_back(allocate_host(bytes)).data();
    StridedView(array).read(0, period, operand.memory);
    for (std::int64_t done = period * operand.size; done < bytes; done *= 2) {
      std::copy_n(operand.memory, std::min(done, bytes - done), operand.memory + done);
    }
  }

  BoundLoop& loop_;
  const BoundProgram& program_;
  const LoopOptions& options_;
  /// The inputs and side outputs. They are the program's own arrays unless one had to change.
  std::span<const Array> arrays_;
  PoolVector<Array> owned_;
  std::array<InputAccess, max_loop_operands> accesses_;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace

BoundLoop::BoundLoop(const BoundProgram& program, const LoopOptions& options)
    : inputs(program.inputs.size()),
      scalars(program.scalars.data()),
      count(count_of(program.shape)),
      chunk_length(count),
      dtype(program.dtype()),
      result_size(element_size(dtype)) {
  Scheduler(*this, program, options).run();
}

}  // namespace kiln::detail::cpu
