// Writes the text of the events of a trace.
#include "backend/trace.h"

#include <fmt/format.h>

#include <atomic>
#include <new>
#include <string_view>

#include "backend/trace_file.h"
#include "core/counters.h"
#include "core/memory/memory.h"
#include "core/quantization/scheme.h"
#include "platform/process.h"

namespace kiln::detail {
namespace {

void add_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ", ";
  list += item;
}

/// Numbers the threads from 1, in the order in which they first run a kernel.
int trace_thread_number() {
  constinit static std::atomic<int> threads{0};
  thread_local const int number = ++threads;
  return number;
}

std::string in_microseconds(std::chrono::nanoseconds time) {
  return fmt::format("{}.{:03}", time.count() / 1000, time.count() % 1000);
}

}  // namespace

bool is_tracing() {
  static const bool tracing = TraceFile::requested() != nullptr;
  return tracing;
}

KernelDescription& KernelDescription::input(DType dtype, const Shape& shape) {
  add_item(inputs_, to_string(dtype) + to_string(shape));
  return *this;
}

KernelDescription& KernelDescription::input(const Array& array) {
  if (array.memory == nullptr) return *this;
  const std::string type = array.quantization != nullptr ? array.quantization->format.name : to_string(array.dtype);
  add_item(inputs_, type + to_string(array.layout.shape));
  if (!array.layout.is_contiguous()) inputs_.append(" strides ").append(to_string(array.layout.strides));
  return *this;
}

KernelDescription& KernelDescription::output(DType dtype, const Shape& shape) {
  add_item(outputs_, to_string(dtype) + to_string(shape));
  return *this;
}

KernelDescription& KernelDescription::operation(Op op, DType dtype) {
  add_item(operations_, name_of(op));
  if (op == Op::cast) operations_.append(" to ").append(to_string(dtype));
  return *this;
}

KernelDescription& KernelDescription::reduction(ReduceOp reduction) {
  add_item(operations_, name_of(reduction));
  return *this;
}

KernelDescription& KernelDescription::program(const Program& code) {
  add_item(programs_, code.name());
  return *this;
}

KernelDescription& KernelDescription::fused(const BoundProgram& program, const std::byte* product) {
  this->program(program.code);
  for (const Array& array : program.inputs) {
    if (array.memory != product) input(array);
  }
  for (const Instruction& instruction : program.code.instructions) {
    if (arity(instruction.op) > 0) operation(instruction.op, instruction.dtype);
  }
  for (std::size_t i = 0; i < program.side_memory.size(); ++i) {
    // In a pipeline, a side output has no memory of its own.
    if (program.side_memory[i] != nullptr) output(program.side_output(i).dtype, program.shape);
  }
  return *this;
}

TraceEvent::TraceEvent(const KernelDescription& kernel)
    : fields_(fmt::format(R"("name":"{}","args":{{"inputs":"{}","outputs":"{}","operations":"{}","programs":"{}")",
                          kernel.name_, kernel.inputs_, kernel.outputs_, kernel.operations_, kernel.programs_)) {
  TraceFile::requested()->make_room();
  start_ = std::chrono::steady_clock::now();
}

TraceEvent::~TraceEvent() {
  const auto duration = std::chrono::steady_clock::now() - start_;
  try {
    TraceFile::requested()->add(fmt::format(
        R"({{{},"live_bytes":{}}},"cat":"kiln","ph":"X","ts":{},"dur":{},"pid":{},"tid":{}}})", fields_, live_bytes(),
        in_microseconds(start_.time_since_epoch()), in_microseconds(duration), process_id(), trace_thread_number()));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the kernel has run, and must not seem to fail
  }
}

}  // namespace kiln::detail
