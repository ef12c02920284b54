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
  /// With its format if it is quantized, and its strides unless it is row-major.
  KernelDescription& input(const Array& array);
  KernelDescription& output(DType dtype, const Shape& shape);
  KernelDescription& operation(Op op, DType dtype);
  /// The operations of a program, its side outputs, and its inputs but for the one that is at `product`.
  KernelDescription& fused(const BoundProgram& program, const std::byte* product = nullptr);

 private:
  friend class TraceEvent;

  std::string name_;
  std::string inputs_;
  std::string outputs_;
  std::string operations_;
};

/// `a` times `b` in any sense, and its epilogue unless that is null.
KernelDescription describe_product(const char* name, const Array& a, const Array& b, const Shape& shape,
                                   const BoundProgram* epilogue, const std::byte* out);

/// Times a kernel from its construction to its destruction. Only if `is_tracing()`.
class TraceEvent {
 public:
  /// Throws `FileError` if the trace cannot be written, so the kernel has not begun then.
  explicit TraceEvent(const KernelDescription& kernel);
  ~TraceEvent();
  TraceEvent(const TraceEvent&) = delete;
  TraceEvent& operator=(const TraceEvent&) = delete;

 private:
  std::string fields_;
  std::chrono::steady_clock::time_point start_;
};

/// The back end of `device`, with an event around each primitive.
Backend& traced_backend(Device device);

}  // namespace kiln::detail
