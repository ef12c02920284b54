// The trace that `KILN_TRACE` asks for: one event for each kernel, in the JSON format that Perfetto opens.
#pragma once

#include <chrono>
#include <string>
#include <utility>

#include "backend/backend.h"

namespace kiln::detail {

/// Whether `KILN_TRACE` named a file when this was first called.
bool is_tracing();

/// What an event says of its kernel. No text here comes from a user, so none needs escaping.
class KernelDescription {
 public:
  explicit KernelDescription(std::string name) : name_(std::move(name)) {}

  KernelDescription& input(DType dtype, const Shape& shape);
  /// Shows the format of a quantized array, and strides that are not row-major. An absent operand is left out.
  KernelDescription& input(const Array& array);
  KernelDescription& output(DType dtype, const Shape& shape);
  KernelDescription& operation(Op op, DType dtype);
  KernelDescription& reduction(ReduceOp reduction);
  KernelDescription& program(const Program& code);
  /// Adds the name and the operations of a program, its side outputs, and all of its inputs except the one at
  /// `product`.
  KernelDescription& fused(const BoundProgram& program, const std::byte* product = nullptr);

 private:
  friend class TraceEvent;

  std::string name_;
  std::string inputs_;
  std::string outputs_;
  std::string operations_;
  std::string programs_;
};

/// Times a kernel from its construction to its destruction. It may be made only if `is_tracing()`.
class TraceEvent {
 public:
  /// Throws `FileError`, before the kernel begins, if the trace cannot be written.
  explicit TraceEvent(const KernelDescription& kernel);
  ~TraceEvent();
  TraceEvent(const TraceEvent&) = delete;
  TraceEvent& operator=(const TraceEvent&) = delete;

 private:
  std::string fields_;
  std::chrono::steady_clock::time_point start_;
};

/// The back end of `device`, with an event around each kernel. Only `launch_on` uses it.
Backend& traced_backend(Device device);

}  // namespace kiln::detail
